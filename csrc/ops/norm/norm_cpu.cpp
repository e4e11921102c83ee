// The norm and the pooled norm on the CPU. tiles_cpu.h says what a task owns.

#include <numeric>

#include "ops/norm/pool.h"
#include "ops/norm/tiles_cpu.h"

#define POINTOPS_KERNELS "ops/norm/pool_simd.h"
#include "core/for_each_isa.h"

namespace pointops::norm {
namespace {

template <typename F>
Tiles tiles_of(const Input<F>& input) {
  return {input.shape, input.mask != nullptr};
}

template <typename F>
Tiles tiles_of(const Groups<F>& groups) {
  return {groups.pooled_shape(), true, groups.slots};
}

template <typename F>
void write_statistics(const StatisticsSink<F>& sink, int64_t count,
                      const std::vector<double>& pivots, const std::vector<SumPair>& sums) {
  if (sink.batches != nullptr) ++*sink.batches;
  const int channels = static_cast<int>(sums.size());
  for (int c = 0; c < channels; ++c) {
    sink.write(c, channels, static_cast<double>(count), pivots[c], sums[c].first, sums[c].second);
  }
}

// The values of the first slot in use.
template <typename F>
std::vector<double> pivots_of(const Groups<F>& groups) {
  const int64_t channels = groups.channels;
  std::vector<double> pivots(channels);
  for (int slot = 0; slot < groups.groups * groups.slots; ++slot) {
    const int group = slot / groups.slots;
    const int row = groups.row_of(group, slot % groups.slots);
    if (row < 0) continue;
    for (int c = 0; c < channels; ++c) {
      pivots[c] = groups.x[row * channels + c];
      if (groups.is_graph()) pivots[c] += static_cast<double>(groups.x[2 * channels * group + c]);
    }
    break;
  }
  return pivots;
}

}  // namespace

template <typename F>
void measure(Cpu /*cpu*/, const Input<F>& input, const StatisticsSink<F>& sink) {
  const auto [outer, channels, inner] = input.shape;
  int64_t rows = outer;
  int64_t first_row = 0;
  if (input.mask != nullptr) {
    rows -= std::count(input.mask, input.mask + outer, 0);
    while (first_row < outer && input.mask[first_row] == 0) ++first_row;
  }
  std::vector<double> pivots(channels);
  for (int c = 0; c < channels && rows > 0; ++c) {
    pivots[c] = input.x[(first_row * channels + c) * inner];
  }
  const Tiles tiles = tiles_of(input);
  write_statistics(sink, rows * inner, pivots, tiles.sum([&](const Tile& tile, SumPair* sums) {
    POINTOPS_CURRENT_ISA(sum_moments(tiles, tile, input, pivots.data(), sums));
  }));
}

template <typename F>
void normalize(Cpu /*cpu*/, const Forward<F>& job) {
  for (int c = 0; c < job.input.shape.channels && job.copy != nullptr; ++c) job.copy_statistics(c);
  const Tiles tiles = tiles_of(job.input);
  tiles.for_each([&](const Tile& tile) {
    job.input.residual ? POINTOPS_CURRENT_ISA(write_normalized<true>(tiles, tile, job))
                       : POINTOPS_CURRENT_ISA(write_normalized<false>(tiles, tile, job));
  });
}

template <typename F>
void sum_gradient(Cpu /*cpu*/, const Backward<F>& job) {
  const Tiles tiles = tiles_of(job.input);
  const std::vector<SumPair> totals = tiles.sum([&](const Tile& tile, SumPair* sums) {
    job.input.residual ? POINTOPS_CURRENT_ISA(sum_terms<true>(tiles, tile, job, sums))
                       : POINTOPS_CURRENT_ISA(sum_terms<false>(tiles, tile, job, sums));
  });
  for (int c = 0; c < job.input.shape.channels; ++c) {
    job.sink.write(c, job.transform, totals[c].first, totals[c].second);
  }
}

template <typename F>
void write_gradient(Cpu /*cpu*/, const Backward<F>& job) {
  const Tiles tiles = tiles_of(job.input);
  tiles.for_each([&](const Tile& tile) {
    job.input.residual ? POINTOPS_CURRENT_ISA(write_terms<true>(tiles, tile, job))
                       : POINTOPS_CURRENT_ISA(write_terms<false>(tiles, tile, job));
  });
}

template <typename F>
void find_extremes(Cpu /*cpu*/, const Pool<F>& job) {
  const std::vector<double> pivots = pivots_of(job.groups);
  const std::vector<SumPair> totals =
      tiles_of(job.groups).sum([&](const Tile& tile, SumPair* sums) {
        POINTOPS_CURRENT_ISA(scan_groups(tile, job, pivots.data(), sums));
      });
  if (job.sink.statistics == nullptr) return;
  const uint8_t* counts = job.extremes.counts;
  write_statistics(job.sink, std::accumulate(counts, counts + job.groups.groups, int64_t{0}),
                   pivots, totals);
}

template <typename F>
void spread_gradient(Cpu cpu, const PoolBackward<F>& job) {
  const Groups<F>& groups = job.groups;
  const Tiles tiles = tiles_of(groups);
  if (!groups.is_graph()) {
    tiles.for_each([&](const Tile& tile) { POINTOPS_CURRENT_ISA(spread_over_slots(tile, job)); });
    return;
  }
  auto* prizes = cpu.scratch.take<Accumulator<F>>(int64_t{groups.groups} * groups.channels);
  tiles.for_each([&](const Tile& tile) { POINTOPS_CURRENT_ISA(spread_to_own(tile, job, prizes)); });
  const Transposed incoming = transpose(cpu, groups.table(), true);
  tiles.for_each([&](const Tile& tile) {
    POINTOPS_CURRENT_ISA(spread_to_shared(tile, job, prizes, incoming.offsets, incoming.slots));
  });
}

#define INSTANTIATE(F)                                                   \
  template void measure(Cpu, const Input<F>&, const StatisticsSink<F>&); \
  template void normalize(Cpu, const Forward<F>&);                       \
  template void sum_gradient(Cpu, const Backward<F>&);                   \
  template void write_gradient(Cpu, const Backward<F>&);                 \
  template void find_extremes(Cpu, const Pool<F>&);                      \
  template void spread_gradient(Cpu, const PoolBackward<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::norm
