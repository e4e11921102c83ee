// How the CPU kernels are spread over threads: a task owns a run of pixels.

#include <vector>

#include "ops/stereo/stereo.h"

#define POINTOPS_KERNELS "ops/stereo/stereo_simd.h"
#include "core/for_each_isa.h"

namespace pointops::stereo {
namespace {

// Calls `body(begin, end)`. `cost` is that of one pixel.
template <typename Body>
void for_each_run(const Shape& shape, int64_t cost, Body body) {
  constexpr int kPixelsPerTask = 256;
  parallel_for(ceil_div(shape.pixels, kPixelsPerTask), cost * kPixelsPerTask, [&](int64_t task) {
    const auto begin = static_cast<int>(task * kPixelsPerTask);
    body(begin, std::min(begin + kPixelsPerTask, shape.pixels));
  });
}

int64_t lookup_cost(const Shape& shape) { return int64_t{8} * shape.levels * shape.side(); }

}  // namespace

template <typename F>
void pool(Cpu /*cpu*/, const Shape& shape, const F* volume, F* coarse) {
  for_each_run(shape, shape.width2, [&](int begin, int end) {
    POINTOPS_CURRENT_ISA(pool_rows(shape, volume, coarse, begin, end));
  });
}

template <typename F>
void look_up(Cpu /*cpu*/, const Shape& shape, const Pyramid<F>& pyramid, Coords coords,
             F* samples) {
  for_each_run(shape, lookup_cost(shape), [&](int begin, int end) {
    POINTOPS_CURRENT_ISA(sample_windows(shape, pyramid, coords, samples, begin, end));
  });
}

template <typename F>
void coords_backward(Cpu /*cpu*/, const Shape& shape, const Pyramid<F>& pyramid,
                     const LookupGrad<F>& lookup, Accumulator<F>* coord_grads) {
  for_each_run(shape, lookup_cost(shape), [&](int begin, int end) {
    POINTOPS_CURRENT_ISA(write_coord_grads(shape, pyramid, lookup, coord_grads, begin, end));
  });
}

template <typename F>
void volume_backward(Cpu /*cpu*/, const Shape& shape, const LookupGrads<F>& grads, F* volume_grad) {
  for_each_run(shape, shape.width2 + grads.count * lookup_cost(shape), [&](int begin, int end) {
    POINTOPS_CURRENT_ISA(write_volume_grad(shape, grads, volume_grad, begin, end));
  });
}

#define INSTANTIATE(F)                                                                      \
  template void pool(Cpu, const Shape&, const F*, F*);                                      \
  template void look_up(Cpu, const Shape&, const Pyramid<F>&, Coords, F*);                  \
  template void coords_backward(Cpu, const Shape&, const Pyramid<F>&, const LookupGrad<F>&, \
                                Accumulator<F>*);                                           \
  template void volume_backward(Cpu, const Shape&, const LookupGrads<F>&, F*);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::stereo
