// How the CPU kernels are spread over threads. No two tasks write to the same place.

#include <vector>

#include "core/interrupt.h"
#include "ops/correlation/correlation.h"
#include "ops/correlation/dense_backward.h"

#define POINTOPS_KERNELS "ops/correlation/correlation_simd.h"
#include "core/for_each_isa.h"

namespace pointops::correlation {

template <typename Source, typename F>
void look_up(Cpu /*cpu*/, const Lookup& lookup, const Source& source, const Output<F>& output) {
  constexpr int kPixelsPerTask = 128;
  const auto pixels = static_cast<int>(lookup.pixels());
  const int64_t tasks_per_image = ceil_div(pixels, kPixelsPerTask);
  const int64_t cost =
      int64_t{8} * std::min(pixels, kPixelsPerTask) * lookup.side() * lookup.side();
  parallel_for(lookup.pairs * tasks_per_image * lookup.levels, cost, [&](int64_t task) {
    const auto level = static_cast<int>(task % lookup.levels);
    const auto begin = static_cast<int>(task / lookup.levels % tasks_per_image * kPixelsPerTask);
    const auto pair = static_cast<int>(task / lookup.levels / tasks_per_image);
    POINTOPS_CURRENT_ISA(look_up_pixels(lookup, source, output, pair, level, begin,
                                        std::min(begin + kPixelsPerTask, pixels)));
  });
}

template <typename F>
void volume_backward(Cpu /*cpu*/, const Lookup& lookup, const F* grad, F* volume_grad) {
  const int64_t cells = int64_t{lookup.height2} * lookup.width2;
  parallel_for(lookup.pairs * lookup.pixels(), cells + int64_t{lookup.side()} * lookup.side(),
               [&](int64_t slice) {
                 F* values = volume_grad + slice * cells;
                 std::fill_n(values, cells, F(0));
                 for_each_cell_grad(
                     lookup, grad, static_cast<int>(slice / lookup.pixels()),
                     static_cast<int>(slice % lookup.pixels()), 0, 0, 1,
                     [&](int64_t cell, Accumulator<F> value) { values[cell] = value; });
               });
}

template <typename F>
void maps_backward(Cpu /*cpu*/, const Lookup& lookup, const Maps<F>& maps,
                   const MapGrads<F>& grads) {
  constexpr int kBlocksPerTask = 4;
  const int64_t groups = ceil_div(maps.channel_blocks, kBlocksPerTask);
  // Pairs that may share a frame would add to the same gradients, so one task takes them all.
  const int pairs_per_task = maps.frames.values == nullptr ? 1 : std::max(lookup.pairs, 1);
  const int64_t cost =
      lookup.pixels() * pairs_per_task * lookup.side() * lookup.side() * kChannelBlockBytes;
  parallel_for(lookup.pairs / pairs_per_task * groups, cost, [&](int64_t task) {
    const auto begin = static_cast<int>(task % groups * kBlocksPerTask);
    const auto first = static_cast<int>(task / groups * pairs_per_task);
    for (int pair = first; pair < first + pairs_per_task; ++pair) {
      check_interrupt();
      POINTOPS_CURRENT_ISA(add_map_grads(lookup, maps, grads, pair, begin,
                                         std::min(begin + kBlocksPerTask, maps.channel_blocks)));
    }
  });
}

template <typename F>
void write_chunk(Cpu /*cpu*/, const LookupGrads<F>& grads, const Chunk<F>& chunk) {
  constexpr int kPixelsPerTask = 32;
  const int pixels = chunk.pairs * chunk.pixels;
  const int levels = grads.shape.levels;
  const int64_t cost = int64_t{8} * kPixelsPerTask * kStripCells * grads.count * grads.shape.side();
  parallel_for(int64_t{ceil_div(pixels, kPixelsPerTask)} * levels, cost, [&](int64_t task) {
    const auto begin = static_cast<int>(task / levels * kPixelsPerTask);
    for (int index = begin; index < std::min(begin + kPixelsPerTask, pixels); ++index)
      write_pixel_grads(grads, chunk, index, static_cast<int>(task % levels), 0, 1);
  });
}

#define INSTANTIATE(F)                                                           \
  template void look_up(Cpu, const Lookup&, const Volume<F>&, const Output<F>&); \
  template void look_up(Cpu, const Lookup&, const Maps<F>&, const Output<F>&);   \
  template void volume_backward(Cpu, const Lookup&, const F*, F*);               \
  template void write_chunk(Cpu, const LookupGrads<F>&, const Chunk<F>&);        \
  template void maps_backward(Cpu, const Lookup&, const Maps<F>&, const MapGrads<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::correlation
