// Fits the boxes of a wide node to what lies below it.

// Reduces `rows` rows of 16 values, `stride` apart, with `kCombine`. That must ignore NaN in its
// first argument.
template <typename V, V (*kCombine)(V, V), typename T>
POINTOPS_INLINE LaneOf<V> reduce_rows(const T* row, V result, int rows = 1, int64_t stride = 0) {
  for (; rows > 0; --rows, row += stride) {
    for (int i = 0; i < kFanout; i += kLanes<T>) result = kCombine((V)load(row + i), result);
  }
  return reduce<V, kCombine>(result);
}

template <typename T>
POINTOPS_INLINE void fit_axis(WideNode<T> node, int child, int axis, const T* lows, const T* highs,
                              int rows = 1, int64_t stride = 0) {
  node.low(axis)[child] = reduce_rows<Vec<T>, min>(lows, splat(kInfinity<T>), rows, stride);
  node.high(axis)[child] = reduce_rows<Vec<T>, max>(highs, splat(-kInfinity<T>), rows, stride);
}

template <typename T>
POINTOPS_INLINE void fit_children(const CpuBvh<T>& bvh, int level, int number, int leaves) {
  const WideNode<T> node = bvh.node(level, number);
  const int children = std::min(kFanout, bvh.children(level) - number * kFanout);
  IntLike<T> lowest_indices[kFanout];
  std::fill_n(lowest_indices, kFanout, kNotFound);
  for (int axis = 0; axis < bvh.dims(); ++axis) {
    std::fill_n(node.low(axis), kFanout, kInfinity<T>);
    std::fill_n(node.high(axis), kFanout, -kInfinity<T>);
  }
  for (int child = 0; child < children; ++child) {
    if (level == 0) {
      const int first = (number * kFanout + child) * leaves;
      for (int axis = 0; axis < bvh.dims(); ++axis) {
        const T* row = bvh.leaf(first).coordinates(axis);
        fit_axis(node, child, axis, row, row, leaves, Leaf<T>::size(bvh.dims()));
      }
      const bool has_points = node.low(0)[child] < kInfinity<T>;
      for (int i = first; has_points && i < first + leaves; ++i) {
        lowest_indices[child] = std::min<IntLike<T>>(lowest_indices[child], bvh.leaf(i).index(0));
      }
    } else {
      const WideNode<T> below = bvh.node(level - 1, number * kFanout + child);
      for (int axis = 0; axis < bvh.dims(); ++axis) {
        fit_axis(node, child, axis, below.low(axis), below.high(axis));
      }
      lowest_indices[child] =
          reduce_rows<Ints<T>, min>(below.lowest_index_bits(), splat<IntLike<T>>(kNotFound));
    }
  }
  std::memcpy(node.lowest_index_bits(), lowest_indices, sizeof(lowest_indices));
}

template <typename T>
void fit_node(const CpuBvh<T>& bvh, int level, int number) {
  // The constant spares the searches' trees a loop.
  if (bvh.leaves_per_child() == 1) return fit_children(bvh, level, number, 1);
  fit_children(bvh, level, number, bvh.leaves_per_child());
}
