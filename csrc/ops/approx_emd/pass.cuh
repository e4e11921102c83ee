// What the two kinds of sweep share. A block owns a tile of points of one side, and its warps share
// out the other side: the sources.
#pragma once

#include "ops/approx_emd/math.cuh"
#include "ops/approx_emd/state.cuh"

namespace pointops::emd {

// Some points of one side of one pair: all of x, or those of y that are active.
template <typename T, int kSide>
struct Selection {
  const Points<T>& points;
  int pair;
  const T* coordinates;
  const int* positions;
  int count;

  __device__ Selection(const State<T>& state, int pair, int round)
      : points(state.points[kSide]),
        pair(pair),
        coordinates(points.coordinates(pair)),
        positions(state.active[round % 2].positions + points.slot(pair, 0)),
        count(kSide == kX ? points.lengths[pair] : state.active[round % 2].counts[pair]) {}

  // Past the end it repeats the last point.
  __device__ int position(int i) const {
    return kSide == kX ? min(i, count - 1) : positions[min(i, count - 1)];
  }

  __device__ Holding<T>& holding(int position) const {
    return points.holdings[points.slot(pair, position)];
  }

  __device__ T coordinate(int position, int axis) const {
    return __ldg(coordinates + points.slot(axis, position));
  }
};

// Lists the points of y that have mass for `round`, in order. Each warp takes one stretch.
template <typename T>
__device__ void list_active(const State<T>& state, int pair, int round) {
  const Selection<T, kY> before(state, pair, round - 1);
  const int stretch = round_up(ceil_div(before.count, warp_count()), kWarpSize);
  const auto for_each_kept = [&](auto keep) {
    int kept = 0;
#pragma unroll 4
    for (int step = lane_index(); step < stretch; step += kWarpSize) {
      const int i = warp_index() * stretch + step;
      const int position = before.position(i);
      const bool has_mass = (before.holding(position).mass > 0) & (i < before.count);
      const unsigned lanes = ballot(has_mass);
      if (has_mass) keep(kept + rank_among(lanes), position);
      kept += __popc(lanes);
    }
    return kept;
  };

  const int kept = for_each_kept([](int, int) {});
  const BlockScan sums = block_exclusive_scan(lane_index() == kWarpSize - 1 ? kept : 0);
  const Active& active = state.active[round % 2];
  int* positions = active.positions + before.points.slot(pair, sums.before);
  for_each_kept([&](int rank, int position) { positions[rank] = position; });
  if (threadIdx.x == 0) active.counts[pair] = sums.total;
}

// What an owner sums over the sources.
template <typename T, int kAxes>
struct Sums {
  T weight;  // K * the source's potential.
  T extra;   // For x: the next round's K * the source's mass. For y: the cost.
  T pull[kAxes];

  // Adds a source to the first two, and returns its factor for the third.
  template <Cost kCost, int kSide>
  __device__ T add(const Pass<T>& pass, T squared, T potential, T mass) {
    const T k = fast_exp2(pass.exponent * squared);
    const T moved = (kSide == kX ? fourth_power(k) : k) * potential;
    weight += moved;
    if (kSide == kX) extra += max(k, pass.least_k) * mass;
    const T factor = pull_of<kCost>(moved, squared);
    if (kSide == kY && kCost != Cost::kNone) extra += factor * squared;
    return factor;
  }

  template <typename Read>
  __device__ void add_each(const Sums& from, Read read) {
    weight += read(from.weight);
    extra += read(from.extra);
#pragma unroll
    for (int i = 0; i < kAxes; ++i) pull[i] += read(from.pull[i]);
  }

  // Sums over the lanes whose numbers differ in the bits from `first` to below `end`.
  __device__ void add_lanes(int first, int end) {
    for (int bit = first; bit < end; bit *= 2) {
      add_each(*this, [&](T value) { return __shfl_xor_sync(kAllLanes, value, bit); });
    }
  }

  template <int kSide>
  __device__ Holding<T> settle(Holding<T> before) const {
    return kSide == kX ? before.offer(weight, extra) : before.accept(weight);
  }
};

template <typename T, int kSide>
struct Tile {
  const Pass<T>& pass;
  const Selection<T, kSide>& owners;
  const Selection<T, 1 - kSide>& sources;
  int first;
  int size;  // A power of two. Lane i looks after owner i % size.

  __device__ int own_position() const {
    return owners.position(first + (lane_index() & (size - 1)));
  }
};

}  // namespace pointops::emd
