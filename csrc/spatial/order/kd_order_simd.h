// The steps of kd_order_cpu.cpp: transposing points, selecting a median, and partitioning by it.

// Copies points `begin` to `end` into the rows of their cloud's first segment.
template <typename T>
void transpose(const CloudToSort<T>& cloud, int dims, int64_t begin, int64_t end) {
  T* rows = cloud.leaves;
  const int64_t stride = int64_t{leaf_count(cloud.length)} * kLeafSize;
  const int64_t last = std::min<int64_t>(end, cloud.length);
  with_constant<3, 0>(dims, [&](auto static_dims) {  // With a constant, the loop is vectorised.
    const int64_t step = static_dims > 0 ? static_dims : dims;
    for (int64_t axis = 0; axis < step; ++axis) {
      for (int64_t i = begin; i < last; ++i)
        rows[axis * stride + i] = cloud.points[i * step + axis];
      std::fill(rows + axis * stride + last, rows + axis * stride + end, kNaN<T>);
    }
  });
  for (int64_t i = begin; i < end; i += kLanes<T>) {
    store(rows + dims * stride + i, (Vec<T>)(lane_numbers<T>() + static_cast<IntLike<T>>(i)));
    Vec<T> zero_or_nan{};
    for (int axis = 0; axis < dims; ++axis) zero_or_nan += load(rows + axis * stride + i) * 0;
    const Ints<T> finite = zero_or_nan == 0;
    if (count_bits(movemask(finite)) == kLanes<T>) continue;
    for (int axis = 0; axis < dims; ++axis) {
      T* values = rows + axis * stride + i;
      store(values, finite ? load(values) : splat(kNaN<T>));
    }
  }
}

template <typename T>
POINTOPS_INLINE int widest_axis(const T* rows, int64_t count, int dims) {
  int widest = 0;
  T widest_extent = 0;
  for (int axis = 0; axis < dims; ++axis) {
    Vec<T> low = splat(kInfinity<T>);
    Vec<T> high = -low;
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      const Vec<T> values = load(rows + axis * count + i);
      low = min(values, low);
      high = max(values, high);
    }
    const T extent = lane_max(high) - lane_min(low);
    widest = extent > widest_extent ? axis : widest;
    widest_extent = larger(widest_extent, extent);
  }
  return widest;
}

// Keys to sort by: NaN goes last.
template <typename T>
POINTOPS_INLINE Vec<T> load_keys(const T* from) {
  return min(load(from), splat(kInfinity<T>));
}

constexpr int kPivotSamples = 16;

// The sample at position `rank` in sorted order.
template <typename T>
POINTOPS_INLINE T ranked_sample(const T (&samples)[kPivotSamples], int rank) {
  Vec<T> result = splat(-kInfinity<T>);
  for (int first = 0; first < kPivotSamples; first += kLanes<T>) {
    const Vec<T> values = load(samples + first);
    Ints<T> below[2] = {};
    POINTOPS_UNROLL
    for (int i = 0; i < kPivotSamples; ++i) {
      below[i % 2] = samples[i] < values ? below[i % 2] + 1 : below[i % 2];
    }
    result = below[0] + below[1] <= rank ? max(values, result) : result;
  }
  return lane_max(result);
}

// The keys below `key` go left, and the first `ties` of those equal to it.
template <typename T>
struct Threshold {
  T key;
  int64_t ties;
};

// Quickselect for the threshold that sends `rank` keys left. Each pivot is the matching quantile
// of 16 samples. `lower` and `higher` are scratch, each as long as the keys.
template <typename T>
POINTOPS_INLINE Threshold<T> select(const T* keys, int64_t count, int64_t rank, T* lower,
                                    T* higher) {
  // Steps of the golden ratio spread the samples evenly, even over keys that repeat with a period.
  constexpr uint32_t kGoldenRatio = 0x9E3779B9;
  for (uint32_t fraction = 0;;) {
    T samples[kPivotSamples];
    int sample_rank = static_cast<int>(rank);
    if (count <= kPivotSamples) {
      for (int i = 0; i < kPivotSamples; i += kLanes<T>) {
        const auto wanted = lane_numbers<T>() + i < static_cast<int>(count);
        store(samples + i, wanted ? load_keys(keys + i) : splat(kInfinity<T>));
      }
    } else {
      for (T& sample : samples) {
        fraction += kGoldenRatio;
        sample = smaller(kInfinity<T>, keys[fraction * count >> 32]);
      }
      sample_rank = static_cast<int>(rank * kPivotSamples / count);
    }
    const T pivot = ranked_sample(samples, sample_rank);

    int64_t lower_count = 0;
    int64_t higher_count = 0;
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      const Vec<T> values = load_keys(keys + i);
      const uint32_t used = (1U << std::min<int64_t>(count - i, kLanes<T>)) - 1;
      const uint32_t is_lower = movemask(values < pivot) & used;
      const uint32_t is_higher = movemask(values > pivot) & used;
      store(lower + lower_count, compress(values, is_lower));
      store(higher + higher_count, compress(values, is_higher));
      lower_count += count_bits(is_lower);
      higher_count += count_bits(is_higher);
    }
    const int64_t not_higher = count - higher_count;
    if (lower_count <= rank && rank <= not_higher) return {pivot, rank - lower_count};
    const bool is_low = rank < lower_count;
    keys = is_low ? lower : higher;
    count = is_low ? lower_count : higher_count;
    rank -= is_low ? 0 : not_higher;
  }
}

// Writes the two halves of a segment into its spare memory.
template <typename T>
void split(const Segment<T>& segment) {
  constexpr uint32_t kAllLanes = (1U << kLanes<T>)-1;
  const auto [left, right] = segment.halves();
  const int dims = segment.dims;
  const int64_t count = segment.points();
  const T* rows = segment.rows;
  const T* keys = rows + widest_axis(rows, count, dims) * count;
  auto [threshold, ties] = select(keys, count, left.points(), segment.spare, segment.spare + count);

  for (int64_t i = 0, left_count = 0; i < count; i += kLanes<T>) {
    const Vec<T> key = load_keys(keys + i);
    uint32_t goes_left = movemask(key < threshold);
    uint32_t tied = movemask(key == threshold);
    if (count_bits(tied) > ties) {
      uint32_t late = tied;
      for (int64_t skipped = 0; skipped < ties; ++skipped) late &= late - 1;
      tied ^= late;
    }
    ties -= count_bits(tied);
    goes_left |= tied;

    const int64_t right_count = i - left_count;
    const auto left_room = static_cast<int>(left.points() - left_count);
    const auto right_room = static_cast<int>(right.points() - right_count);
    for (int64_t row = 0; row <= dims; ++row) {
      const Vec<T> values = load(rows + row * count + i);
      store(left.rows + row * left.points() + left_count, compress(values, goes_left), left_room);
      store(right.rows + row * right.points() + right_count,
            compress(values, goes_left ^ kAllLanes), right_room);
    }
    left_count += count_bits(goes_left);
  }
}

template <typename T>
void sort_segment(const Segment<T>& segment) {  // NOLINT(misc-no-recursion)
  if (segment.leaves > 1) {
    split(segment);
    for (const Segment<T>& half : segment.halves()) sort_segment(half);
  } else if (!segment.is_in_place) {
    for (int64_t i = 0; i < Leaf<T>::size(segment.dims); i += kLanes<T>) {
      store(segment.spare + i, load(segment.rows + i));
    }
  }
}
