// Packet traversal of a BVH (Wald et al., 2001), with a search radius that shrinks.
//
// The queries of a packet come from one k-d leaf, so they mostly need the same nodes, and descend
// together, depth first. A child's box and lowest index bound every candidate in it, exactly (see
// metric.h). It is entered if that bound could still improve some lane, so no answer is lost; and
// since the bound includes the index, duplicates that cannot win a tie are passed over.

template <typename T, int kDims, Norm kNorm, typename Collector>
class Traversal {
 public:
  using Queries = Packet<T, kDims, kNorm>;

  POINTOPS_INLINE static void run(const CpuBvh<T>& bvh, Queries queries, Collector& collector) {
    const Ints<T> finite = queries.finite();
    if (movemask(finite) == 0) return;
    Traversal(bvh, queries, collector).visit(bvh.top(), 0, finite);
  }

 private:
  static constexpr int kVectors = kFanout / kLanes<T>;  // In a row of a node.
  static constexpr IntLike<T> kDone = std::numeric_limits<IntLike<T>>::max();

  POINTOPS_INLINE Traversal(const CpuBvh<T>& bvh, Queries queries, Collector& collector)
      : bvh_(bvh), queries_(queries), collector_(collector) {
    for (int axis = 0; axis < queries.dims(); ++axis) {
      low_[axis] = lane_min(min(queries[axis], splat(kInfinity<T>)));
      high_[axis] = lane_max(max(queries[axis], splat(-kInfinity<T>)));
    }
  }

  // The farthest that any of these lanes still has to look.
  POINTOPS_INLINE T largest_radius(Ints<T> lanes) const {
    return lane_max(lanes ? collector_.radius() : splat(-kInfinity<T>));
  }

  // From a vector of children to a box, whose corners have their axes `stride` apart.
  POINTOPS_INLINE Vec<T> distances_to_box(WideNode<T> node, int first, const T* low, const T* high,
                                          int64_t stride) const {
    Vec<T> sum{};
    for (int axis = 0; axis < queries_.dims(); ++axis) {
      sum = add_axis<kNorm>(sum, gap(load(node.low(axis) + first) - high[axis * stride],
                                     low[axis * stride] - load(node.high(axis) + first)));
    }
    return sum;
  }

  // No point of a child is better than this for any query.
  POINTOPS_INLINE Candidates<T> bound(WideNode<T> node, int child) const {
    Vec<T> sum{};
    for (int axis = 0; axis < queries_.dims(); ++axis) {
      const Vec<T> query = queries_[axis];
      sum =
          add_axis<kNorm>(sum, gap(node.low(axis)[child] - query, query - node.high(axis)[child]));
    }
    return {sum, splat_index(node.lowest_index_bits(), child)};
  }

  // Children are visited by rising priority: their lowest index, or their distance from the query
  // in lane `focus`. The low bits hold the child's number, so the minimum also tells which child it
  // is.
  POINTOPS_INLINE Ints<T> priorities(WideNode<T> node, int first, int focus) const {
    const T* point = queries_.leaf.values + queries_.first + focus;
    const Ints<T> priority = collector_.order() == Order::kByIndex
                                 ? (Ints<T>)load(node.lowest_index_bits() + first) >> 1
                                 : (Ints<T>)distances_to_box(node, first, point, point, kLeafSize);
    return (priority & -kFanout) | (lane_numbers<T>() + first);
  }

  void visit(int level, int number, Ints<T> lanes) {  // NOLINT(misc-no-recursion)
    const WideNode<T> node{bvh_.node(level, number).values, queries_.dims()};
    T radius = largest_radius(lanes);
    // The query with the largest radius has the most to gain.
    const int focus = lowest_bit(movemask(lanes & (collector_.radius() == radius)));
    Vec<T> to_packet[kVectors];
    Ints<T> pending[kVectors];
    for (int v = 0; v < kVectors; ++v) {
      to_packet[v] = distances_to_box(node, v * kLanes<T>, low_, high_, 1);
      pending[v] = priorities(node, v * kLanes<T>, focus);
    }

    for (IntLike<T> taken = -1;;) {
      Ints<T> soonest = splat(kDone);
      for (int v = 0; v < kVectors; ++v) {
        soonest =
            min(soonest, ((to_packet[v] <= radius) & (pending[v] > taken)) ? pending[v] : kDone);
      }
      taken = lane_min(soonest);
      if (taken == kDone) return;
      const auto child = static_cast<int>(taken % kFanout);
      const Ints<T> entering = lanes & collector_.wants(bound(node, child));
      if (movemask(entering) == 0) continue;
      if (level == 0) {
        scan(bvh_.leaf(number * kFanout + child));
      } else {
        visit(level - 1, number * kFanout + child, entering);
      }
      radius = largest_radius(lanes);
    }
  }

  POINTOPS_INLINE void scan(Leaf<T> leaf) {
    Distances<T> distances;
    queries_.measure(leaf.values, 1, kLeafSize, distances);
    collector_.offer(distances, leaf.index_bits());
  }

  const CpuBvh<T>& bvh_;
  Queries queries_;
  Collector& collector_;
  T low_[kMaxBvhDims] = {};  // The packet's AABB.
  T high_[kMaxBvhDims] = {};
};
