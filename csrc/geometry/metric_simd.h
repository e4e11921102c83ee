// metric.h in every lane. A kernel file includes this inside its instruction set's namespace, so it
// has no include guard.

template <Norm kNorm = Norm::kSquared, typename V>
POINTOPS_INLINE V add_axis(V sum, V difference) {
  if constexpr (kNorm == Norm::kManhattan) return sum + abs(difference);
  return fma(difference, difference, sum);
}

// How far apart two intervals are, given each one's start minus the other's end.
template <typename V>
POINTOPS_INLINE V gap(V one_way, V other_way) {
  return max(max(one_way, other_way), V{});
}
