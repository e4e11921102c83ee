// Brute force: a packet is offered every target, straight from the cloud as it was given.

template <typename T>
class BruteForce {
 public:
  BruteForce(const Clouds<T>& targets, int cloud)
      : points_(targets.point(cloud, 0)),
        dims_(targets.dims),
        length_(targets.length(cloud)),
        whole_(length_ / kLeafSize * kLeafSize),
        buffer_(3 * Leaf<T>::size(dims_), kNaN<T>) {
    std::copy(points_ + whole_ * dims_, points_ + length_ * dims_, last_targets());
    without_infinities(last_targets(), last_targets());
  }

  // Lays out `count` queries from `first` on as a leaf, which is good until the next call.
  Leaf<T> transpose(const T* queries, int first, int count) {
    T* rows = buffer_.data();
    const int64_t dims = dims_;
    for (int64_t axis = 0; axis < dims; ++axis) {
      for (int64_t i = 0; i < count; ++i) {
        rows[axis * kLeafSize + i] = queries[(first + i) * dims + axis];
      }
    }
    Vec<T> zero_or_nan = lane_numbers<T>() < count ? Vec<T>{} : splat(kNaN<T>);
    for (int64_t axis = 0; axis < dims; ++axis) zero_or_nan += load(rows + axis * kLeafSize) * 0;
    store(rows, load(rows) + zero_or_nan);  // NaN on one axis makes every distance NaN.
    store(rows + dims * kLeafSize, (Vec<T>)(lane_numbers<T>() + first));
    return {rows, static_cast<int>(dims)};
  }

  template <int kDims, Norm kNorm, typename Collector>
  POINTOPS_INLINE void run(Packet<T, kDims, kNorm> queries, Collector& collector) {
    const int64_t dims = queries.dims();
    const Ints<T> finite = queries.finite();
    bool is_unbounded = true;
    for (int64_t first = 0; first < length_; first += kLeafSize) {
      const T* targets = first < whole_ ? points_ + first * dims : last_targets();
      // An infinite distance counts if it overflowed, but not if the target is infinite. Once all
      // the radii are finite, neither kind is wanted.
      is_unbounded = is_unbounded && movemask(finite & (collector.radius() == kInfinity<T>)) != 0;
      if (is_unbounded && first < whole_) targets = without_infinities(targets, spare_targets());
      Distances<T> distances;
      queries.measure(targets, dims, 1, distances);
      T index_bits[kLeafSize];
      for (int i = 0; i < kLeafSize; i += kLanes<T>) {
        store(index_bits + i, (Vec<T>)(lane_numbers<T>() + static_cast<IntLike<T>>(first + i)));
      }
      collector.offer(distances, index_bits);
    }
  }

 private:
  // A copy of the last, incomplete group of sixteen targets, padded with NaN.
  POINTOPS_INLINE T* last_targets() { return buffer_.data() + Leaf<T>::size(dims_); }
  POINTOPS_INLINE T* spare_targets() { return last_targets() + Leaf<T>::size(dims_); }

  // Copies sixteen targets, with NaN in place of infinity.
  POINTOPS_INLINE const T* without_infinities(const T* from, T* to) const {
    for (int64_t i = 0, end = int64_t{dims_} * kLeafSize; i < end; i += kLanes<T>) {
      const Vec<T> values = load(from + i);
      store(to + i, values + values * 0);
    }
    return to;
  }

  const T* points_;
  int dims_;
  int64_t length_;
  int64_t whole_;
  std::vector<T> buffer_;
};
