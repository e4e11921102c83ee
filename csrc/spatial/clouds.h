// A batch of point clouds as kernels see it, padded or packed.
#pragma once

#include "core/binary_search.h"
#include "core/portable.h"
#include "geometry/metric.h"

namespace pointops {

// Up to 2^bits consecutive slots of one cloud: the share of a block, a warp or a task.
struct CloudTile {
  int cloud;
  int first;  // Counted within the cloud. Beyond its extent in a tile that has nothing to do.
};

// A slot is a row of the flattened points, or of any array with one entry for each point.
//
// Padded: cloud i has the `capacity` slots from i * capacity on, and uses the first lengths[i].
// Packed: cloud i has the slots from offsets[i] to offsets[i + 1], and uses all. The host knows
// only their total, which then stands as `capacity`: it is the most that one cloud can have.
template <typename T>
struct Clouds {
  const T* points;         // (slots, dims), contiguous.
  const int64_t* lengths;  // (count,), or null when no cloud has padding.
  int count;
  int capacity;
  int dims;
  const int64_t* offsets = nullptr;  // (count + 1,), already validated. Null when padded.

  // A padded batch can be a selection with repeats: its cloud i is then cloud batch_indices[i] of
  // the `stored_count` in `points` and `lengths`. Results still have a row for each i.
  const int* batch_indices = nullptr;
  int stored_count = count;

  Clouds select(const int* indices, int how_many) const {
    return {points, lengths, how_many, capacity, dims, offsets, indices, stored_count};
  }

  // The batch that this one selects from.
  Clouds stored() const { return select(nullptr, stored_count); }

  POINTOPS_INLINE int stored_index(int cloud) const {
    return batch_indices == nullptr ? cloud : batch_indices[cloud];
  }

  POINTOPS_INLINE bool is_packed() const { return offsets != nullptr; }

  // The slots of a cloud, padding included.
  POINTOPS_INLINE int extent(int cloud) const {
    return is_packed() ? static_cast<int>(offsets[cloud + 1] - offsets[cloud]) : capacity;
  }

  POINTOPS_INLINE int length(int cloud) const {
    if (lengths == nullptr) return extent(cloud);
    const int64_t value = lengths[stored_index(cloud)];
    POINTOPS_DEVICE_ASSERT(0 <= value && value <= capacity,
                           "pointops: a length must lie between 0 and its cloud's size");
    return static_cast<int>(value);
  }

  POINTOPS_INLINE int64_t slot(int cloud, int index) const {
    return (is_packed() ? offsets[cloud] : padded_slot(cloud, 0)) + index;
  }

  // As `slot` without its branch, for the inner loops of ops that take only padded batches.
  POINTOPS_INLINE int64_t padded_slot(int cloud, int index) const {
    return int64_t{cloud} * capacity + index;
  }

  POINTOPS_INLINE int64_t slots() const {
    return is_packed() ? capacity : int64_t{count} * capacity;
  }

  POINTOPS_INLINE const T* point(int cloud, int index) const {
    return points + slot(stored_index(cloud), index) * dims;
  }

  // Users count a packed batch's points across clouds, and a padded one's within each.
  POINTOPS_INLINE int first_index(int cloud) const {
    return is_packed() ? static_cast<int>(offsets[cloud]) : 0;
  }

  // Tiles of 2^bits slots cover the batch, and none spans two clouds. A packed cloud's first tile
  // is number offsets[i] / 2^bits + i, which needs no prefix sum and wastes at most one tile a
  // cloud.
  POINTOPS_INLINE int64_t tiles(int bits) const {
    return is_packed() ? int64_t{capacity >> bits} + count
                       : int64_t{count} * ceil_shift(capacity, bits);
  }

  // `number` is below tiles(bits), and below 2^31.
  POINTOPS_INLINE CloudTile tile(int number, int bits) const {
    if (!is_packed()) {
      const int per_cloud = ceil_shift(capacity, bits);
      return {number / per_cloud, number % per_cloud << bits};
    }
    const auto first_tile = [&](int cloud) { return (offsets[cloud] >> bits) + cloud; };
    const int cloud = partition_point(1, count, [&](int i) { return first_tile(i) <= number; }) - 1;
    return {cloud, static_cast<int>(number - first_tile(cloud)) << bits};
  }
};

// One value for x and one for y. A kernel picks between them by blockIdx.y.
template <typename T>
struct Both {
  T sides[2];

  POINTOPS_INLINE const T& operator[](int side) const { return sides[side]; }
};

// Kernels without a BVH are compiled for 2, 3 and 4 dimensions, and once for any other number.
constexpr int kDynamicDims = 0;

POINTOPS_INLINE constexpr bool has_static_dims(int dims) { return 2 <= dims && dims <= 4; }

template <typename Body>
void with_static_dims(int dims, Body&& body) {
  with_constant<2, 3, 4>(dims, body);
}

template <typename Body>
void with_dims(int dims, Body&& body) {
  with_constant<2, 3, 4, kDynamicDims>(dims, body);
}

}  // namespace pointops
