// The parts of a pass that do not depend on the dimension. A block takes a tile of targets from one
// cloud, and its warps divide the sources of the other cloud between them.
#pragma once

#include "ops/emd/approx/math.cuh"
#include "ops/emd/approx/state.cuh"

namespace pointops::emd {

// The points of one cloud that take part in a round: all of x, or those of y that still have mass.
template <typename T, int kSide>
struct ActivePoints {
  const Points<T>& points;
  int pair;
  const T* coordinates;
  const int* positions;
  int count;

  __device__ ActivePoints(const State<T>& state, int pair, int round)
      : points(state.points[kSide]),
        pair(pair),
        coordinates(points.coordinates(pair)),
        positions(state.active[round % 2].positions + points.slot(pair, 0)),
        count(kSide == kX ? points.lengths[pair] : state.active[round % 2].counts[pair]) {}

  // The rank in Hilbert order of active point i. Past the end it repeats the last point.
  __device__ int position(int i) const {
    return kSide == kX ? min(i, count - 1) : positions[min(i, count - 1)];
  }

  __device__ MassAndScaling<T>& mass_and_scaling(int position) const {
    return points.mass_and_scaling[points.slot(pair, position)];
  }

  __device__ T coordinate(int position, int axis) const {
    return __ldg(coordinates + points.slot(axis, position));
  }
};

// Stream compaction by one block: lists the points of y that have mass for `round`, in order. Each
// warp counts its segment of the previous list, and writes it after a prefix sum.
template <typename T>
__device__ void list_active(const State<T>& state, int pair, int round) {
  const ActivePoints<T, kY> before(state, pair, round - 1);
  const int segment = round_up(ceil_div(before.count, warp_count()), kWarpSize);
  const auto for_each_kept = [&](auto keep) {
    int kept = 0;
#pragma unroll 4
    for (int step = lane_index(); step < segment; step += kWarpSize) {
      const int i = warp_index() * segment + step;
      const int position = before.position(i);
      const bool has_mass = (before.mass_and_scaling(position).mass > 0) & (i < before.count);
      const unsigned lanes = ballot(has_mass);
      if (has_mass) keep(kept + rank_among(lanes), position);
      kept += __popc(lanes);
    }
    return kept;
  };

  const int kept = for_each_kept([](int, int) {});
  const BlockScan sums = block_exclusive_scan(lane_index() == kWarpSize - 1 ? kept : 0);
  const ActiveList& active = state.active[round % 2];
  int* positions = active.positions + before.points.slot(pair, sums.before);
  for_each_kept([&](int rank, int position) { positions[rank] = position; });
  if (threadIdx.x == 0) active.counts[pair] = sums.total;
}

// What a target sums over the sources.
template <typename T, int kGradAxes>
struct Sums {
  T kernel_sum;    // K * the source's scaling. For x, both are of the previous round.
  T mass_or_cost;  // For x: this round's K * the source's mass. For y: the cost.
  T grad[kGradAxes];

  // Adds a source to the two scalar sums, and returns its weight in the gradient.
  template <Cost kCost, int kSide>
  __device__ T add(const Pass<T>& pass, T squared, T scaling, T mass) {
    const T power = pass.exponent * squared;
    const T k = fast_exp2(power);
    const T moved = (kSide == kX ? previous_k(k, power) : k) * scaling;
    kernel_sum += moved;
    if (kSide == kX) mass_or_cost += max(k, pass.min_k) * mass;
    const T grad_weight = gradient_weight<kCost>(moved, squared);
    if (kSide == kY && kCost != Cost::kNone) mass_or_cost += grad_weight * squared;
    return grad_weight;
  }

  // Adds `read(sum)` for each of the sums in `from`.
  template <typename Read>
  __device__ void add_each(const Sums& from, Read read) {
    kernel_sum += read(from.kernel_sum);
    mass_or_cost += read(from.mass_or_cost);
#pragma unroll
    for (int i = 0; i < kGradAxes; ++i) grad[i] += read(from.grad[i]);
  }

  // A butterfly reduction, over lane distances from `first` up to but not including `end`.
  __device__ void add_lanes(int first, int end) {
    for (int bit = first; bit < end; bit *= 2) {
      add_each(*this, [&](T value) { return __shfl_xor_sync(kAllLanes, value, bit); });
    }
  }

  template <int kSide>
  __device__ MassAndScaling<T> update(MassAndScaling<T> before) const {
    return kSide == kX ? before.update_x(kernel_sum, mass_or_cost) : before.update_y(kernel_sum);
  }
};

// A block's targets: `size` of them, from number `first` on.
template <typename T, int kSide>
struct Tile {
  const Pass<T>& pass;
  const ActivePoints<T, kSide>& targets;
  const ActivePoints<T, 1 - kSide>& sources;
  int first;
  int size;  // A power of two. Lane i holds target i % size.

  __device__ int target_position() const {
    return targets.position(first + (lane_index() & (size - 1)));
  }
};

}  // namespace pointops::emd
