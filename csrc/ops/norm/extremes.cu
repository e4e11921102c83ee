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
    for (int& row : rows) row = 2 * row + 1;  // An unused slot stays -1.
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const bool is_masked = slots[i] >= 0 && groups.mask != nullptr && groups.mask[slots[i]] == 0;
      rows[i] = is_masked ? -1 : slots[i];
    }
  }
}

// The slots of one group, for a pack of channels. Values are kept times the sign of the channel's
// weight, so that the extreme is always a maximum.
template <typename A, int kPack>
struct GroupScan {
  ShiftedSums<A, kPack> sums;
  A best[kPack] = {};
  int best_slot[kPack] = {};

  template <typename Values>
  __device__ void add(const Values& values, int slot, const A (&signs)[kPack]) {
    if (sums.count == 0) {
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        best[i] = signs[i] * values[i];
        best_slot[i] = slot;
      }
    }
    sums.add(values);
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const A key = signs[i] * values[i];
      if (key > best[i] || key != key) {
        best[i] = key;
        best_slot[i] = slot;
      }
    }
  }

  __device__ A extreme(int i, A sign) const { return sign == 0 ? sums.pivot[i] : sign * best[i]; }
};

template <typename F, int kPack>
__global__ void __launch_bounds__(kThreads, blocks_per_multiprocessor(kPack))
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
  wait_and_hold_next_grid();
  count_batch(job.sink);
  Moments<A, kPack> total{};
  A signs[kPack];
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    signs[i] = lane.is_active ? sign_of(job.weight.get(lane.channel(i), 1)) : 0;
  }

  for (int group = lane.first(); lane.is_active && group < groups.groups; group += lane.step()) {
    // A graph's own row shifts all the group's edges alike, so it is added afterwards.
    const Values own = Values::load(groups.x, offset_of(groups.is_graph() ? 2 * group : -1));
    GroupScan<A, kPack> scan;
    int rows[kLoads];
    find_rows(groups, reader, group, 0, rows);
    for (int first = 0; first < groups.slots; first += kLoads) {
      Values loaded[kLoads];
      bool is_used[kLoads];
#pragma unroll
      for (int k = 0; k < kLoads; ++k) {
        loaded[k] = Values::load(groups.x, offset_of(rows[k]));
        is_used[k] = rows[k] >= 0;
      }
      if (first + kLoads < groups.slots) find_rows(groups, reader, group, first + kLoads, rows);
#pragma unroll
      for (int k = 0; k < kLoads; ++k) {
        if (is_used[k]) scan.add(loaded[k], first + k, signs);
      }
    }

    const int count = scan.sums.count;
    Moments<A, kPack> moments = scan.sums.moments();
    Values extreme;
    FlatPack<uint8_t, kPack> slots;
    FlatPack<A, kPack> mean;
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      moments.mean[i] += own[i];
      extreme.set(i, count == 0 ? 0 : own[i] + scan.extreme(i, signs[i]));
      slots.values[i] = count == 0 ? kNoSlot : scan.best_slot[i];
      mean.values[i] = count == 0 ? 0 : moments.mean[i];
    }
    if (count > 0) total.merge(moments);
    extreme.store(job.extremes.values, offset_of(group));
    slots.store(job.extremes.slots, offset_of(group));
    if (groups.is_graph()) mean.store(job.extremes.means, offset_of(group));
    if (lane.column == 0) job.extremes.counts[group] = count;
  }
  if (partials != nullptr) lane.store_merged(total, partials);
}

}  // namespace

template <typename F>
void find_extremes(const Cuda& cuda, const Pool<F>& job) {
  const Shape shape = job.groups.pooled_shape();
  with_pack<F>(shape, [&](auto pack) {
    const Tiling tiling(cuda, shape, pack(), 1);
    const bool measures = job.sink.statistics != nullptr;
    auto* partials =
        measures ? cuda.scratch.take<Moment<Accumulator<F>>>(tiling.partials(pack())) : nullptr;
    launch(cuda, scan_groups<F, pack()>, tiling.grid(), tiling, job, RowReader(job.groups.table()),
           partials);
    if (measures)
      finish_moments(cuda, shape.channels, tiling.partials_per_channel(), partials, job.sink);
  });
}

#define INSTANTIATE(F) template void find_extremes(const Cuda&, const Pool<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::norm
