// The arithmetic that the EMD kernels share.

template <typename V>
POINTOPS_INLINE V fourth_power(V value) {
  const V square = value * value;
  return square * square;
}

// The factor w for which moving this mass costs w * squared distance. The gradient is w times the
// difference of the points, times `gradient_factor`.
template <typename V>
POINTOPS_INLINE V gradient_weight(emd::Cost cost, V mass, V squared_distance) {
  if (cost != emd::Cost::kEuclidean) return mass;
  return mass * (squared_distance > 0 ? 1 / sqrt(squared_distance) : V{});
}
