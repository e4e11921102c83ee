// Which points lie in which boxes, and pooling features over them.
//
// Kernels see membership as words: one bit for each point of a chunk of 32. A word comes from a
// mask, or straight from the geometry, where a chunk's bounds settle most words at a glance.
#pragma once

#include "core/backend.h"
#include "core/features.h"
#include "core/portable.h"

namespace pointops::roi {

constexpr int kChunk = 32;
constexpr int kBoxValues = 7;

// A box, ready for testing points.
template <typename T>
struct alignas(16) Region {
  T centre[3];
  T half[3];  // With the margin.
  T cos, sin;

  // From [x, y, z, dx, dy, dz, heading]. The turn is worked out in float64, so that it rounds alike
  // on every device.
  POINTOPS_INLINE static Region of_box(const T* box, T margin) {
    const T half_height = box[5] / 2 > kLargest ? kLargest : box[5] / 2;
    return {{box[0], box[1], box[2]},
            {box[3] / 2 + margin, box[4] / 2 + margin, half_height},
            static_cast<T>(std::cos(static_cast<double>(box[6]))),
            static_cast<T>(std::sin(static_cast<double>(box[6])))};
  }

  // From [w, d, h, theta, x, y, z], as Pointnet2_PyTorch reads it: an upright box, edges included.
  POINTOPS_INLINE static Region of_pointnet2_roi(const T* roi) {
    const T box[kBoxValues] = {roi[4], roi[5], roi[6], 0, 0, 2 * roi[2], roi[3]};
    Region region = of_box(box, 0);
    region.half[0] =
        std::nextafter(std::abs(roi[0] * region.cos + roi[0] * region.sin), kInfinity<T>);
    region.half[1] =
        std::nextafter(std::abs(roi[1] * region.cos - roi[1] * region.sin), kInfinity<T>);
    region.cos = 1;
    region.sin = 0;
    return region;
  }

  POINTOPS_INLINE bool holds(T x, T y, T z) const {
    const T dx = x - centre[0];
    const T dy = y - centre[1];
    const bool along = std::abs(std::fma(dx, cos, dy * sin)) < half[0];
    const bool across = std::abs(std::fma(dy, cos, -dx * sin)) < half[1];
    const bool level = std::abs(z - centre[2]) <= half[2];
    return along & across & level;
  }

  // False only if it holds no point between `low` and `high`.
  POINTOPS_INLINE bool may_reach(const T (&low)[3], const T (&high)[3]) const {
    const T slack = (half[0] + half[1]) * T(1e-5);
    const T reach[3] = {std::abs(cos) * half[0] + std::abs(sin) * half[1] + slack,
                        std::abs(sin) * half[0] + std::abs(cos) * half[1] + slack, half[2]};
    bool apart = false;
    for (int axis = 0; axis < 3; ++axis) {
      apart |= (low[axis] - centre[axis] > reach[axis]) | (centre[axis] - high[axis] > reach[axis]);
    }
    return !apart;
  }

 private:
  static constexpr T kLargest = std::numeric_limits<T>::max();
};

// R regions, each in one of B scenes of N points.
struct Layout {
  int scenes;
  int points;
  int regions;
  Indices batch_indices;  // (R,). Null if the regions are split evenly among the scenes, in order.

  POINTOPS_INLINE int chunks() const { return ceil_div(points, kChunk); }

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
  T margin;        // Widens each side of the footprint.
  bool pointnet2;

  POINTOPS_INLINE Region<T> region(int index) const {
    const T* box = boxes + int64_t{index} * kBoxValues;
    return pointnet2 ? Region<T>::of_pointnet2_roi(box) : Region<T>::of_box(box, margin);
  }

  POINTOPS_INLINE const T* point(int scene, int index) const {
    return xyz + (int64_t{scene} * layout.points + index) * 3;
  }
};

struct Mask {
  Layout layout;
  const uint8_t* values;  // (R, N). Nonzero is inside.
};

template <typename T>
void write_mask(Cpu cpu, const Boxes<T>& boxes, bool* mask);
template <typename T>
void write_mask(const Cuda& cuda, const Boxes<T>& boxes, bool* mask);

// Writes (B, N): the first of its scene's boxes that holds each point, or -1.
template <typename T>
void find_first_box(Cpu cpu, const Boxes<T>& boxes, int64_t* first);
template <typename T>
void find_first_box(const Cuda& cuda, const Boxes<T>& boxes, int64_t* first);

enum class Reduce : uint8_t { kMean, kSum, kMax };

// A candidate for a maximum. NaN is largest, and the lower index wins a tie.
template <typename A>
struct Largest {
  static constexpr int kNobody = std::numeric_limits<int>::max();

  A value = -kInfinity<A>;
  int point = kNobody;

  POINTOPS_INLINE void keep_larger(Largest other) {
    const bool own_nan = std::isnan(value);
    const bool other_nan = std::isnan(other.value);
    const bool tied = (other.value == value) | (own_nan & other_nan);
    if (tied ? other.point < point : (other.value > value) | other_nan) *this = other;
  }
};

// The trace is what the backward pass needs: for a maximum the point that won, (R, C), and
// otherwise the number of members, (R,).
template <typename F>
struct Pool {
  Reduce reduce;
  int channels;
  const F* features;  // (B, N, C)
  F* pooled;          // (R, C)
  int* trace;

  POINTOPS_INLINE void store_sum(int region, int channel, Accumulator<F> sum, int members) const {
    if (reduce == Reduce::kMean && members > 0) sum /= members;
    pooled[int64_t{region} * channels + channel] = static_cast<F>(sum);
  }

  POINTOPS_INLINE void store_max(int region, int channel, Largest<Accumulator<F>> best) const {
    const int64_t slot = int64_t{region} * channels + channel;
    pooled[slot] = static_cast<F>(best.point == best.kNobody ? 0 : best.value);
    trace[slot] = best.point;
  }
};

template <typename F>
struct Unpool {
  Reduce reduce;
  int channels;
  const F* grad;  // (R, C)
  const int* trace;
  F* feature_grads;  // (B, N, C)

  POINTOPS_INLINE Accumulator<F> weight_of(int region) const {
    return reduce == Reduce::kMean ? Accumulator<F>{1} / trace[region] : 1;
  }
};

// `Members` is `Boxes` or `Mask`.
template <typename Members, typename F>
void pool(Cpu cpu, const Members& members, const Pool<F>& pool);
template <typename Members, typename F>
void pool(const Cuda& cuda, const Members& members, const Pool<F>& pool);

template <typename Members, typename F>
void unpool(Cpu cpu, const Members& members, const Unpool<F>& unpool);
template <typename Members, typename F>
void unpool(const Cuda& cuda, const Members& members, const Unpool<F>& unpool);

#define POINTOPS_INSTANTIATE_FOR_MEMBERS(function, Backend, ...)             \
  template void function(Backend, const Boxes<float>&, const __VA_ARGS__&);  \
  template void function(Backend, const Boxes<double>&, const __VA_ARGS__&); \
  template void function(Backend, const Mask&, const __VA_ARGS__&);

}  // namespace pointops::roi
