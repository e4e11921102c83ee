// Collectors keep the best candidates of each query of a packet.
//
// BVH traversal and brute force both drive them, in this way:
//   start(queries)             Begins a packet.
//   order()                    Whether the nearest candidates are best, or those of lowest index.
//   radius()                   For each lane, the largest distance that can still matter.
//   wants(bound)               The lanes that a candidate no better than `bound` could still serve.
//   offer(distances, indices)  Sixteen targets by rising index. NaN stands for no target.
//   finish(queries)            Writes the packet's results.
// The results do not depend on the order of the offers.

// Entry `i` of a row of index bits, in every lane.
template <typename T>
POINTOPS_INLINE Ints<T> splat_index(const T* index_bits, int i) {
  IntLike<T> index = 0;
  std::memcpy(&index, index_bits + i, sizeof(index));
  return splat(index);
}

// `Candidate` in every lane.
template <typename T>
struct Candidates {
  Vec<T> distance;
  Ints<T> index;

  POINTOPS_INLINE static Candidates none(T distance = kInfinity<T>) {
    return {splat(distance), splat<IntLike<T>>(kNotFound)};
  }

  POINTOPS_INLINE static Candidates choose(Ints<T> mask, Candidates one, Candidates other) {
    return {mask ? one.distance : other.distance, mask ? one.index : other.index};
  }

  template <Order kOrder = Order::kByDistance>
  POINTOPS_INLINE Ints<T> beats(const Candidates& other) const {
    if constexpr (kOrder == Order::kByIndex) return index < other.index;
    return (distance < other.distance) | ((distance == other.distance) & (index < other.index));
  }

  POINTOPS_INLINE Candidate<T> operator[](int lane) const {
    return {distance[lane], static_cast<int>(index[lane])};
  }
};

// Whose results a packet's lanes hold.
template <typename T>
struct PacketQueries {
  Ints<T> indices;  // Within their cloud.
  Ints<T> finite;
  int count;  // The lanes in use.
};

template <typename T>
class NearestCollector {
 public:
  NearestCollector(const Direction<T>& direction, int pair) : direction_(direction), pair_(pair) {}

  POINTOPS_INLINE void start(const PacketQueries<T>& /*queries*/) { best_ = Candidates<T>::none(); }
  POINTOPS_INLINE Order order() const { return Order::kByDistance; }
  POINTOPS_INLINE Vec<T> radius() const { return best_.distance; }
  POINTOPS_INLINE Ints<T> wants(Candidates<T> bound) const { return bound.beats(best_); }

  // Finds the least distance first, and its index only if some lane needs it.
  POINTOPS_INLINE void offer(const Distances<T>& distances, const T* index_bits) {
    auto found = Candidates<T>::none();
    Vec<T> other_half = found.distance;
    POINTOPS_UNROLL
    for (int i = 0; i < kLeafSize; i += 2) {
      found.distance = min(distances[i], found.distance);
      other_half = min(distances[i + 1], other_half);
    }
    found.distance = min(found.distance, other_half);
    if (movemask(found.distance <= best_.distance) == 0) return;
    POINTOPS_UNROLL
    for (int i = kLeafSize - 1; i >= 0; --i) {
      found.index = distances[i] == found.distance ? splat_index(index_bits, i) : found.index;
    }
    best_.index = found.beats(best_) ? found.index : best_.index;
    best_.distance = min(found.distance, best_.distance);
  }

  // A query without a neighbour gets NaN: it is not finite, or no target is.
  void finish(const PacketQueries<T>& queries) const {
    const Neighbors<T> results = direction_.results;
    const int64_t first_slot = direction_.queries.slot(pair_, 0);
    const int first_index = direction_.targets.first_index(pair_);
    for (int lane = 0, count = queries.count; lane < count; ++lane) {
      results.store(first_slot + queries.indices[lane], best_[lane], first_index, true);
    }
  }

 private:
  Candidates<T> best_ = {};
  const Direction<T>& direction_;
  int pair_;
};

// The test against each lane's k-th candidate, and the rows of the results. How the candidates are
// kept is left to the classes of top_k_simd.h. They are reached by virtual calls, which cost little
// beside an offer, so that each search is compiled once for all of them.
template <typename T>
class TopKCollector {
 public:
  virtual ~TopKCollector() = default;

  virtual void start(const PacketQueries<T>& queries) = 0;
  virtual void offer(const Distances<T>& distances, const T* index_bits) = 0;
  virtual void finish(const PacketQueries<T>& queries) = 0;

  POINTOPS_INLINE Order order() const { return order_; }
  POINTOPS_INLINE Vec<T> radius() const { return limit_.distance; }

  POINTOPS_INLINE Ints<T> wants(Candidates<T> bound) const {
    if (order_ == Order::kByDistance) return bound.beats(limit_);
    return (bound.distance <= limit_.distance) & (bound.index < limit_.index);
  }

 protected:
  TopKCollector(const TopKSearch<T>& search, int pair)
      : k_(std::min(search.k, search.direction.targets.length(pair))),
        max_distance_(search.max_distance >= 0 ? std::abs(search.max_distance) : -1),
        order_(search.order),
        search_(search),
        pair_(pair) {}

  // Marks an unused entry. Every target within `max_distance_` beats it.
  POINTOPS_INLINE Candidates<T> no_candidates() const { return Candidates<T>::none(max_distance_); }

  // A packet's rows are scattered over the results, so they are prefetched while it is searched.
  // This must be inlined: GCC drops calls of a function that only prefetches.
  POINTOPS_INLINE void prefetch_rows(const PacketQueries<T>& queries) const {
    constexpr int kPerCacheLine = 8;
    const Neighbors<T> results = search_.direction.results;
    for (int lane = 0; lane < queries.count; ++lane) {
      const int64_t first = slot(queries, lane) * search_.k;
      for (int64_t entry = first; entry < first + k_; entry += kPerCacheLine) {
        __builtin_prefetch(results.distances + entry, 1, 2);
        if (results.indices != nullptr) __builtin_prefetch(results.indices + entry, 1, 2);
        if (results.saved_indices != nullptr)
          __builtin_prefetch(results.saved_indices + entry, 1, 2);
      }
    }
  }

  // Bit i of a lane is set if it may want target i.
  template <Order kOrder>
  POINTOPS_INLINE Ints<T> wanted_targets(const Distances<T>& distances, const T* index_bits) const {
    Ints<T> targets{};
    POINTOPS_UNROLL
    for (int i = 0; i < kLeafSize; ++i) {
      Ints<T> wanted = distances[i] <= limit_.distance;
      if constexpr (kOrder == Order::kByIndex) wanted &= splat_index(index_bits, i) < limit_.index;
      targets = wanted ? targets | (1 << i) : targets;
    }
    return targets;
  }

  // `found[rank]` is the lane's candidate, for ranks below `count`.
  template <typename Found>
  POINTOPS_INLINE void store_row(const PacketQueries<T>& queries, int lane, int count,
                                 const Found& found) const {
    const Neighbors<T> results = search_.direction.results;
    const int64_t row = slot(queries, lane);
    const int first_index = search_.direction.targets.first_index(pair_);
    const bool is_nan = queries.finite[lane] == 0;
    const int k = search_.k;
    for (int rank = 0; rank < count; ++rank) {
      const Candidate<T> neighbor = found[rank];
      results.write(row * k + rank, neighbor.distance, first_index + neighbor.index);
    }
    for (int rank = count; rank < k; ++rank) {
      results.store(row * k + rank, Candidate<T>::none(), first_index, is_nan);
    }
    if (search_.counts != nullptr) search_.counts[row] = count;
  }

  // What a target has to beat: `no_candidates()`, then the k-th candidate. By index, only the
  // index follows that, and the distance stays the largest that was asked for.
  Candidates<T> limit_ = {};
  int k_;  // No more than there are targets.

 private:
  POINTOPS_INLINE int64_t slot(const PacketQueries<T>& queries, int lane) const {
    return search_.direction.queries.slot(pair_, static_cast<int>(queries.indices[lane]));
  }

  T max_distance_;
  Order order_;
  const TopKSearch<T>& search_;
  int pair_;
};
