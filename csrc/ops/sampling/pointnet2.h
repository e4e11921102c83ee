// Farthest-point sampling as PointNet++'s extension and its descendants return it: int32 indices,
// with one point repeated once no new position is left.
//
// Its steps before and after `sample_farthest` are kernels of the same op, since a tiny cloud's
// time is that of the host.
#pragma once

#include "ops/sampling/sampling.h"

namespace pointops::sampling {

template <typename T>
struct Pointnet2Sampling {
  Clouds<T> clouds;  // Padded, with no lengths.
  int count;
  bool skips_origin;  // Whether points near the origin count as padding. Point 0 still comes first.
  int* indices;       // (clouds, count)

  POINTOPS_INLINE bool is_eligible(int64_t slot) const {
    constexpr T kNearOrigin = 1e-3;  // Of the squared norm.
    if (!skips_origin) return true;
    T sum = 0;
    for (int axis = 0; axis < clouds.dims; ++axis) {
      sum = add_axis(sum, clouds.points[slot * clouds.dims + axis]);
    }
    return sum > kNearOrigin;
  }

  // Copies a point, as NaN if it may not be picked.
  POINTOPS_INLINE void copy_candidate(int64_t slot, T* candidates) const {
    const bool is_kept = is_eligible(slot) || slot % clouds.capacity == 0;
    for (int64_t i = slot * clouds.dims; i < (slot + 1) * clouds.dims; ++i) {
      candidates[i] = is_kept ? clouds.points[i] : kNaN<T>;
    }
  }

  // `filler` is the cloud's first eligible point, or 0 if it has none.
  POINTOPS_INLINE void store(const Sampling<T>& picks, int cloud, int step, int filler) const {
    const int64_t entry = int64_t{cloud} * count + step;
    indices[entry] = picks.distances[entry] > 0 ? static_cast<int>(picks.indices[entry]) : filler;
  }
};

template <typename T>
void copy_candidates(Cpu cpu, const Pointnet2Sampling<T>& sampling, T* candidates);
template <typename T>
void copy_candidates(const Cuda& cuda, const Pointnet2Sampling<T>& sampling, T* candidates);

template <typename T>
void store_indices(Cpu cpu, const Pointnet2Sampling<T>& sampling, const Sampling<T>& picks);
template <typename T>
void store_indices(const Cuda& cuda, const Pointnet2Sampling<T>& sampling,
                   const Sampling<T>& picks);

template <typename Backend, typename T>
void sample_as_pointnet2(const Backend& backend, const Pointnet2Sampling<T>& sampling) {
  Scratch& scratch = backend.scratch;
  Clouds<T> clouds = sampling.clouds;
  if (sampling.skips_origin) {
    T* candidates = scratch.take<T>(clouds.slots() * clouds.dims);
    copy_candidates(backend, sampling, candidates);
    clouds.points = candidates;
  }
  const int64_t entries = int64_t{clouds.count} * sampling.count;
  const Sampling<T> picks{clouds,
                          nullptr,
                          sampling.count,
                          nullptr,
                          scratch.take<int64_t>(entries),
                          scratch.take<T>(entries)};
  sample_farthest(backend, picks);
  store_indices(backend, sampling, picks);
}

}  // namespace pointops::sampling
