// Farthest-point sampling in rounds: many picks at once, with the result of one at a time.
//
// Let d(r) be a point's squared distance to the picks so far, and rank points by falling d, then by
// rising index. Say that r blocks p if it ranks above p and |p - r|^2 < d(r). If nothing blocks p,
// then no point that comes before p can lower d(p), and picking p now lowers none of theirs. So p
// is a pick of the one-at-a-time algorithm, with this very d, and only its place in the order is
// open. Sorting the picks by rank settles that. Rounding cannot break this: the argument only
// compares distances, and every path computes them by the same steps.
//
// A round has two phases, with a barrier across the grid after each:
//   1. select.cuh: the first point of each leaf of the BVH is picked if nothing blocks it.
//   2. update.cuh: each leaf lowers its distances by the new picks that reach it.
// A cloud's first point is never blocked, so every round makes progress. The rounds end when enough
// picks rank above all points that remain.
//
// This file has the state. A block works on one group at a time: a node of level 1, with 32 leaves.
// A round's picks are listed by region, a node of level 2 with 32 groups, and a group
// reads only the lists of the regions near it. So a group's work does not grow with the cloud.
#pragma once

#include "ops/sampling/sampling.cuh"
#include "spatial/tree/bvh.cuh"

namespace pointops::sampling {

constexpr int kGroupBits = node_bits(1);
constexpr int kGroupSize = 1 << kGroupBits;
constexpr int kRegionLevel = 2;
constexpr int kGroupsPerRegionBits = node_bits(kRegionLevel) - kGroupBits;

struct Group {
  int cloud;
  int index;  // Within its cloud.
  int cloud_first_slot;
  int cloud_length;
  int wanted;  // The picks that its cloud needs after the first.

  __device__ int leaf(int child) const { return index * kWarpSize + child; }

  __device__ int region() const { return index >> kGroupsPerRegionBits; }
  __device__ bool opens_region() const { return index == region() << kGroupsPerRegionBits; }

  // One thread of each cloud keeps its `Progress`.
  __device__ bool has_leader() const { return index == 0 && threadIdx.x == 0; }
};

// The point that ranks first in a leaf.
template <typename T, int kDims>
struct LeafBest {
  BvhPoint<T, kDims> point;
  T distance;
  // Whether it was picked in this round. Other warps still read its distance, so only the update
  // marks it as spent.
  int is_picked;

  __device__ static LeafBest none() { return {BvhPoint<T, kDims>::invalid(kNotFound), kSpent<T>}; }
  __device__ Rank<T> rank() const { return {distance, point.index}; }
};

// What a cloud knows at the start of a round. It has two of these, for even and for odd rounds, so
// that it can read the one while it prepares the other.
template <typename T>
struct alignas(16) Progress {
  T largest;      // The largest distance, or kSpent once the cloud is done.
  int picks;      // The picks of earlier rounds.
  int confirmed;  // Those whose distance exceeds `largest`, so that their places are final.
};

// Distances sort as their bits do, and kSpent below them.
__device__ inline void atomic_max(float* largest, float distance) {
  atomicMax(reinterpret_cast<int*>(largest), __float_as_int(distance));
}
__device__ inline void atomic_max(double* largest, double distance) {
  atomicMax(reinterpret_cast<long long*>(largest), __double_as_longlong(distance));
}

struct Counters {
  int groups;
  int rounds;  // The rounds that some cloud is known to need after the first.
};

template <typename T, int kDims>
struct Rounds {
  using Point = BvhPoint<T, kDims>;
  using Tree = Bvh<T, kDims>;

  BvhBatch<T, kDims> trees;
  Group* groups;                // Of the clouds that are sampled in rounds, in any order.
  T* distances;                 // (slots,), in the order of the trees.
  LeafBest<T, kDims>* of_leaf;  // By `node_slot`.
  T* of_group;                  // By `node_slot`: each group's largest distance.
  Point* new_picks;             // This round's, from the `node_slot` of their region's first leaf.
  Rank<T>* pick_ranks;          // (slots,): all of a cloud's picks, at the start of its slots.

  // These start as zeros.
  Progress<T>* progress;  // (clouds, 2)
  int* pick_counts;       // (clouds,)
  int* new_pick_counts;   // (regions, 2), for even and odd rounds. Unused with `has_one_list`.
  Counters* counters;

  // A short cloud lists all its picks under region 0, which spares each round a load.
  __device__ static bool has_one_list(const Tree& tree) { return tree.width(kRegionLevel) <= 4; }

  __device__ Point* new_picks_of(const Tree& tree, int region) const {
    return new_picks + tree.node_slot(0, region << (kGroupsPerRegionBits + kWarpBits));
  }

  __device__ int& new_pick_count(const Tree& tree, int region, int round) const {
    const int64_t number = tree.node_slot(kRegionLevel, region) - trees.level_starts[kRegionLevel];
    return new_pick_counts[2 * number + (round & 1)];
  }

  __device__ Tree tree_of(const Group& group) const {
    return {trees, group.cloud, group.cloud_first_slot, group.cloud_length};
  }

  __device__ Progress<T>& progress_of(const Group& group, int round) const {
    return progress[int64_t{group.cloud} * 2 + (round & 1)];
  }

  __device__ LeafBest<T, kDims> best_or_none(const Tree& tree, int leaf) const {
    return leaf < tree.width(0) ? of_leaf[tree.node_slot(0, leaf)] : LeafBest<T, kDims>::none();
  }

  __device__ T distance_or_spent(const Tree& tree, int position) const {
    return position < tree.length ? distances[tree.first_slot + position] : kSpent<T>;
  }

  // A warp stores the distances of a leaf's points, and their best. Returns its distance.
  __device__ T store_leaf(const Tree& tree, int leaf, const Point& point, T distance) const {
    const int position = leaf * kWarpSize + lane_index();
    const Rank<T> best = Rank<T>{distance, point.index}.warp_first();
    if (position < tree.length) {
      distances[tree.first_slot + position] = distance;
      if (point.index == best.index) of_leaf[tree.node_slot(0, leaf)] = {point, distance, false};
    }
    return best.distance;
  }

  // A warp brings the best distance of each of a group's leaves, for the start of `round`.
  __device__ void store_group(const Group& group, int round, T of_child) const {
    const T largest = warp_max_distance(of_child);
    if (lane_index() != 0) return;
    of_group[tree_of(group).node_slot(1, group.index)] = largest;
    atomic_max(&progress_of(group, round).largest, largest);
  }
};

}  // namespace pointops::sampling
