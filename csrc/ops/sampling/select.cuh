// The first phase of a round: picks the best point of every leaf where nothing blocks it.
#pragma once

#include "ops/sampling/rounds.cuh"
#include "spatial/search/traversal.cuh"

namespace pointops::sampling {

// The collector that looks for a point which blocks a candidate, and stops at the first.
template <typename T, int kDims>
class BlockerSearch {
  using Point = BvhPoint<T, kDims>;

  // The longest search holds up the whole round, so beyond this the candidate waits for a later
  // one. Only leaves that rank above it are visited, so the cloud's first point never waits.
  static constexpr int kMostLeaves = 3 * kDims;

 public:
  static constexpr bool kReorders = false;

  struct Child {
    int priority;
    bool may_block;
  };

  __device__ BlockerSearch(const Rounds<T, kDims>& rounds, const Bvh<T, kDims>& tree, T largest,
                           const LeafBest<T, kDims>& candidate)
      : rounds_(rounds), tree_(tree), largest_(largest), candidate_(candidate) {}

  // Each lane brings one point, with its distance.
  __device__ void test(const Point& point, T reach) {
    const bool is_near = distance(candidate_.point.at, point.at, kDims) < reach;
    is_blocked_ |= ballot(is_near & Rank<T>{reach, point.index}.is_above(candidate_.rank())) != 0;
  }

  __device__ Child rate(const BvhNode<T, kDims>& node, int level, int index, unsigned /*lanes*/) {
    // No point of the node ranks above this. Levels above the groups keep no distances of their
    // own.
    Rank<T> bound{largest_, node.lowest_index};
    if (level == 0) {
      const LeafBest<T, kDims> best = rounds_.best_or_none(tree_, index);
      test(best.point, best.distance);
      bound = best.rank();
    } else if (level == 1 && index < tree_.width(1)) {
      bound.distance = rounds_.of_group[tree_.node_slot(1, index)];
    }
    const T gap = node.box.distance_to(candidate_.point.at);
    return {priority_of(gap), gap < bound.distance && bound.is_above(candidate_.rank())};
  }

  __device__ bool may_matter(const Child& child) const { return child.may_block & !is_blocked_; }

  __device__ unsigned lanes_entering(const BvhNode<T, kDims>&, const Child&) const {
    return kAllLanes;
  }

  __device__ void collect(const Point& point, int position, unsigned /*lanes*/) {
    test(point, rounds_.distance_or_spent(tree_, position));
    is_blocked_ |= ++leaves_visited_ > kMostLeaves;
  }

  __device__ bool is_blocked() const { return is_blocked_; }

 private:
  const Rounds<T, kDims>& rounds_;
  const Bvh<T, kDims>& tree_;
  const T largest_;
  const LeafBest<T, kDims> candidate_;
  bool is_blocked_ = false;
  int leaves_visited_ = 0;
};

// Counts the earlier picks whose places are settled. A group takes those that lie in its own slots.
template <typename T, int kDims>
__device__ void count_confirmed(const Rounds<T, kDims>& rounds, const Group& group, int round,
                                T largest, int picks) {
  const int first = group.index * kGroupSize;
  if (picks < group.wanted || first >= picks) return;
  const Rank<T>* ranks = rounds.pick_ranks + group.cloud_first_slot + first;
  int own = 0;
  for (int i = threadIdx.x; i < min(picks - first, kGroupSize); i += blockDim.x) {
    own += ranks[i].distance > largest;
  }
  own = warp_sum(own);
  if (lane_index() == 0 && own > 0) atomicAdd(&rounds.progress_of(group, round).confirmed, own);
}

template <typename T, int kDims>
__device__ void select_picks(const Rounds<T, kDims>& rounds, const Group& group, int round) {
  const Bvh<T, kDims> tree = rounds.tree_of(group);
  const T largest = rounds.progress_of(group, round).largest;
  const int earlier_picks = rounds.progress_of(group, round).picks;
  const LeafBest<T, kDims> best = rounds.best_or_none(tree, group.leaf(lane_index()));
  if (group.has_leader()) rounds.progress_of(group, round + 1).largest = kSpent<T>;
  if (largest < 0) return;

  // Points far below the largest distance would mostly be blocked, or be picks beyond the count.
  unsigned candidates = ballot(best.distance >= largest / 2);
  candidates = ballot((candidates >> lane_index() & 1) &&
                      (rank_among(candidates) & (warp_count() - 1)) == warp_index());
  bool is_picked = false;
  while (candidates != 0) {
    const int lane = pop_lane(candidates);
    BlockerSearch<T, kDims> search(rounds, tree, largest, shuffle(best, lane));
    search.test(best.point, best.distance);  // The group's own leaves block most often.
    if (!search.is_blocked()) traverse(tree, search);
    is_picked |= lane == lane_index() && !search.is_blocked();
  }
  if (is_picked) {
    const int number = atomicAdd(rounds.pick_counts + group.cloud, 1);
    if (rounds.has_one_list(tree)) {
      rounds.new_picks_of(tree, 0)[number - earlier_picks] = best.point;
    } else {
      const int place = atomicAdd(&rounds.new_pick_count(tree, group.region(), round), 1);
      rounds.new_picks_of(tree, group.region())[place] = best.point;
    }
    rounds.pick_ranks[tree.first_slot + number] = best.rank();
    rounds.of_leaf[tree.node_slot(0, group.leaf(lane_index()))].is_picked = true;
  }
  count_confirmed(rounds, group, round, largest, earlier_picks);
}

}  // namespace pointops::sampling
