// Farthest-point sampling: what is asked, and the order of picks that both devices follow.
//
// A point's distance is its least squared distance to the picks so far, and infinity before the
// first. Each step picks the point of the largest distance, and of those the lowest index. No point
// is picked twice, and none that is not finite.
#pragma once

#include "core/backend.h"
#include "spatial/clouds.h"

namespace pointops {

// One cloud's part of the results.
template <typename T>
struct Sample {
  int64_t* indices;
  T* distances;
  int first_index;

  // Writes pick number `step`. `index` is counted within the cloud, or -1 once that has run out.
  POINTOPS_INLINE void store(int step, int index, T distance) const {
    indices[step] = index < 0 ? -1 : first_index + index;
    if (distances != nullptr) distances[step] = index < 0 ? 0 : distance;
  }
};

template <typename T>
struct Sampling {
  Clouds<T> clouds;  // No selection.

  // Each cloud's first pick, counted within it, or null. A cloud that is empty ignores its entry.
  // Without one, or on a point that is not finite, the first pick is the first finite point.
  const int64_t* starts;

  int max_count;                  // The most picks that any cloud is asked for. 1 or more.
  const int64_t* result_offsets;  // (clouds + 1,), or null when each is asked for `max_count`.

  int64_t* indices;
  T* distances;  // Null when not wanted.

  POINTOPS_INLINE int count(int cloud) const {
    if (result_offsets == nullptr) return max_count;
    return static_cast<int>(result_offsets[cloud + 1] - result_offsets[cloud]);
  }

  // The pick that `starts` asks for, or -1.
  POINTOPS_INLINE int start(int cloud) const {
    const int length = clouds.length(cloud);
    if (starts == nullptr || length == 0) return -1;
    const int64_t index = starts[cloud];
    POINTOPS_DEVICE_ASSERT(0 <= index && index < length,
                           "pointops: start must be a point of its cloud");
    return is_finite(clouds.point(cloud, index), clouds.dims) ? static_cast<int>(index) : -1;
  }

  POINTOPS_INLINE Sample<T> sample(int cloud) const {
    const int64_t first =
        result_offsets == nullptr ? int64_t{cloud} * max_count : result_offsets[cloud];
    return {indices + first, distances == nullptr ? nullptr : distances + first,
            clouds.first_index(cloud)};
  }

  POINTOPS_INLINE void store(int cloud, int step, int index, T distance) const {
    sample(cloud).store(step, index, distance);
  }
};

// Writes every entry of the results.
template <typename T>
void sample_farthest(Cpu cpu, const Sampling<T>& sampling);
template <typename T>
void sample_farthest(const Cuda& cuda, const Sampling<T>& sampling);

}  // namespace pointops
