// Collectors keep the best candidates of each query of a packet.
//
// BVH traversal and brute force both drive them, in this way:
//   reset()                    Starts a packet.
//   prefetch(query)            Announces one of its queries.
//   radius()                   For each lane, the largest distance that can still matter.
//   wants(bound)               The lanes that a candidate no better than `bound` could still serve.
//   offer(distances, indices)  Sixteen targets by rising index. NaN stands for no target.
//   finish()                   Ends the offers.
//   store(lane, query, finite) Writes a lane's results.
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

template <typename T>
class NearestCollector {
 public:
  static constexpr Order kOrder = Order::kByDistance;

  NearestCollector(const Direction<T>& direction, int pair) : direction_(direction), pair_(pair) {}

  POINTOPS_INLINE void reset() { best_ = Candidates<T>::none(); }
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

  POINTOPS_INLINE void prefetch(int /*query*/) const {}
  POINTOPS_INLINE void finish() {}

  POINTOPS_INLINE void store(int lane, int query, bool /*finite*/) const {
    direction_.store_nearest(pair_, query, best_[lane]);
  }

 private:
  Candidates<T> best_ = {};
  Direction<T> direction_;
  int pair_;
};

// Candidates in the form that a sorting network handles fastest.
template <typename T, Order kOrder>
struct SortKeys {
  Candidates<T> candidates;

  POINTOPS_INLINE static SortKeys pack(Candidates<T> candidates) { return {candidates}; }
  POINTOPS_INLINE Candidates<T> unpack() const { return candidates; }

  POINTOPS_INLINE static void compare_exchange(SortKeys& first, SortKeys& second) {
    const Candidates<T> one = first.candidates;
    const Candidates<T> other = second.candidates;
    const Ints<T> swap = other.template beats<kOrder>(one);
    first = {Candidates<T>::choose(swap, other, one)};
    second = {Candidates<T>::choose(swap, one, other)};
  }
};

// A float's bits above an index's make a double that sorts by (distance, index), so a minimum and
// a maximum do all the work.
template <>
struct SortKeys<float, Order::kByDistance> {
  static constexpr int kBias = 1 << 20;  // Keeps the double normal: denormals may be flushed.

  Vec<double> halves[2];

  POINTOPS_INLINE static SortKeys pack(Candidates<float> candidates) {
    const Vec<int> high = (Vec<int>)candidates.distance + kBias;
    return {{(Vec<double>)shuffle<0, 4, 1, 5>(candidates.index, high),
             (Vec<double>)shuffle<2, 6, 3, 7>(candidates.index, high)}};
  }

  POINTOPS_INLINE Candidates<float> unpack() const {
    const auto one = (Vec<float>)halves[0];
    const auto other = (Vec<float>)halves[1];
    return {(Vec<float>)((Vec<int>)shuffle<1, 3, 5, 7>(one, other) - kBias),
            (Vec<int>)shuffle<0, 2, 4, 6>(one, other)};
  }

  POINTOPS_INLINE static void compare_exchange(SortKeys& first, SortKeys& second) {
    for (int half = 0; half < 2; ++half) {
      const Vec<double> one = first.halves[half];
      const Vec<double> other = second.halves[half];
      first.halves[half] = min(one, other);
      second.halves[half] = max(other, one);
    }
  }
};

// What the two top-k collectors share: the test against each lane's k-th candidate, and the rows of
// the results.
template <typename T, Order kSortOrder>
class TopKCollector {
 public:
  static constexpr Order kOrder = kSortOrder;

  POINTOPS_INLINE Vec<T> radius() const {
    return kOrder == Order::kByIndex ? splat(max_distance_) : kth_.distance;
  }

  POINTOPS_INLINE Ints<T> wants(Candidates<T> bound) const {
    const Ints<T> beats = bound.template beats<kOrder>(kth_);
    return kOrder == Order::kByIndex ? beats & (bound.distance <= max_distance_) : beats;
  }

  // The rows of a packet lie all over the results. This has them fetched during its search.
  POINTOPS_INLINE void prefetch(int query) const {
    constexpr int kPerCacheLine = 8;
    const Neighbors<T>& results = search_.direction.results;
    const int64_t first = search_.direction.queries.slot(pair_, query) * search_.k;
    for (int64_t entry = first; entry < first + k_; entry += kPerCacheLine) {
      __builtin_prefetch(results.distances + entry, 1, 2);
      if (results.indices != nullptr) __builtin_prefetch(results.indices + entry, 1, 2);
      if (results.saved_indices != nullptr) __builtin_prefetch(results.saved_indices + entry, 1, 2);
    }
  }

 protected:
  TopKCollector(const TopKSearch<T>& search, int pair)
      : max_distance_(search.max_distance >= 0 ? std::abs(search.max_distance) : -1),
        k_(std::clamp(search.direction.targets.length(pair), 1, search.k)),
        search_(search),
        pair_(pair) {}

  // Every target within reach beats this.
  POINTOPS_INLINE Candidates<T> no_candidates() const { return Candidates<T>::none(max_distance_); }

  // Bit i of a lane is set if it may want target i.
  POINTOPS_INLINE Ints<T> wanted_targets(const Distances<T>& distances, const T* index_bits) const {
    Ints<T> targets{};
    const Vec<T> limit = radius();
    POINTOPS_UNROLL
    for (int i = 0; i < kLeafSize; ++i) {
      Ints<T> wanted = distances[i] <= limit;
      if constexpr (kOrder == Order::kByIndex) wanted &= splat_index(index_bits, i) < kth_.index;
      targets = wanted ? targets | (1 << i) : targets;
    }
    return targets;
  }

  // `found(rank)` is a lane's candidate, for ranks below `count`.
  template <typename Found>
  POINTOPS_INLINE void store_row(int query, bool finite, int count, Found found) const {
    const Direction<T>& direction = search_.direction;
    const Neighbors<T> results = direction.results;
    const int64_t slot = direction.queries.slot(pair_, query);
    const int first_index = direction.targets.first_index(pair_);
    const bool is_nan = !finite && direction.is_searched(pair_, query);
    const int k = search_.k;
    for (int rank = 0; rank < count; ++rank) {
      const Candidate<T> neighbor = found(rank);
      results.write(slot * k + rank, neighbor.distance, first_index + neighbor.index);
    }
    for (int rank = count; rank < k; ++rank) {
      results.store(slot * k + rank, Candidate<T>::none(), first_index, is_nan);
    }
    if (search_.counts != nullptr) search_.counts[slot] = count;
  }

  Candidates<T> kth_ = {};
  T max_distance_;
  int k_;  // No more than there are targets.

 private:
  const TopKSearch<T>& search_;
  int pair_;
};

// A sorted list in each lane. Each lane picks out four of the targets that it wants; these are
// sorted and merged into the lists by Batcher's odd-even networks, without a branch.
template <typename T, Order kOrder>
class ListCollector : public TopKCollector<T, kOrder> {
 public:
  ListCollector(const TopKSearch<T>& search, int pair)
      : TopKCollector<T, kOrder>(search, pair),
        blocks_(ceil_div(this->k_, kBlock)),
        list_(scratch_.take<Keys>(int64_t{blocks_} * kBlock)),
        results_(scratch_.take<Candidates<T>>(this->k_)) {}

  POINTOPS_INLINE void reset() {
    this->kth_ = this->no_candidates();
    used_blocks_ = 0;
    counts_ = Ints<T>{};
  }

  POINTOPS_INLINE void offer(const Distances<T>& distances, const T* index_bits) {
    const Ints<T> pending = this->wanted_targets(distances, index_bits);
    if (movemask(pending != 0) != 0) insert(distances, index_bits, pending);
  }

  POINTOPS_INLINE void finish() {
    for (int rank = 0; rank < std::min(used_blocks_ * kBlock, this->k_); ++rank) {
      results_[rank] = list_[rank].unpack();
      counts_ -= results_[rank].index != kNotFound;
    }
  }

  POINTOPS_INLINE void store(int lane, int query, bool finite) const {
    this->store_row(query, finite, static_cast<int>(counts_[lane]), Column{results_, lane});
  }

 private:
  using Keys = SortKeys<T, kOrder>;
  static constexpr int kBlock = 4;

  struct Column {
    const Candidates<T>* rows;
    int lane;

    POINTOPS_INLINE Candidate<T> operator()(int rank) const { return rows[rank][lane]; }
  };

  // The target whose bit is set in each lane, out of `kCount` from `first` on: a tree of blends.
  template <int kCount>
  POINTOPS_INLINE static Candidates<T> pick(const Distances<T>& distances, const T* index_bits,
                                            Ints<T> bit, int first) {
    if constexpr (kCount == 1) {
      return {distances[first], splat_index(index_bits, first)};
    } else {
      constexpr int kHalf = kCount / 2;
      constexpr int kLowerHalves = 0xFFFF / ((1 << kHalf) + 1);  // 0x00FF, 0x0F0F, 0x3333, 0x5555.
      return Candidates<T>::choose((bit & kLowerHalves) != 0,
                                   pick<kHalf>(distances, index_bits, bit, first),
                                   pick<kHalf>(distances, index_bits, bit, first + kHalf));
    }
  }

  // Sorts `first` and `second`, then `third` and `fourth`, and so on.
  template <typename... Rest>
  POINTOPS_INLINE static void sort_pairs(Keys& first, Keys& second, Rest&... rest) {
    Keys::compare_exchange(first, second);
    if constexpr (sizeof...(Rest) > 0) sort_pairs(rest...);
  }

  void insert(const Distances<T>& distances, const T* index_bits, Ints<T> pending) {
    do {
      Keys fresh[kBlock];
      POINTOPS_UNROLL
      for (Keys& keys : fresh) {
        const Ints<T> bit = pending & -pending;
        pending ^= bit;
        keys = Keys::pack(Candidates<T>::choose(
            bit != 0, pick<kLeafSize>(distances, index_bits, bit, 0), this->no_candidates()));
      }
      merge(fresh[0], fresh[1], fresh[2], fresh[3]);
      if (used_blocks_ < blocks_) continue;
      this->kth_ = list_[this->k_ - 1].unpack();
      if (movemask(pending != 0) == 0) return;
      pending &= this->wanted_targets(distances, index_bits);
    } while (movemask(pending != 0) != 0);
  }

  // Each block of the list keeps the four best of its own and these, and passes on the rest.
  POINTOPS_INLINE void merge(Keys a, Keys b, Keys c, Keys d) {
    sort_pairs(a, b, c, d, a, c, b, d, b, c);
    Keys* block = list_;
    for (const Keys* end = block + used_blocks_ * int64_t{kBlock}; block != end; block += kBlock) {
      Keys p = block[0];
      Keys q = block[1];
      Keys r = block[2];
      Keys s = block[3];
      sort_pairs(p, a, q, b, r, c, s, d, r, a, s, b, q, r, s, a, b, c);
      store_block(block, p, q, r, s);
    }
    if (used_blocks_ == blocks_) return;
    store_block(block, a, b, c, d);
    ++used_blocks_;
  }

  POINTOPS_INLINE static void store_block(Keys* block, Keys a, Keys b, Keys c, Keys d) {
    block[0] = a;
    block[1] = b;
    block[2] = c;
    block[3] = d;
  }

  Ints<T> counts_ = {};
  Scratch scratch_;
  int blocks_;
  int used_blocks_ = 0;
  Keys* list_;
  Candidates<T>* results_;
};

// A binary heap for each lane, for a k so large that merging through a list would be quadratic.
template <typename T, Order kOrder>
class HeapCollector : public TopKCollector<T, kOrder> {
 public:
  HeapCollector(const TopKSearch<T>& search, int pair) : TopKCollector<T, kOrder>(search, pair) {}

  void reset() {
    this->kth_ = this->no_candidates();
    for (auto& heap : heaps_) heap.clear();
  }

  void offer(const Distances<T>& distances, const T* index_bits) {
    const Ints<T> pending = this->wanted_targets(distances, index_bits);
    for (uint32_t lanes = movemask(pending != 0); lanes != 0; lanes &= lanes - 1) {
      const int lane = lowest_bit(lanes);
      for (auto targets = static_cast<uint32_t>(pending[lane]); targets != 0; targets &= targets - 1) {
        const int i = lowest_bit(targets);
        push(lane, Candidates<T>{distances[i], splat_index(index_bits, i)}[lane]);
      }
    }
  }

  void finish() {
    for (auto& heap : heaps_) std::sort(heap.begin(), heap.end(), Precedes<kOrder>{});
  }

  void store(int lane, int query, bool finite) const {
    const auto& heap = heaps_[lane];
    this->store_row(query, finite, static_cast<int>(heap.size()), [&](int rank) { return heap[rank]; });
  }

 private:
  void push(int lane, Candidate<T> candidate) {
    const auto k = static_cast<size_t>(this->k_);
    auto& heap = heaps_[lane];
    heap.push_back(candidate);
    std::push_heap(heap.begin(), heap.end(), Precedes<kOrder>{});
    if (heap.size() > k) {
      std::pop_heap(heap.begin(), heap.end(), Precedes<kOrder>{});
      heap.pop_back();
    }
    if (heap.size() < k) return;
    this->kth_.distance[lane] = heap.front().distance;
    this->kth_.index[lane] = heap.front().index;
  }

  std::vector<Candidate<T>> heaps_[kLanes<T>];
};
