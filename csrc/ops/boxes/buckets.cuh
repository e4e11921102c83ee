// A spatial index of the boxes that NMS has kept, so that a candidate meets only those near it.
//
// All of a scene's boxes are sorted along a Hilbert curve and dealt into buckets, each with fixed
// bounds around its boxes. A box is stored in its bucket only once it is kept.
#pragma once

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/boxes/boxes.h"
#include "spatial/order/hilbert.h"

namespace pointops::boxes {

constexpr int kBucketSize = 128;

template <typename T>
struct Buckets {
  int count = 0;       // In each scene. 0 if there is no index.
  Bounds<T>* bounds;   // (scenes, count)
  int* sizes;          // (scenes, count): the boxes kept so far.
  int* of_box;         // (scenes, boxes): the bucket of each, numbered through all scenes.
  Detection<T>* kept;  // (scenes, count, kBucketSize), in no particular order within a bucket.

  __device__ void insert(int64_t box, const Detection<T>& detection) const {
    const int64_t bucket = of_box[box];
    kept[bucket * kBucketSize + atomicAdd(sizes + bucket, 1)] = detection;
  }
};

// A thread copies one coordinate.
template <typename T>
__global__ void copy_centres(const T* boxes, int64_t count, T* centres) {
  const int64_t i = thread_index();
  if (i < 2 * count) centres[i] = boxes[i / 2 * kBoxValues + i % 2];
}

// A warp owns a bucket.
template <typename T>
__global__ void prepare_buckets(const __grid_constant__ Nms<T> nms, const int* order,
                                const Buckets<T> buckets) {
  const int bucket = thread_index() / kWarpSize;
  if (bucket >= nms.scenes * buckets.count) return;
  const int scene = bucket / buckets.count;
  const int first = bucket % buckets.count * kBucketSize;
  Bounds<T> own;
  for (int i = first + lane_index(); i < min(first + kBucketSize, nms.count); i += kWarpSize) {
    const int box = order[scene * nms.count + i];
    buckets.of_box[scene * nms.count + box] = bucket;
    own.add(Bounds<T>::of(nms.detection(scene, box).footprint));
  }
  own = {warp_min(own.low_x), warp_min(own.low_y), warp_max(own.high_x), warp_max(own.high_y)};
  if (lane_index() != 0) return;
  buckets.bounds[bucket] = own;
  buckets.sizes[bucket] = 0;
}

template <typename T>
Buckets<T> make_buckets(const Cuda& cuda, const Nms<T>& nms) {
  const int count = ceil_div(nms.count, kBucketSize);
  const int64_t all_buckets = int64_t{nms.scenes} * count;
  const int64_t all_boxes = int64_t{nms.scenes} * nms.count;
  Scratch& scratch = cuda.scratch;
  const Buckets<T> buckets{count, scratch.take<Bounds<T>>(all_buckets),
                           scratch.take<int>(all_buckets), scratch.take<int>(all_boxes),
                           scratch.take<Detection<T>>(all_buckets * kBucketSize)};
  T* centres = scratch.take<T>(2 * all_boxes);
  launch(cuda, copy_centres<T>, thread_per_item(2 * all_boxes), nms.boxes, all_boxes, centres);
  const Clouds<T> clouds{centres, nullptr, nms.scenes, nms.count, 2};
  const int* order = hilbert_order(cuda, clouds, Clouds<T>{nullptr, nullptr, 0, 0, 2})[0];
  launch(cuda, prepare_buckets<T>, thread_per_item(all_buckets * kWarpSize), nms, order, buckets);
  return buckets;
}

}  // namespace pointops::boxes
