// The keys of some points of one cloud. The compiler vectorises the divisions.

template <typename T>
void write_keys(const voxelization::Lattice<T> lattice, const T* points, int count, int64_t* keys) {
#pragma omp simd
  for (int i = 0; i < count; ++i) keys[i] = lattice.key_of(0, points + int64_t{3} * i);
}
