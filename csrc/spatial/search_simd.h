// Both searches for one vector of queries, a lane for each, against targets taken one by one.

#include "geometry/metric_simd.h"

// `Candidate` in every lane.
template <typename T>
struct Candidates {
  Vec<T> distance;
  Ints<T> index;

  POINTOPS_INLINE static Candidates none() {
    return {splat(kInfinity<T>), splat<IntLike<T>>(kNotFound)};
  }

  POINTOPS_INLINE Ints<T> beats(const Candidates& other) const {
    return (distance < other.distance) | ((distance == other.distance) & (index < other.index));
  }

  POINTOPS_INLINE Candidate<T> operator[](int lane) const {
    return {distance[lane], static_cast<int>(index[lane])};
  }
};

// Searches for queries `begin` to `end`. Coordinates that are not finite must be NaN.
template <Norm kNorm, typename T>
void search_exhaustively(const Direction<T>& direction, int pair, int begin, int end) {
  constexpr int kAtOnce = 4;  // Independent sums, to hide the latency of each.
  const int dims = direction.queries.dims;
  const int target_count = direction.targets.length(pair);
  std::vector<T> queries(static_cast<size_t>(dims) * kLanes<T>);

  for (int first = begin; first < end; first += kLanes<T>) {
    const int lanes = std::min(kLanes<T>, end - first);
    for (int lane = 0; lane < lanes; ++lane) {
      const T* query = direction.queries.point(pair, first + lane);
      for (int64_t axis = 0; axis < dims; ++axis) queries[axis * kLanes<T> + lane] = query[axis];
    }
    // Going backwards, `<=` leaves the lowest index of a tie.
    auto best = Candidates<T>::none();
    for (int last = target_count - 1; last >= 0; last -= kAtOnce) {
      const T* targets[kAtOnce];
      for (int t = 0; t < kAtOnce; ++t) {
        targets[t] = direction.targets.point(pair, std::max(last - t, 0));
      }
      Vec<T> sums[kAtOnce] = {};
      for (int64_t axis = 0; axis < dims; ++axis) {
        const Vec<T> query = load(&queries[axis * kLanes<T>]);
        POINTOPS_UNROLL
        for (int t = 0; t < kAtOnce; ++t)
          sums[t] = add_axis<kNorm>(sums[t], query - targets[t][axis]);
      }
      POINTOPS_UNROLL
      for (int t = 0; t < kAtOnce; ++t) {
        best.index =
            sums[t] <= best.distance ? splat<IntLike<T>>(std::max(last - t, 0)) : best.index;
        best.distance = min(sums[t], best.distance);
      }
    }
    for (int lane = 0; lane < lanes; ++lane)
      direction.store_nearest(pair, first + lane, best[lane]);
  }
}

// Neighbouring queries walk the targets' tree together, near nodes first, and enter a node only if
// it could improve some lane's answer.
template <typename T, int kDims, Norm kNorm>
class Walk {
  using Family = pointops::Family<T, kDims>;

 public:
  Walk(const CpuTrees<T, kDims>& targets, int cloud) : targets_(targets), cloud_(cloud) {}

  // Searches for the queries of a leaf from `first` on.
  Candidates<T> run(const Leaf<T, kDims>& queries, int first) {
    for (int axis = 0; axis < kDims; ++axis) {
      query_[axis] = load(&queries.at[axis][first]);
      low_[axis] = lane_min(min(query_[axis], splat(kInfinity<T>)));
      high_[axis] = lane_max(max(query_[axis], splat(-kInfinity<T>)));
    }
    best_ = Candidates<T>::none();
    const Ints<T> finite = query_[0] < kInfinity<T>;
    if (movemask(finite) != 0) visit(targets_.shape.top, 0, finite);
    return best_;
  }

 private:
  // The farthest that any interested query still has to look.
  POINTOPS_INLINE T radius(Ints<T> wanted) const {
    return lane_max(wanted ? best_.distance : Vec<T>{});
  }

  // From each node of a family to a box.
  POINTOPS_INLINE static void measure(const Family& family, const T* low, const T* high,
                                      T* result) {
    for (int node = 0; node < kFanout; node += kLanes<T>) {
      Vec<T> sum{};
      for (int axis = 0; axis < kDims; ++axis) {
        sum = add_axis<kNorm>(sum, gap(load(&family.low[axis][node]) - high[axis],
                                       low[axis] - load(&family.high[axis][node])));
      }
      store(result + node, sum);
    }
  }

  POINTOPS_INLINE static uint32_t within(const T* gaps, T radius) {
    uint32_t nodes = 0;
    for (int node = 0; node < kFanout; node += kLanes<T>) {
      nodes |= movemask(load(gaps + node) <= radius) << node;
    }
    return nodes;
  }

  POINTOPS_INLINE Ints<T> could_improve(const Family& family, int node) const {
    Candidates<T> bound{Vec<T>{}, splat<IntLike<T>>(family.lowest_index[node])};
    for (int axis = 0; axis < kDims; ++axis) {
      bound.distance = add_axis<kNorm>(bound.distance, gap(family.low[axis][node] - query_[axis],
                                                           query_[axis] - family.high[axis][node]));
    }
    return bound.beats(best_);
  }

  // Takes the children of `parent` by their distance from the query that has the most to gain.
  void visit(int level, int parent, Ints<T> wanted) {  // NOLINT(misc-no-recursion)
    const Family& family = targets_.family(cloud_, level, parent);
    const T farthest = radius(wanted);
    const int worst = lowest_bit(movemask(wanted & (best_.distance == farthest)));
    T focus[kDims];
    for (int axis = 0; axis < kDims; ++axis) focus[axis] = query_[axis][worst];
    T gaps[kFanout];
    T ranks[kFanout];
    measure(family, low_, high_, gaps);
    measure(family, focus, focus, ranks);

    for (uint32_t pending = within(gaps, farthest); pending != 0;) {
      int node = lowest_bit(pending);
      for (uint32_t rest = pending & (pending - 1); rest != 0; rest &= rest - 1) {
        const int other = lowest_bit(rest);
        node = ranks[other] < ranks[node] ? other : node;
      }
      pending &= ~(1U << node);
      const Ints<T> wanting = wanted & could_improve(family, node);
      if (movemask(wanting) == 0) continue;
      if (level == 0) {
        scan(targets_.leaf(cloud_, parent * kFanout + node));
      } else {
        visit(level - 1, parent * kFanout + node, wanting);
      }
      pending &= within(gaps, radius(wanted));
    }
  }

  // Finds the least distance first, and its index only if some lane needs it.
  POINTOPS_INLINE void scan(const Leaf<T, kDims>& leaf) {
    Vec<T> sums[kFanout];
    auto found = Candidates<T>::none();
    POINTOPS_UNROLL
    for (int i = 0; i < kFanout; ++i) {
      sums[i] = Vec<T>{};
      for (int axis = 0; axis < kDims; ++axis) {
        sums[i] = add_axis<kNorm>(sums[i], query_[axis] - leaf.at[axis][i]);
      }
      found.distance = min(sums[i], found.distance);
    }
    if (movemask(found.distance <= best_.distance) == 0) return;
    POINTOPS_UNROLL
    for (int i = 0; i < kFanout; ++i) {
      const Ints<T> index = splat<IntLike<T>>(leaf.index[i]);
      found.index =
          min(found.index, sums[i] == found.distance ? index : splat<IntLike<T>>(kNotFound));
    }
    best_.index = found.beats(best_) ? found.index : best_.index;
    best_.distance = min(found.distance, best_.distance);
  }

  Vec<T> query_[kDims] = {};
  Candidates<T> best_ = {};
  T low_[kDims] = {};
  T high_[kDims] = {};
  const CpuTrees<T, kDims>& targets_;
  int cloud_;
};

// Searches for the queries at positions `begin` to `end` of their tree.
template <Norm kNorm, typename T, int kDims>
void search_tree(const Direction<T>& direction, const CpuTrees<T, kDims>& queries,
                 const CpuTrees<T, kDims>& targets, int pair, int begin, int end) {
  Walk<T, kDims, kNorm> walk(targets, direction.targets.stored_index(pair));
  for (int position = begin; position < end; position += kLanes<T>) {
    const auto& leaf = queries.leaf(direction.queries.stored_index(pair), position / kFanout);
    const int first = position % kFanout;
    const Candidates<T> best = walk.run(leaf, first);
    for (int lane = 0; lane < std::min(kLanes<T>, end - position); ++lane) {
      direction.store_nearest(pair, leaf.index[first + lane], best[lane]);
    }
  }
}
