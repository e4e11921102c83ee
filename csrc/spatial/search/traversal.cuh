// The traversal of a BVH by a warp: depth first, most promising child first, with pruning. This is
// the branch-and-bound search of Fukunaga and Narendra (1975), on a 32-wide tree.
//
// The warp moves as one. When it opens a node, lane i loads child i and keeps what it learnt about
// that child, so a level of the stack is a few registers in each lane, and choosing the next child
// is one warp reduction. A child is skipped only if the collector says that no point in it can
// change the answer, so the answer is the one from brute force.
//
// A collector holds the question and the answer so far. It serves either one query with the whole
// warp, or a packet of queries, one in each lane. All lanes call each of its members together:
//
//   Child rate(node, level, index, lanes)
//       What to remember of this lane's child, node `index` of `level`. `Child::priority` orders
//       the visits, lowest first, and is not negative. `lanes` is a bitmask of the queries that
//       entered the parent.
//   int priority_now(node, child)
//       Only if `kReorders`: a new priority, asked for after the visit of an inner sibling.
//   bool may_matter(child)
//       Whether this lane's child could still change an answer. Asked anew before every visit,
//       since answers improve. It may say yes wrongly, but never no.
//   unsigned lanes_entering(node, child)
//       The lanes whose queries enter `node`, which was chosen for the next visit. `child` is this
//       lane's own, of the same parent. With no lanes the node is skipped after all.
//   void collect(point, position, lanes)
//       Takes a leaf: each lane brings one of its points, which may be invalid.
#pragma once

#include "spatial/tree/bvh.cuh"

namespace pointops {

// Floats that are not negative sort as their bits do.
__device__ inline int priority_of(float distance) { return __float_as_int(distance); }

// `lanes` is a bitmask of the lanes with a query. One query that the warp shares counts as all
// lanes.
template <typename T, int kDims, typename Collector>
__device__ void traverse(const Bvh<T, kDims>& bvh, Collector& collector,
                         unsigned lanes = kAllLanes) {
  using Child = typename Collector::Child;
  constexpr int kSkip = std::numeric_limits<int>::max();  // Visited, empty or pruned.
  constexpr int kLaneMask = kWarpSize - 1;

  int level = bvh.top();                        // Of the nodes now in the lanes.
  int first = 0;                                // The index of lane 0's child in its level.
  const BvhNode<T, kDims>* siblings = nullptr;  // Lane i's node is siblings[i].
  const auto load_children = [&](unsigned entering) {
    const int index = first + lane_index();
    siblings = &bvh.node(level, first);
    const auto node =
        index < bvh.width(level) ? siblings[lane_index()] : BvhNode<T, kDims>::empty();
    Child child = collector.rate(node, level, index, entering);
    // With the lane in the low bits, the least priority also tells whose child it is.
    child.priority =
        node.lowest_index == kNotFound ? kSkip : (child.priority & ~kLaneMask) | lane_index();
    return child;
  };

  Child stack[kMaxBvhLevels];
  Child child = load_children(lanes);
  while (true) {
    const int next = warp_min(collector.may_matter(child) ? child.priority : kSkip);
    if (next == kSkip) {
      if (level == bvh.top()) return;
      child = stack[++level];
      first = (first >> kWarpBits) & ~kLaneMask;  // The first of the parent's siblings.
      siblings = &bvh.node(level, first);
      if constexpr (Collector::kReorders) {
        const bool is_left = collector.may_matter(child) && child.priority != kSkip;
        if (__popc(ballot(is_left)) < 2) continue;
        const int priority = collector.priority_now(siblings[is_left ? lane_index() : 0], child);
        if (is_left) child.priority = (priority & ~kLaneMask) | lane_index();
      }
      continue;
    }
    if (child.priority == next) child.priority = kSkip;
    const int node = first + (next & kLaneMask);
    const unsigned entering = collector.lanes_entering(siblings[next & kLaneMask], child);
    if (entering == 0) continue;
    if (level == 0) {
      const int position = node * kWarpSize + lane_index();
      collector.collect(bvh.point_or_invalid(position), position, entering);
    } else {
      stack[level--] = child;
      first = node * kWarpSize;
      child = load_children(entering);
    }
  }
}

}  // namespace pointops
