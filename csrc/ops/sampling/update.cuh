// The second phase of a round: lowers a group's distances by the new picks.
//
// The block first lists the picks that can reach the group's box. A warp then takes a leaf, finds
// those of the list that reach its box, and only then loads its points.
#pragma once

#include "ops/sampling/rounds.cuh"

namespace pointops::sampling {

template <typename T, int kDims>
struct SharedGroup {
  static constexpr int kCapacity = 256;

  BvhNode<T, kDims> leaves[kWarpSize];
  LeafBest<T, kDims> bests[kWarpSize];
  T new_largest[kWarpSize];
  BvhPoint<T, kDims> picks[kCapacity];
  // 0 between groups. If it exceeds the capacity, leaves read the regions' lists instead.
  int pick_count;
};

// Returns the leaf's largest distance.
template <typename T, int kDims>
__device__ T update_leaf(const Rounds<T, kDims>& rounds, const Bvh<T, kDims>& tree, int leaf,
                         const Aabb<T, kDims>& box, const LeafBest<T, kDims>& best,
                         const BvhPoint<T, kDims>* picks, int pick_count) {
  const auto reaching_lanes = [&](int first) {
    const int i = first + lane_index();
    return ballot(i < pick_count && box.distance_to(picks[i].at) < best.distance);
  };
  int first = 0;
  unsigned lanes = reaching_lanes(first);
  while (lanes == 0 && (first += kWarpSize) < pick_count) lanes = reaching_lanes(first);
  if (lanes == 0 && !best.is_picked) return best.distance;

  const int position = leaf * kWarpSize + lane_index();
  const BvhPoint<T, kDims> point = tree.point_or_invalid(position);
  T own = rounds.distance_or_spent(tree, position);
  if (best.is_picked && point.index == best.point.index) own = kSpent<T>;
  while (first < pick_count) {
    while (lanes != 0) own = min(own, distance(point.at, picks[first + pop_lane(lanes)].at, kDims));
    if ((first += kWarpSize) < pick_count) lanes = reaching_lanes(first);
  }
  return rounds.store_leaf(tree, leaf, point, own);
}

// Calls `body(picks, count)` with the new picks of each region that lies within `reach` of `box`. A
// warp makes the call together, and tests every `step`-th region from `first` on.
template <typename T, int kDims, typename Body>
__device__ void for_each_near_region(const Rounds<T, kDims>& rounds, const Bvh<T, kDims>& tree,
                                     int round, const Aabb<T, kDims>& box, T reach, int first,
                                     int step, Body body) {
  const int regions = tree.width(kRegionLevel);
  for (; first < regions; first += step * kWarpSize) {
    const int region = first + step * lane_index();
    const int count = region < regions ? rounds.new_pick_count(tree, region, round) : 0;
    const T gap = tree.node_or_empty(kRegionLevel, region).box.distance_to(box);
    for (unsigned lanes = ballot(count > 0 && gap < reach); lanes != 0;) {
      const int lane = pop_lane(lanes);
      body(rounds.new_picks_of(tree, first + step * lane), shuffle(count, lane));
    }
  }
}

template <typename T, int kDims>
__device__ void apply_picks(const Rounds<T, kDims>& rounds, const Group& group, int round,
                            SharedGroup<T, kDims>& shared) {
  using Point = BvhPoint<T, kDims>;
  const Bvh<T, kDims> tree = rounds.tree_of(group);
  const Progress<T> progress = rounds.progress_of(group, round);
  const int all_picks = rounds.pick_counts[group.cloud];
  const Aabb<T, kDims> box = tree.node(1, group.index).box;
  const T largest = rounds.of_group[tree.node_slot(1, group.index)];
  // The last warp is the least likely to have picks to test.
  if (warp_index() == warp_count() - 1) {
    shared.leaves[lane_index()] = tree.node_or_empty(0, group.leaf(lane_index()));
    shared.bests[lane_index()] = rounds.best_or_none(tree, group.leaf(lane_index()));
  }
  if (group.has_leader()) {
    rounds.progress_of(group, round + 1).picks = all_picks;
    rounds.progress_of(group, round + 1).confirmed = 0;
  }
  if (group.opens_region() && threadIdx.x == 0) {
    rounds.new_pick_count(tree, group.region(), round + 1) = 0;
  }
  const int new_picks = all_picks - progress.picks;
  if (new_picks == 0 || progress.confirmed >= group.wanted) return;
  if (group.has_leader()) rounds.counters->rounds = round + 1;

  const auto list_near = [&](const Point* picks, int count, int first, int step) {
    for (int i = first; i < count; i += step) {
      const Point pick = picks[i];
      if (box.distance_to(pick.at) >= largest) continue;
      const int place = atomicAdd(&shared.pick_count, 1);
      if (place < shared.kCapacity) shared.picks[place] = pick;
    }
  };
  if (rounds.has_one_list(tree)) {
    list_near(rounds.new_picks_of(tree, 0), new_picks, threadIdx.x, blockDim.x);
  } else {
    for_each_near_region(
        rounds, tree, round, box, largest, uniform_warp_index(), warp_count(),
        [&](const Point* picks, int count) { list_near(picks, count, lane_index(), kWarpSize); });
  }
  __syncthreads();

  const bool fits = shared.pick_count <= shared.kCapacity;
  for (int child = uniform_warp_index(); child < kWarpSize; child += warp_count()) {
    const Aabb<T, kDims>& leaf_box = shared.leaves[child].box;
    const LeafBest<T, kDims>& best = shared.bests[child];
    const auto update = [&](const Point* picks, int count) {
      return update_leaf(rounds, tree, group.leaf(child), leaf_box, best, picks, count);
    };
    T of_leaf = best.distance;
    if (fits || rounds.has_one_list(tree)) {
      of_leaf = update(fits ? shared.picks : rounds.new_picks_of(tree, 0),
                       fits ? shared.pick_count : new_picks);
    } else {
      // A leaf that was picked from must be updated even if its distances are all 0, so the least
      // reach is above 0.
      const T reach = max(best.distance, std::numeric_limits<T>::min());
      for_each_near_region(
          rounds, tree, round, leaf_box, reach, 0, 1,
          [&](const Point* picks, int count) { of_leaf = min(of_leaf, update(picks, count)); });
    }
    if (lane_index() == 0) shared.new_largest[child] = of_leaf;
  }
  __syncthreads();
  if (threadIdx.x == 0) shared.pick_count = 0;
  if (warp_index() == 0) rounds.store_group(group, round + 1, shared.new_largest[lane_index()]);
  __syncthreads();
}

}  // namespace pointops::sampling
