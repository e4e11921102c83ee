// The arithmetic that the EMD kernels share.

template <typename V>
POINTOPS_INLINE V fourth_power(V value) {
  const V square = value * value;
  return square * square;
}

// What a weight becomes so that, times the squared distance, it gives the cost and, times the
// difference of the points, the gradient.
template <typename V>
POINTOPS_INLINE V pull_of(emd::Cost cost, V weight, V squared_distance) {
  if (cost != emd::Cost::kEuclidean) return weight;
  return weight * (squared_distance > 0 ? 1 / sqrt(squared_distance) : V{});
}
