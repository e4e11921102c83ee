// Brute force: a packet is offered every target, straight from the cloud as it was given.

template <typename T>
class BruteForce {
 public:
  BruteForce(const Clouds<T>& targets, int cloud)
      : points_(targets.point(cloud, 0)),
        dims_(targets.dims),
        whole_(targets.length(cloud) / kLeafSize * kLeafSize),
        rest_(targets.length(cloud) - whole_),
        buffer_(2 * Leaf<T>::size(dims_), kNaN<T>) {
    std::copy_n(points_ + int64_t{whole_} * dims_, int64_t{rest_} * dims_, last_targets());
    const int64_t values = int64_t{whole_ + rest_} * dims_;
    Ints<T> infinite{};
    for (int64_t i = 0; i < values; i += kLanes<T>) {
      const auto count = static_cast<int>(std::min<int64_t>(values - i, kLanes<T>));
      infinite |= abs(load(points_ + i, count)) == kInfinity<T>;
    }
    has_infinity_ = movemask(infinite) != 0;
  }

  // Lays out up to a packet of queries as a leaf, which is good until the next call.
  POINTOPS_INLINE Leaf<T> transpose(const T* queries, int count) {
    T* rows = buffer_.data();
    Vec<T> zero_or_nan = lane_numbers<T>() < count ? Vec<T>{} : splat(kNaN<T>);
    for (int64_t axis = 0; axis < dims_; ++axis) {
      for (int64_t i = 0; i < count; ++i) rows[axis * kLeafSize + i] = queries[i * dims_ + axis];
    }
    for (int64_t axis = 0; axis < dims_; ++axis) zero_or_nan += load(rows + axis * kLeafSize) * 0;
    store(rows, load(rows) + zero_or_nan);  // NaN on one axis makes every distance NaN.
    return {rows, dims_};
  }

  template <int kDims, Norm kNorm, typename Collector>
  POINTOPS_INLINE void run(Packet<T, kDims, kNorm> queries, Collector& collector) {
    const int64_t dims = queries.dims();
    for (int64_t first = 0; first < whole_ + rest_; first += kLeafSize) {
      const T* targets = first < whole_ ? points_ + first * dims : last_targets();
      Distances<T> distances;
      queries.measure(targets, dims, 1, distances);
      // An infinite distance counts if it overflowed, but not if the target is infinite.
      if (has_infinity_) {
        POINTOPS_UNROLL
        for (int i = 0; i < kLeafSize; ++i) {
          if (!is_finite(targets + i * dims, dims_)) distances[i] = splat(kNaN<T>);
        }
      }
      T index_bits[kLeafSize];
      for (int i = 0; i < kLeafSize; i += kLanes<T>) {
        store(index_bits + i, (Vec<T>)(lane_numbers<T>() + static_cast<IntLike<T>>(first + i)));
      }
      collector.offer(distances, index_bits);
    }
  }

 private:
  // The targets that do not fill sixteen, followed by NaN.
  POINTOPS_INLINE T* last_targets() { return buffer_.data() + Leaf<T>::size(dims_); }

  const T* points_;
  int dims_;
  int whole_;
  int rest_;
  bool has_infinity_;
  std::vector<T> buffer_;
};
