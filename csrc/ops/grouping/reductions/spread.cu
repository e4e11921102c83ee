// From groups back to rows: each row's segment, and each row's share of its group's gradient.

#include "core/binary_search.h"
#include "ops/grouping/reductions/reducers.cuh"

namespace pointops::grouping {
namespace {

constexpr int kRowsPerThread = 4;

// A thread checks and narrows one offset, and finds the segments of a few rows. Whatever the
// offsets hold, those lie in [-1, count).
__global__ void find_segments(const Segments segments, int* narrow_offsets) {
  const auto& [offsets, count, total, covers_all, index] = segments;
  if (const int64_t i = thread_index(); i <= count) {
    const int64_t offset = offsets[i];
    POINTOPS_DEVICE_ASSERT(
        offset >= (i == 0 ? 0 : offsets[i - 1]) && offset <= total &&
            (!covers_all || ((i > 0 || offset == 0) && (i < count || offset == total))),
        "pointops: offsets must rise from 0 to the number of rows");
    narrow_offsets[i] = static_cast<int>(offset);
  }
  const int64_t first = thread_index() * kRowsPerThread;
  int passed = 0;  // How many offsets are at most the row.
  for (int64_t row = first; row < smaller<int64_t>(first + kRowsPerThread, total); ++row) {
    // After the first row, the answer is near, so the search starts with short steps.
    int beyond = count + 1;
    for (int64_t step = 1; row > first && passed + step <= beyond; step *= 2) {
      const int probe = static_cast<int>(passed + step - 1);
      offsets[probe] <= row ? passed = probe + 1 : beyond = probe;
    }
    passed = partition_point(passed, beyond, [&](int i) { return segments.offsets[i] <= row; });
    index[row] = passed > count ? -1 : passed - 1;
  }
}

template <typename F, int kWidth>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    spread_rows(const Spread<F> job) {
  const auto [team, column] = Place<kWidth>(job.channels);
  int groups[kRowsPerThread];
#pragma unroll
  for (int i = 0; i < kRowsPerThread; ++i) {
    const int64_t group = job.index[smaller(item_of<kRowsPerThread>(team, i), job.total - 1)];
    groups[i] = 0 <= group && group < job.groups ? static_cast<int>(group) : -1;
  }
  Pack<F, kWidth> packs[kRowsPerThread];
#pragma unroll
  for (int i = 0; i < kRowsPerThread; ++i) packs[i] = column.load(job.grad, groups[i]);

  if (is_extreme(job.reduction)) {
    Pack<int, kWidth> winners[kRowsPerThread];
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) winners[i] = column.load(job.record, groups[i]);
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) {
#pragma unroll
      for (int c = 0; c < kWidth; ++c) {
        if (winners[i].values[c] != item_of<kRowsPerThread>(team, i)) packs[i].values[c] = F{};
      }
    }
  } else if (job.reduction == Reduction::kMean) {
    Accumulator<F> counts[kRowsPerThread];
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) counts[i] = groups[i] < 0 ? 1 : job.record[groups[i]];
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i) {
      const Accumulator<F> share = 1 / counts[i];
#pragma unroll
      for (F& value : packs[i].values) value = static_cast<Accumulator<F>>(value) * share;
    }
  }
#pragma unroll
  for (int i = 0; i < kRowsPerThread; ++i) {
    const int row = item_of<kRowsPerThread>(team, i);
    if (row < job.total) column.store(job.grad_features, row, packs[i]);
  }
}

}  // namespace

Groups groups_by_segment(const Cuda& cuda, const Segments& segments) {
  int* offsets = cuda.scratch.take<int>(segments.count + 1);
  const int threads = larger(segments.count + 1, ceil_div(segments.total, kRowsPerThread));
  launch(cuda, find_segments, thread_per_item(threads), segments, offsets);
  return {segments.count, segments.total, offsets, nullptr, segments.index};
}

template <typename F>
void spread(const Cuda& cuda, const Spread<F>& job) {
  with_reduced_width<F>(job.channels, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    launch(cuda, spread_rows<F, kWidth>,
           grid_of_teams(teams_for<kRowsPerThread>(job.total), job.channels / kWidth), job);
  });
}

#define INSTANTIATE(F) template void spread(const Cuda&, const Spread<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::grouping
