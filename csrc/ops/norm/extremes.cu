// The forward pass of the pooled norm. The tiling is that of the pooled tensor: a thread owns a
// pack of channels in some of the groups, and reads all their slots.

#include "core/row_reader.cuh"
#include "ops/norm/moments.cuh"
#include "ops/norm/pool.h"

namespace pointops::norm {
namespace {

// Finds the rows of `groups.x` that the slots from `first` on hold, or -1 for an unused slot. A
// graph's rows alternate between own and shared.
template <typename F, int kCount>
__device__ void find_rows(const Groups<F>& groups, const RowReader& reader, int group, int first,
                          int (&rows)[kCount]) {
  int slots[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    slots[i] = first + i < groups.slots ? group * groups.slots + first + i : -1;
  }
  if (groups.is_graph()) {
    reader.read(slots, rows);
#pragma unroll
    for (int& row : rows) row = 2 * row + 1;  // Which keeps -1.
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const bool is_masked = slots[i] >= 0 && groups.mask != nullptr && groups.mask[slots[i]] == 0;
      rows[i] = is_masked ? -1 : slots[i];
    }
  }
}

template <typename F, int kPack>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    scan_groups(const Tiling tiling, const Pool<F> job, const RowReader reader,
                Moment<Accumulator<F>>* partials) {
  using A = Accumulator<F>;
  using Values = FlatPack<F, kPack>;
  constexpr int kLoads = kPack > 4 ? 4 : 8;
  const Groups<F>& groups = job.groups;
  const Lane<kPack> lane(tiling);
  const auto offset_of = [&](int row) {
    return row < 0 ? -1 : int64_t{row} * tiling.columns + lane.column;
  };
  wait_for_prior_grid();
  count_batch(job.sink);
  ShiftedSums<A, kPack> moments;
  A signs[kPack];
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    signs[i] = lane.is_active ? sign_of(job.weight.get(lane.channel(i), 1)) : 0;
  }

  for (int group = lane.first(); lane.is_active && group < groups.groups; group += lane.step()) {
    const Values own = Values::load(groups.x, offset_of(groups.is_graph() ? 2 * group : -1));
    A best[kPack] = {};
    int best_slot[kPack];
#pragma unroll
    for (int& slot : best_slot) slot = kNoSlot;
    FlatPack<A, kPack> sum{};
    int count = 0;
    for (int first = 0; first < groups.slots; first += kLoads) {
      int rows[kLoads];
      find_rows(groups, reader, group, first, rows);
      Values loaded[kLoads];
#pragma unroll
      for (int k = 0; k < kLoads; ++k) loaded[k] = Values::load(groups.x, offset_of(rows[k]));
#pragma unroll
      for (int k = 0; k < kLoads; ++k) {
        if (rows[k] < 0) continue;
        A values[kPack];
#pragma unroll
        for (int i = 0; i < kPack; ++i) {
          values[i] = own[i] + loaded[k][i];
          sum.values[i] += values[i];
          if ((count == 0) | beats(values[i], best[i], signs[i])) {
            best[i] = values[i];
            best_slot[i] = first + k;
          }
        }
        moments.add(values);
        ++count;
      }
    }

    Values extreme;
    FlatPack<uint8_t, kPack> slots;
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      extreme.set(i, best[i]);
      slots.values[i] = best_slot[i];
    }
    extreme.store(job.extremes.values, offset_of(group));
    slots.store(job.extremes.slots, offset_of(group));
    if (groups.is_graph()) sum.store(job.extremes.sums, offset_of(group));
    if (lane.column == 0) job.extremes.counts[group] = count;
  }
  if (partials != nullptr) lane.store_merged(moments.moments(), partials);
}

}  // namespace

template <typename F>
void find_extremes(const Cuda& cuda, const Pool<F>& job) {
  const Shape shape = job.groups.pooled_shape();
  with_pack<F>(shape, {job.groups.x}, [&](auto pack) {
    const Tiling tiling(cuda, shape, pack(), 1);
    const bool measures = job.sink.statistics != nullptr;
    auto* partials =
        measures ? cuda.scratch.take<Moment<Accumulator<F>>>(tiling.partials(pack())) : nullptr;
    launch(cuda, scan_groups<F, pack()>, tiling.grid(), tiling, job, RowReader(job.groups.table()),
           partials);
    if (measures) finish_moments(cuda, tiling, shape.channels, partials, job.sink);
  });
}

#define INSTANTIATE(F) template void find_extremes(const Cuda&, const Pool<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::norm
