// From groups back to rows: each row's segment, and each row's share of its group's gradient.

#include "core/interrupt.h"
#include "ops/grouping/ranges_cpu.h"
#include "ops/grouping/reductions/reduce.h"

#define POINTOPS_KERNELS "ops/grouping/reductions/spread_simd.h"
#include "core/for_each_isa.h"

namespace pointops::grouping {

Groups groups_by_segment(Cpu cpu, const Segments& segments) {
  const auto& [wide_offsets, count, total, covers_all, index] = segments;
  int* offsets = cpu.scratch.take<int>(count + 1);
  for (int i = 0; i <= count; ++i) offsets[i] = static_cast<int>(wide_offsets[i]);
  std::fill(index, index + offsets[0], -1);
  for (int i = 0; i < count; ++i) std::fill(index + offsets[i], index + offsets[i + 1], i);
  std::fill(index + offsets[count], index + total, -1);
  return {count, total, offsets, nullptr, index};
}

template <typename F>
void spread(Cpu /*cpu*/, const Spread<F>& job) {
  for_each_range(1, job.total, job.channels, [&](int /*cloud*/, int begin, int end) {
    POINTOPS_CURRENT_ISA(spread_rows(job, begin, end));
  });
}

// A task owns some channels of a cloud, as many as fill a cache line.
template <typename F>
void add_to_winners(Cpu /*cpu*/, const Layout& layout, const AddToWinners<F>& job) {
  using A = Accumulator<F>;
  constexpr int kWidth = 64 / sizeof(A);
  constexpr int kQueriesBetweenChecks = 1 << 16;
  const int64_t channels = layout.channels;
  const int64_t tiles = ceil_div(channels, kWidth);
  const int64_t queries = layout.queries() / layout.clouds;
  for_each_range(1, layout.rows(), channels, [&](int /*cloud*/, int begin, int end) {
    std::fill(job.grad_features + begin * channels, job.grad_features + end * channels, A{0});
  });
  parallel_for(layout.clouds * tiles, 4 * queries * kWidth, [&](int64_t task) {
    const int64_t cloud = task / tiles;
    const int64_t first = task % tiles * kWidth;
    const int64_t last = smaller(first + kWidth, channels);
    A* sums = job.grad_features + cloud * layout.rows_per_cloud * channels;
    const Layout own = layout;
    for (int64_t query = cloud * queries; query < (cloud + 1) * queries; ++query) {
      if (query % kQueriesBetweenChecks == 0) check_interrupt();
      for (int64_t c = first; c < last; ++c) {
        const int slot = job.winners[query * channels + c];
        const int64_t row = is_below(slot, own.slots()) ? own.idx[slot] : -1;
        if (row >= 0) sums[row * channels + c] += static_cast<A>(job.grad[query * channels + c]);
      }
    }
  });
}

#define INSTANTIATE(F)                         \
  template void spread(Cpu, const Spread<F>&); \
  template void add_to_winners(Cpu, const Layout&, const AddToWinners<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::grouping
