// A plain loop, which the compiler vectorises for each instruction set.

template <typename T, int kDims>
void curve_keys(const Curve<T, kDims> curve, const T* points, int count, uint32_t* keys) {
#pragma omp simd
  for (int i = 0; i < count; ++i) keys[i] = curve.key(points + int64_t{i} * kDims);
}
