// Computes bitmasks (see roi.h) on the GPU, from boxes or from a mask, behind one interface.
//
// All lanes of a warp must call together, and each gets one bitmask. In `for_region` the lanes
// share a region and pass consecutive chunks; in `for_chunk` they share a chunk and pass
// consecutive regions. For boxes there are two phases. Each lane first culls its own pair of box
// and chunk by their AABBs. The warp then takes the surviving pairs in turn: each lane tests one
// point of the chunk, and the ballot is the pair's bitmask.
#pragma once

#include <algorithm>

#include "core/launch.cuh"
#include "geometry/aabb.cuh"
#include "ops/roi/roi.h"

namespace pointops::roi {

static_assert(kChunkSize == kWarpSize, "a lane tests one point of a chunk");

// This lane's point of a chunk.
template <typename T>
struct LanePoint {
  T xyz[3];  // Past the scene's end, x is NaN, which no box contains.

  __device__ LanePoint(const Boxes<T>& boxes, int scene, int chunk) {
    const int index = chunk * kChunkSize + lane_index();
    const T* point = boxes.point(scene, min(index, boxes.layout.points - 1));
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) xyz[axis] = __ldg(point + axis);
    if (index >= boxes.layout.points) xyz[0] = kNaN<T>;
  }

  __device__ bool is_inside(const RotatedBox<T> box) const {
    return box.contains(xyz[0], xyz[1], xyz[2]);
  }
  __device__ Aabb<T, 3> aabb() const { return Aabb<T, 3>::around(xyz).warp_union(); }
};

template <typename T>
struct BitmasksFromBoxes {
  Boxes<T> boxes;
  RotatedBox<T>* rotated_boxes;  // (R,)
  Aabb<T, 3>* aabbs;             // (B, chunks). Only `for_region` needs them.

  __device__ const Layout& layout() const { return boxes.layout; }

  __device__ unsigned for_region(int region, int scene, int chunk) const {
    const RotatedBox<T> box = rotated_boxes[region];
    bool overlaps = chunk < layout().chunks();
    if (overlaps) {
      const Aabb<T, 3> aabb = aabbs[int64_t{scene} * layout().chunks() + chunk];
      overlaps = box.may_overlap(aabb.low, aabb.high);
    }
    unsigned bitmask = 0;
    // Two chunks at a time, so that their loads overlap. An odd last one is tested twice.
    for (unsigned lanes = ballot(overlaps); lanes != 0;) {
      const int lane = pop_lane(lanes);
      const int next = max(pop_lane(lanes), lane);
      const LanePoint first(boxes, scene, chunk - lane_index() + lane);
      const LanePoint second(boxes, scene, chunk - lane_index() + next);
      const unsigned inside[2] = {ballot(first.is_inside(box)), ballot(second.is_inside(box))};
      if (lane == lane_index()) bitmask = inside[0];
      if (next == lane_index()) bitmask = inside[1];
    }
    return bitmask;
  }

  // Returns a function `(region, active)` that gives the region's bitmask, or 0 if not active.
  __device__ auto for_chunk(int scene, int chunk) const {
    const LanePoint point(boxes, scene, chunk);
    return [point, aabb = point.aabb(), rotated_boxes = rotated_boxes](int region, bool active) {
      unsigned bitmask = 0;
      const bool overlaps =
          active && RotatedBox<T>(rotated_boxes[region]).may_overlap(aabb.low, aabb.high);
      for (unsigned lanes = ballot(overlaps); lanes != 0;) {
        const int lane = pop_lane(lanes);
        const unsigned inside =
            ballot(point.is_inside(rotated_boxes[region - lane_index() + lane]));
        if (lane == lane_index()) bitmask = inside;
      }
      return bitmask;
    };
  }
};

struct BitmasksFromMask {
  Mask mask;

  __device__ const Layout& layout() const { return mask.layout; }

  __device__ unsigned for_region(int region, int /*scene*/, int chunk) const {
    if (chunk >= layout().chunks()) return 0;
    const int count = min(kChunkSize, layout().points - chunk * kChunkSize);
    const uint8_t* bytes = mask.values + int64_t{region} * layout().points + chunk * kChunkSize;
    const int misalignment = reinterpret_cast<uintptr_t>(bytes) % sizeof(uint4);
    const auto* vectors = reinterpret_cast<const uint4*>(bytes - misalignment);
    const uint8_t* end = mask.values + int64_t{layout().regions} * layout().points;

    // Two or three aligned 16-byte loads cover the chunk's 32 bytes. Near either end of the mask
    // they could be out of bounds, so bytes are read singly there.
    uint64_t bits = 0;
    if (bytes - misalignment >= mask.values && bytes - misalignment + 3 * sizeof(uint4) <= end) {
      bits = nonzero_bytes(__ldg(vectors)) | nonzero_bytes(__ldg(vectors + 1)) << 16;
      if (misalignment > 0) bits = (bits | nonzero_bytes(__ldg(vectors + 2)) << 32) >> misalignment;
    } else {
      for (int i = 0; i < count; ++i) bits |= uint64_t{bytes[i] != 0} << i;
    }
    return bits & ((uint64_t{1} << count) - 1);
  }

  __device__ auto for_chunk(int scene, int chunk) const {
    return [this, scene, chunk](int region, bool active) {
      return active ? for_region(region, scene, chunk) : 0;
    };
  }

 private:
  // Bit i of the result says that byte i is nonzero.
  __device__ static uint64_t nonzero_bytes(uint4 vector) {
    // Byte k keeps only its bit k, and the multiplication sums the four bytes into the top one.
    const auto nibble = [](unsigned bytes) {
      return (__vcmpne4(bytes, 0) & 0x08040201) * 0x01010101 >> 24;
    };
    return nibble(vector.x) | nibble(vector.y) << 4 | nibble(vector.z) << 8 |
           nibble(vector.w) << 12;
  }
};

// Thread i converts box i, and warp j computes the AABB of chunk j.
template <typename T>
__global__ void prepare_boxes_and_aabbs(const __grid_constant__ BitmasksFromBoxes<T> bitmasks,
                                        int64_t chunks) {
  const Layout& layout = bitmasks.layout();
  if (thread_index() < layout.regions)
    bitmasks.rotated_boxes[thread_index()] = bitmasks.boxes.rotated_box(thread_index());
  const int chunk = thread_index() / kWarpSize;
  if (chunk >= chunks) return;
  const auto aabb =
      LanePoint(bitmasks.boxes, chunk / layout.chunks(), chunk % layout.chunks()).aabb();
  if (lane_index() == 0) bitmasks.aabbs[chunk] = aabb;
}

// Which of `for_region` and `for_chunk` the kernel will call.
enum class Access { kByRegion, kByChunk };

template <typename T>
BitmasksFromBoxes<T> prepare_bitmasks(const Cuda& cuda, const Boxes<T>& boxes, Access access) {
  const Layout& layout = boxes.layout;
  const int64_t chunks = access == Access::kByRegion ? int64_t{layout.scenes} * layout.chunks() : 0;
  const BitmasksFromBoxes<T> bitmasks{boxes, cuda.scratch.take<RotatedBox<T>>(layout.regions),
                                      cuda.scratch.take<Aabb<T, 3>>(chunks)};
  launch(cuda, prepare_boxes_and_aabbs<T>,
         thread_per_item(std::max<int64_t>(layout.regions, chunks * kWarpSize)), bitmasks, chunks);
  return bitmasks;
}

inline BitmasksFromMask prepare_bitmasks(const Cuda& /*cuda*/, const Mask& mask,
                                         Access /*access*/) {
  return {mask};
}

// Pooling works on tiles of 128 channels, which a warp accesses as four coalesced groups of 32.
constexpr int kChannelsPerLane = 4;
constexpr int kChannelsPerWarp = kChannelsPerLane * kWarpSize;

}  // namespace pointops::roi
