// What the bounding volume hierarchies (BVHs) of both devices share: their sizes and their
// builders.
#pragma once

#include "core/backend.h"
#include "spatial/clouds.h"

namespace pointops {

// Stands for no point. It comes after every index, so it loses every tie.
constexpr int kNotFound = std::numeric_limits<int>::max();

constexpr int kMaxLowDims = 6;   // Up to this many dimensions, boxes prune well in any cloud.
constexpr int kMaxBvhDims = 11;  // Beyond this they prune too little, and there are no trees.

// Between the two limits, boxes prune once a cloud has enough points to be halved along every axis.
constexpr bool boxes_prune(int dims, int length) {
  constexpr int kPointsPerCell = 8;
  return dims <= kMaxLowDims || (dims <= kMaxBvhDims && length >= kPointsPerCell << dims);
}

// A batch's BVHs fit a buffer whose size follows from the shapes alone, so that a tensor can own
// them. The buffer is aligned to 64 bytes and holds no pointers. Its layout is the device's own.
struct BvhSize {
  int64_t per_slot;
  int64_t per_cloud;

  int64_t bytes(int64_t slots, int64_t clouds) const {
    return per_slot * slots + per_cloud * clouds;
  }
};

// `dims` is at most kMaxBvhDims, here and in `build_bvh`.
template <typename T>
BvhSize cpu_bvh_size(int dims);
template <typename T>
BvhSize cuda_bvh_size(int dims);

template <typename T>
void build_bvh(Cpu cpu, const Clouds<T>& clouds, void* buffer);
template <typename T>
void build_bvh(const Cuda& cuda, const Clouds<T>& clouds, void* buffer);

// Whether two batches are the same memory, so that one set of trees serves both.
template <typename T>
bool are_same(const Clouds<T>& x, const Clouds<T>& y) {
  return x.points == y.points && x.lengths == y.lengths && x.offsets == y.offsets &&
         x.count == y.count && x.capacity == y.capacity;
}

}  // namespace pointops
