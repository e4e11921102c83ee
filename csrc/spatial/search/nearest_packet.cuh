// The collector for nearest neighbours: a packet of 32 queries that lie close together, one in each
// lane. They share a traversal, and each keeps its own kCount best candidates.
#pragma once

#include "spatial/search/search.h"
#include "spatial/search/traversal.cuh"

namespace pointops {

template <typename T, int kDims, Norm kNorm, int kCount = 1>
class NearestPacket {
  using Point = BvhPoint<T, kDims>;
  using Node = BvhNode<T, kDims>;

  // Up to this many queries in a leaf, it is quicker for the whole warp to serve them in turn.
  static constexpr int kFewQueries = kCount == 1 ? 6 : 3;

 public:
  // A packet may hold two distant clusters of queries. Once one has its neighbours, the remaining
  // children are ordered anew for the other.
  static constexpr bool kReorders = true;

  struct Child {
    int priority;
    T gap;            // From the child's box to the box around the packet.
    bool is_entered;  // Whether this lane's query entered the parent.
  };

  // `box` bounds all the queries. `staged` is shared memory for 32 points.
  __device__ NearestPacket(const Point& query, const Aabb<T, kDims>& box, Point* staged)
      : query_(query), box_(box), staged_(staged) {
    limit(kCount, kInfinity<T>);
  }

  // Asks for only `count` neighbours, no farther than `max_distance`. They will be the last
  // entries.
  __device__ void limit(int count, T max_distance) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      best_[i] = {i < kCount - count ? -kInfinity<T> : max_distance, kNotFound};
    }
  }

  __device__ Child rate(const Node& node, int /*level*/, int /*index*/, unsigned lanes) const {
    Child child{0, node.box.template distance_to<kNorm>(box_), (lanes >> lane_index() & 1) != 0};
    child.priority = priority_now(node, child);
    return child;
  }

  // Children are visited by their distance from the query whose candidate is worst. If several tie,
  // as all do at first, it is one from the middle of the packet, which is near all the others.
  __device__ int priority_now(const Node& node, const Child& child) const {
    const T radius = search_radius(child.is_entered);
    const unsigned worst = ballot(child.is_entered && best().distance == radius);
    const unsigned upper_half = worst & 0xffff0000;
    const Point focus = query_of(lowest_bit(upper_half != 0 ? upper_half : worst));
    return priority_of(node.box.template distance_to<kNorm>(focus.at));
  }

  // A rough test of 32 children at once, each against the whole packet.
  __device__ bool may_matter(const Child& child) const {
    return child.gap <= search_radius(child.is_entered);
  }

  // An exact test of one child against each query.
  __device__ unsigned lanes_entering(const Node node, const Child& child) const {
    const Candidate<T> bound{node.box.template distance_to<kNorm>(query_.at), node.lowest_index};
    return ballot(bound.beats(best()) && child.is_entered);
  }

  __device__ void collect(const Point& own, int /*position*/, unsigned lanes) {
    if (__popc(lanes) <= kFewQueries) return collect_in_turn(own, lanes);
    __syncwarp();
    staged_[lane_index()] = own;
    __syncwarp();
#pragma unroll kCount == 1 ? kWarpSize : 8
    for (int i = 0; i < kWarpSize; ++i) {
      const Point target = staged_[i];
      offer({distance<kNorm>(query_.at, target.at, kDims), target.index});
    }
  }

  __device__ Candidate<T> best(int entry = kCount - 1) const { return best_[entry]; }

 private:
  __device__ void offer(Candidate<T> candidate) {
    if (!candidate.beats(best())) return;
    best_[kCount - 1] = candidate;
#pragma unroll
    for (int i = kCount - 2; i >= 0; --i) {
      if (!candidate.beats(best_[i])) continue;
      best_[i + 1] = best_[i];
      best_[i] = candidate;
    }
  }

  __device__ Point query_of(int lane) const {
    Point query{};
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) query.at[axis] = shuffle(query_.at[axis], lane);
    return query;
  }

  // The farthest that any query which entered a node still has to look.
  __device__ T search_radius(bool is_entered) const {
    return warp_max_distance(is_entered ? best().distance : 0);
  }

  // Each lane measures from its own target to one query at a time.
  __device__ void collect_in_turn(const Point& target, unsigned lanes) {
    Candidate<T> found[kCount];
#pragma unroll
    for (Candidate<T>& entry : found) entry = Candidate<T>::none();
    while (lanes != 0) {
      const int lane = pop_lane(lanes);
      T own = distance<kNorm>(query_of(lane).at, target.at, kDims);
#pragma unroll
      for (Candidate<T>& entry : found) {
        const T least = warp_min_distance(own);
        const int index = warp_min(own == least ? target.index : kNotFound);
        if (lane == lane_index()) entry = {least, index};
        if (target.index == index) own = kNaN<T>;
      }
    }
#pragma unroll
    for (const Candidate<T>& entry : found) offer(entry);
  }

  const Point query_;
  const Aabb<T, kDims> box_;
  Point* const staged_;
  Candidate<T> best_[kCount];  // Nearest first.
};

}  // namespace pointops
