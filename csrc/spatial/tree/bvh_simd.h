// Fits the boxes of a wide node to what lies below it.

// Reduces a row of 16 values with `kCombine`, which must pass over NaN in its first argument.
template <typename V, V (*kCombine)(V, V), typename T>
POINTOPS_INLINE LaneOf<V> reduce_row(const T* row, V result) {
  for (int i = 0; i < kFanout; i += kLanes<T>) result = kCombine((V)load(row + i), result);
  return reduce<V, kCombine>(result);
}

template <typename T>
POINTOPS_INLINE void fit_axis(WideNode<T> node, int child, int axis, const T* lows,
                              const T* highs) {
  node.low(axis)[child] = reduce_row<Vec<T>, min>(lows, splat(kInfinity<T>));
  node.high(axis)[child] = reduce_row<Vec<T>, max>(highs, splat(-kInfinity<T>));
}

template <typename T>
void fit_node(const CpuBvh<T>& bvh, int level, int number) {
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
      const Leaf<T> leaf = bvh.leaf(number * kFanout + child);
      for (int axis = 0; axis < bvh.dims(); ++axis) {
        fit_axis(node, child, axis, leaf.coordinates(axis), leaf.coordinates(axis));
      }
      const bool has_points = node.low(0)[child] < kInfinity<T>;
      if (has_points) lowest_indices[child] = leaf.index(0);
    } else {
      const WideNode<T> below = bvh.node(level - 1, number * kFanout + child);
      for (int axis = 0; axis < bvh.dims(); ++axis) {
        fit_axis(node, child, axis, below.low(axis), below.high(axis));
      }
      lowest_indices[child] =
          reduce_row<Ints<T>, min>(below.lowest_index_bits(), splat<IntLike<T>>(kNotFound));
    }
  }
  std::memcpy(node.lowest_index_bits(), lowest_indices, sizeof(lowest_indices));
}
