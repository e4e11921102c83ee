// The pooled norm's loops over one tile, whose spans are groups and whose lanes are channels.

#include "ops/norm/norm_simd.h"

template <typename F>
void scan_groups(const Tile& tile, const norm::Pool<F> job, const double* pivots,
                 norm::SumPair* totals) {
  using A = Accumulator<F>;
  const norm::Groups<F>& groups = job.groups;
  const int64_t channels = groups.channels;
  const F* x = groups.x + tile.first_channel;
  const double* pivot = pivots + tile.first_channel;
  LaneSums moments(tile);
  alignas(64) A sign[kMaxLanes], own[kMaxLanes], best[kMaxLanes], sum[kMaxLanes];
  alignas(64) IntLike<A> best_slot[kMaxLanes];
  tile.for_each_lane([&](int lane, int channel) {
    sign[lane] = norm::sign_of(job.weight.get(channel, 1));
    own[lane] = 0;
  });

  for (int group = static_cast<int>(tile.begin); group < tile.end; ++group) {
    std::fill_n(best, tile.lanes, 0);
    std::fill_n(sum, tile.lanes, 0);
    std::fill_n(best_slot, tile.lanes, norm::kNoSlot);
    if (groups.is_graph()) {
      for (int i = 0; i < tile.lanes; ++i) own[i] = widen(x[2 * channels * group + i]);
    }
    int count = 0;
    for (int slot = 0; slot < groups.slots; ++slot) {
      const int row = groups.row_of(group, slot);
      if (row < 0) continue;
      const IntLike<A> is_first = count++ == 0;
#pragma omp simd
      for (int i = 0; i < tile.lanes; ++i) {
        const A value = own[i] + widen(x[row * channels + i]);
        const bool beats = (sign[i] * (value - best[i]) > 0) | std::isnan(value);  // NaN wins.
        const bool wins = (is_first | IntLike<A>{beats}) != 0;
        best[i] = wins ? value : best[i];
        best_slot[i] = wins ? slot : best_slot[i];
        sum[i] += value;
        const double gap = value - pivot[i];
        moments.first[i] += gap;
        moments.second[i] += gap * gap;
      }
    }
    const int64_t offset = group * channels + tile.first_channel;
#pragma omp simd
    for (int i = 0; i < tile.lanes; ++i) {
      job.extremes.values[offset + i] = static_cast<F>(best[i]);
      job.extremes.slots[offset + i] = static_cast<uint8_t>(best_slot[i]);
    }
    if (groups.is_graph()) {
      const A divisor = static_cast<A>(larger(count, 1));
      for (int i = 0; i < tile.lanes; ++i) job.extremes.means[offset + i] = sum[i] / divisor;
    }
    if (tile.first_channel == 0) job.extremes.counts[group] = static_cast<uint8_t>(count);
  }
  moments.add_to(tile, totals);
}

// The gradient that goes to the extremes of one group, which start at `offset`.
template <typename F>
POINTOPS_INLINE void find_prize(const norm::PoolBackward<F>& job, const LaneLines<F>& lines,
                                int64_t offset, int lanes, Accumulator<F>* prize) {
#pragma omp simd
  for (int i = 0; i < lanes; ++i) {
    const auto value = lines(i, widen(job.extremes.values[offset + i]));
    prize[i] = lines.scale[i] * job.transform.gate(value, widen(job.grad[offset + i]));
  }
}

template <typename F>
void spread_over_slots(const Tile& tile, const norm::PoolBackward<F> job) {
  const norm::Groups<F>& groups = job.groups;
  const int64_t channels = groups.channels;
  const LaneLines<F> lines(tile, job.transform, job.corrections);
  alignas(64) Accumulator<F> prize[kMaxLanes];
  alignas(64) int winner[kMaxLanes];
  for (int group = static_cast<int>(tile.begin); group < tile.end; ++group) {
    const int64_t offset = group * channels + tile.first_channel;
    find_prize(job, lines, offset, tile.lanes, prize);
    std::copy_n(job.extremes.slots + offset, tile.lanes, winner);
    for (int slot = 0; slot < groups.slots; ++slot) {
      const int64_t start = (group * groups.slots + slot) * channels + tile.first_channel;
      if (groups.row_of(group, slot) < 0) {
        std::fill_n(job.grad_x + start, tile.lanes, F{});
        continue;
      }
#pragma omp simd
      for (int i = 0; i < tile.lanes; ++i) {
        const auto won = prize[i];
        const auto correction = lines.correction(i, widen(groups.x[start + i]));
        job.grad_x[start + i] = static_cast<F>(correction + (winner[i] == slot ? won : 0));
      }
    }
  }
}

// Also writes each group's `prizes`, for the shared rows.
template <typename F>
void spread_to_own(const Tile& tile, const norm::PoolBackward<F> job, Accumulator<F>* prizes) {
  const int64_t channels = job.groups.channels;
  const LaneLines<F> lines(tile, job.transform, job.corrections);
  for (int64_t point = tile.begin; point < tile.end; ++point) {
    const int64_t offset = point * channels + tile.first_channel;
    F* grad = job.grad_x + offset + point * channels;
    const Accumulator<F> count = job.extremes.counts[point];
    if (count == 0) {
      std::fill_n(grad, tile.lanes, F{});
      continue;
    }
    find_prize(job, lines, offset, tile.lanes, prizes + offset);
#pragma omp simd
    for (int i = 0; i < tile.lanes; ++i) {
      const auto correction = lines.correction(i, job.extremes.means[offset + i]);
      grad[i] = static_cast<F>(prizes[offset + i] + count * correction);
    }
  }
}

// Point j is the end of the edges from edges[offsets[j]] up to edges[offsets[j + 1]].
template <typename F>
void spread_to_shared(const Tile& tile, const norm::PoolBackward<F> job,
                      const Accumulator<F>* prizes, const int* offsets, const int* edges) {
  const norm::Groups<F>& groups = job.groups;
  const int64_t channels = groups.channels;
  const LaneLines<F> lines(tile, job.transform, job.corrections);
  alignas(64) Accumulator<F> sum[kMaxLanes];
  for (int64_t point = tile.begin; point < tile.end; ++point) {
    const int64_t shared = (2 * point + 1) * channels + tile.first_channel;
    std::fill_n(sum, tile.lanes, 0);
    for (int position = offsets[point]; position < offsets[point + 1]; ++position) {
      const int from = edges[position] / groups.slots;
      const int slot = edges[position] % groups.slots;
      const int64_t offset = from * channels + tile.first_channel;
      const F* own = groups.x + offset + from * channels;
#pragma omp simd
      for (int i = 0; i < tile.lanes; ++i) {
        const auto won = prizes[offset + i];
        sum[i] += lines.correction(i, widen(own[i]) + widen(groups.x[shared + i])) +
                  (job.extremes.slots[offset + i] == slot ? won : 0);
      }
    }
    for (int i = 0; i < tile.lanes; ++i) job.grad_x[shared + i] = static_cast<F>(sum[i]);
  }
}
