// Two ways to keep the k best candidates of each lane: sorted lists, and buffers for a large k.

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

// A double with a distance's bits in its high half and an index in its low half sorts by distance,
// then by index. So a compare-exchange is one minimum and one maximum.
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

// A sorted list in each lane. Each lane picks out four of the targets that it wants; these are
// sorted and merged into the lists by Batcher's odd-even networks, without a branch.
template <typename T, Order kOrder>
class ListCollector final : public TopKCollector<T> {
 public:
  ListCollector(const TopKSearch<T>& search, int pair)
      : TopKCollector<T>(search, pair),
        blocks_(ceil_div(this->k_, kBlock)),
        list_(scratch_.take<Keys>(int64_t{blocks_} * kBlock)),
        results_(scratch_.take<Candidates<T>>(this->k_)) {}

  void start(const PacketQueries<T>& queries) override {
    this->prefetch_rows(queries);
    this->limit_ = this->no_candidates();
    used_blocks_ = 0;
  }

  void offer(const Distances<T>& distances, const T* index_bits) override {
    Ints<T> pending = this->template wanted_targets<kOrder>(distances, index_bits);
    while (movemask(pending != 0) != 0) {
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
      const Candidates<T> kth = list_[this->k_ - 1].unpack();
      this->limit_.index = kth.index;
      if constexpr (kOrder == Order::kByDistance) this->limit_.distance = kth.distance;
      if (movemask(pending != 0) == 0) return;
      pending &= this->template wanted_targets<kOrder>(distances, index_bits);
    }
  }

  void finish(const PacketQueries<T>& queries) override {
    Ints<T> counts{};
    for (int rank = 0; rank < std::min(used_blocks_ * kBlock, this->k_); ++rank) {
      results_[rank] = list_[rank].unpack();
      counts -= results_[rank].index != kNotFound;
    }
    for (int lane = 0; lane < queries.count; ++lane) {
      this->store_row(queries, lane, static_cast<int>(counts[lane]), Column{results_, lane});
    }
  }

 private:
  using Keys = SortKeys<T, kOrder>;
  static constexpr int kBlock = 4;

  struct Column {
    const Candidates<T>* rows;
    int lane;

    POINTOPS_INLINE Candidate<T> operator[](int rank) const { return rows[rank][lane]; }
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

  Scratch scratch_;
  int blocks_;
  int used_blocks_ = 0;
  Keys* list_;
  Candidates<T>* results_;
};

// For a k so large that merging through a list would be quadratic. Each lane appends to a buffer,
// which a selection cuts back to the k best whenever it has grown by half.
template <typename T, Order kOrder>
class BufferCollector final : public TopKCollector<T> {
 public:
  BufferCollector(const TopKSearch<T>& search, int pair) : TopKCollector<T>(search, pair) {}

  void start(const PacketQueries<T>& /*queries*/) override {
    this->limit_ = this->no_candidates();
    for (auto& buffer : buffers_) buffer.clear();
  }

  void offer(const Distances<T>& distances, const T* index_bits) override {
    const Ints<T> pending = this->template wanted_targets<kOrder>(distances, index_bits);
    const size_t k = this->k_;
    for (uint32_t lanes = movemask(pending != 0); lanes != 0; lanes &= lanes - 1) {
      const int lane = lowest_bit(lanes);
      auto& buffer = buffers_[lane];
      for (auto left = static_cast<uint32_t>(pending[lane]); left != 0; left &= left - 1) {
        const int i = lowest_bit(left);
        buffer.push_back({distances[i][lane], static_cast<int>(splat_index(index_bits, i)[0])});
      }
      if (buffer.size() < k + k / 2) continue;
      keep_best<kOrder>(buffer, k);
      this->limit_.index[lane] = buffer.back().index;
      if constexpr (kOrder == Order::kByDistance)
        this->limit_.distance[lane] = buffer.back().distance;
    }
  }

  void finish(const PacketQueries<T>& queries) override {
    for (int lane = 0; lane < queries.count; ++lane) {
      auto& buffer = buffers_[lane];
      sort_best<kOrder>(buffer, this->k_);
      this->store_row(queries, lane, static_cast<int>(buffer.size()), buffer);
    }
  }

 private:
  std::vector<Candidate<T>> buffers_[kLanes<T>];
};
