// The gradient of a volume, which is nearly all zeros. A warp clears one pixel's slice and writes
// the window while the slice is still in the cache, so memory sees each byte once.

#include "common/launch.cuh"
#include "common/warp.cuh"
#include "correlation/correlation.h"

namespace pointops::correlation {
namespace {

template <typename F>
__device__ void clear(F* values, int count) {
  constexpr int kPerStore = sizeof(uint4) / sizeof(F);
  const int head = min(count, static_cast<int>(-reinterpret_cast<uintptr_t>(values) % sizeof(uint4) / sizeof(F)));
  const int stores = (count - head) / kPerStore;
  for (int i = lane_index(); i < stores; i += kWarpSize) reinterpret_cast<uint4*>(values + head)[i] = {};
  const int rest = lane_index() < head ? lane_index() : stores * kPerStore + lane_index();
  if (rest < count) values[rest] = F(0);
}

template <typename F>
__global__ void write_slice(const __grid_constant__ Lookup lookup, const F* __restrict__ grad, F* __restrict__ volume_grad) {
  const int64_t slice = thread_index() / kWarpSize;
  if (slice >= lookup.pairs * lookup.pixels()) return;
  const int pair = slice / lookup.pixels();
  const int cells = lookup.height2 * lookup.width2;
  F* values = volume_grad + slice * cells;
  clear(values, cells);
  __syncwarp();
  for_each_cell_grad(lookup, grad, pair, slice - pair * lookup.pixels(), 0, lane_index(), kWarpSize,
                     [&](int64_t cell, Accumulator<F> value) { values[cell] = value; });
}

}  // namespace

template <typename F>
void volume_backward(const Cuda& cuda, const Lookup& lookup, const F* grad, F* volume_grad) {
  launch(cuda, write_slice<F>, thread_each(lookup.pairs * lookup.pixels() * kWarpSize), lookup, grad, volume_grad);
}

#define INSTANTIATE(F) template void volume_backward(const Cuda&, const Lookup&, const F*, F*);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::correlation
