// Which points lie in which regions of interest (ROIs), and pooling features over them.
//
// A region is a rotated box or a row of a mask. Kernels split each scene into chunks of 32
// consecutive points, and see either kind of region as one bitmask per chunk, in which bit i says
// that the chunk's point i is inside. A mask's bytes are packed into those bits. A box is first
// culled against the axis-aligned bounding boxes (AABBs) of groups of 32 points, so most points
// are never tested.
#pragma once

#include "core/backend.h"
#include "core/features.h"
#include "core/portable.h"
#include "geometry/rotated_box.h"

namespace pointops::roi {

constexpr int kChunkSize = 32;

// R regions, each in one of B scenes of N points.
struct Layout {
  int scenes;
  int points;
  int regions;
  Indices batch_indices;  // (R,). Null if the regions are split evenly among the scenes, in order.

  POINTOPS_INLINE int chunks() const { return ceil_div(points, kChunkSize); }

  POINTOPS_INLINE int scene_of(int region) const {
    const int64_t scene = batch_indices[region];
    POINTOPS_DEVICE_ASSERT(0 <= scene && scene < scenes,
                           "pointops: a batch index must lie between 0 and the batch size");
    return static_cast<int>(scene);
  }
};

template <typename T>
struct Boxes {
  Layout layout;
  const T* xyz;    // (B, N, 3)
  const T* boxes;  // (R, 7)
  T margin;        // Widens each side in x and y.

  POINTOPS_INLINE const T* values(int index) const { return boxes + int64_t{index} * kBoxValues; }

  POINTOPS_INLINE RotatedBox<T> rotated_box(int index) const {
    return RotatedBox<T>::from_values(values(index), margin);
  }

  POINTOPS_INLINE const T* point(int scene, int index) const {
    return xyz + (int64_t{scene} * layout.points + index) * 3;
  }
};

struct Mask {
  Layout layout;
  const uint8_t* values;  // (R, N). Nonzero is inside.
};

// Writes (R, N): whether each box contains each point of its scene.
template <typename T>
void write_mask(Cpu cpu, const Boxes<T>& boxes, bool* mask);
template <typename T>
void write_mask(const Cuda& cuda, const Boxes<T>& boxes, bool* mask);

// Writes (B, N): the first of its scene's boxes that contains each point, or -1.
template <typename T>
void find_first_box(Cpu cpu, const Boxes<T>& boxes, int64_t* first);
template <typename T>
void find_first_box(const Cuda& cuda, const Boxes<T>& boxes, int64_t* first);

// The points in each box by rising index, as rows of all scenes' points, and then -1.
struct PointLists {
  int slots;
  int64_t* indices;  // (R, slots)
  int64_t* counts;   // (R,), the slots used.
};

template <typename T>
void list_points(Cpu cpu, const Boxes<T>& boxes, const PointLists& lists);
template <typename T>
void list_points(const Cuda& cuda, const Boxes<T>& boxes, const PointLists& lists);

enum class Reduce : uint8_t { kMean, kSum, kMax };

// A running maximum and its point. NaN counts as largest, and the lower index wins a tie.
template <typename A>
struct Argmax {
  static constexpr int kNoPoint = std::numeric_limits<int>::max();

  A value = -kInfinity<A>;
  int point = kNoPoint;

  POINTOPS_INLINE void update(Argmax other) {
    const bool own_nan = std::isnan(value);
    const bool other_nan = std::isnan(other.value);
    const bool tied = (other.value == value) | (own_nan & other_nan);
    if (tied ? other.point < point : (other.value > value) | other_nan) *this = other;
  }
};

// The arguments of the forward pass. It saves `argmax_or_counts` for the backward pass: for kMax
// the point of each maximum, (R, C), and otherwise the number of points in each region, (R,).
template <typename F>
struct Pool {
  Reduce reduce;
  int channels;
  const F* features;  // (B, N, C)
  F* pooled;          // (R, C)
  int* argmax_or_counts;

  POINTOPS_INLINE void store_sum(int region, int channel, Accumulator<F> sum, int count) const {
    if (reduce == Reduce::kMean && count > 0) sum /= count;
    pooled[int64_t{region} * channels + channel] = static_cast<F>(sum);
  }

  POINTOPS_INLINE void store_max(int region, int channel, Argmax<Accumulator<F>> best) const {
    const int64_t slot = int64_t{region} * channels + channel;
    pooled[slot] = static_cast<F>(best.point == best.kNoPoint ? 0 : best.value);
    argmax_or_counts[slot] = best.point;
  }
};

// The arguments of the backward pass, which writes all of `feature_grads`.
template <typename F>
struct PoolBackward {
  Reduce reduce;
  int channels;
  const F* grad;  // (R, C)
  const int* argmax_or_counts;
  F* feature_grads;  // (B, N, C)

  POINTOPS_INLINE Accumulator<F> weight_of(int region) const {
    return reduce == Reduce::kMean ? Accumulator<F>{1} / argmax_or_counts[region] : 1;
  }
};

// `Source` is what defines the regions: `Boxes` or `Mask`.
template <typename Source, typename F>
void pool(Cpu cpu, const Source& source, const Pool<F>& pool);
template <typename Source, typename F>
void pool(const Cuda& cuda, const Source& source, const Pool<F>& pool);

template <typename Source, typename F>
void pool_backward(Cpu cpu, const Source& source, const PoolBackward<F>& args);
template <typename Source, typename F>
void pool_backward(const Cuda& cuda, const Source& source, const PoolBackward<F>& args);

#define POINTOPS_INSTANTIATE_FOR_SOURCES(function, Backend, ...)             \
  template void function(Backend, const Boxes<float>&, const __VA_ARGS__&);  \
  template void function(Backend, const Boxes<double>&, const __VA_ARGS__&); \
  template void function(Backend, const Mask&, const __VA_ARGS__&);

}  // namespace pointops::roi
