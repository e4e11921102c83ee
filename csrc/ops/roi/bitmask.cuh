// Computes bitmasks (see roi.h) on the GPU, from boxes or from a mask, behind one interface.
//
// All lanes of a warp must call together, and each gets one bitmask. In `for_region` the lanes
// share a region and pass the 32 chunks of a tile. In `Leaf::bitmask` they share a leaf (see
// leaves.cu), whose points the bits then stand for, and pass consecutive regions.
//
// For boxes there are two phases. Each lane first culls its own pair of box and leaf by their
// AABBs. The warp then takes the surviving pairs in turn, and each lane tests one point of the
// leaf.
#pragma once

#include <algorithm>

#include "core/launch.cuh"
#include "ops/roi/roi.h"
#include "spatial/tree/bvh.cuh"

namespace pointops::roi {

static_assert(kChunkSize == kWarpSize, "a lane tests one point of a chunk");

constexpr int kTileSize = kChunkSize * kWarpSize;
constexpr int kMaxWarps = 16;  // In a block that calls `for_region`.

template <typename T>
struct BitmasksFromBoxes {
  using Point = BvhPoint<T, 3>;

  Boxes<T> boxes;
  RotatedBox<T>* rotated_boxes;  // (R,)
  Point* points;                 // (B, chunks, 32), leaf by leaf. Past a scene's end they are NaN.
  Aabb<T, 3>* aabbs;             // (B, chunks), of the leaves.

  __device__ const Layout& layout() const { return boxes.layout; }

  __device__ static bool is_inside(const Point& point, const RotatedBox<T> box) {
    return box.contains(point.at[0], point.at[1], point.at[2]);
  }

  __device__ unsigned for_region(int region, int scene, int chunk) const {
    __shared__ unsigned of_warps[kMaxWarps][kWarpSize];
    const RotatedBox<T> box = rotated_boxes[region];
    const int first_leaf = chunk - lane_index();
    const int64_t first_slot = int64_t{scene} * layout().chunks() + first_leaf;
    bool overlaps = chunk < layout().chunks();
    if (overlaps) {
      const Aabb<T, 3> aabb = aabbs[first_slot + lane_index()];
      overlaps = box.may_overlap(aabb.low, aabb.high);
    }
    unsigned leaves = ballot(overlaps);
    if (leaves == 0) return 0;

    unsigned* bitmasks = of_warps[warp_index()];
    bitmasks[lane_index()] = 0;
    __syncwarp();
    const auto mark = [&](int leaf, const Point& point) {
      const bool inside = is_inside(point, box);
      const int place = point.index % kTileSize;
      // If the points kept their order, all lanes would contend for one word of shared memory.
      if (ballot(place != leaf * kChunkSize + lane_index()) == 0) {
        const unsigned lanes = ballot(inside);
        if (lane_index() == 0) bitmasks[leaf] = lanes;
      } else if (inside) {
        atomicOr(bitmasks + place / kChunkSize, 1U << place % kChunkSize);
      }
    };
    // Two leaves at a time, so that their loads overlap.
    const Point* own = points + first_slot * kChunkSize + lane_index();
    while (leaves != 0) {
      const int leaf = pop_lane(leaves);
      const int next = max(pop_lane(leaves), leaf);
      const Point two[2] = {own[leaf * kChunkSize], own[next * kChunkSize]};
      mark(leaf, two[0]);
      if (next != leaf) mark(next, two[1]);
    }
    __syncwarp();
    return bitmasks[lane_index()];
  }

  struct Leaf {
    Point point;  // This lane's.
    Aabb<T, 3> aabb;
    const RotatedBox<T>* rotated_boxes;

    __device__ int index() const { return point.index; }

    // 0 if not `active`.
    __device__ unsigned bitmask(int region, bool active) const {
      unsigned own = 0;
      const bool overlaps =
          active && RotatedBox<T>(rotated_boxes[region]).may_overlap(aabb.low, aabb.high);
      for (unsigned lanes = ballot(overlaps); lanes != 0;) {
        const int lane = pop_lane(lanes);
        const unsigned inside =
            ballot(is_inside(point, rotated_boxes[region - lane_index() + lane]));
        if (lane == lane_index()) own = inside;
      }
      return own;
    }
  };

  __device__ Leaf leaf(int scene, int number) const {
    const int64_t slot = int64_t{scene} * layout().chunks() + number;
    return {points[slot * kChunkSize + lane_index()], aabbs[slot], rotated_boxes};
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

  // A mask's leaves are its chunks.
  struct Leaf {
    const BitmasksFromMask& source;
    int chunk;

    __device__ int index() const { return chunk * kChunkSize + lane_index(); }
    __device__ unsigned bitmask(int region, bool active) const {
      return active ? source.for_region(region, 0, chunk) : 0;
    }
  };

  __device__ Leaf leaf(int /*scene*/, int number) const { return {*this, number}; }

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

// The kernel that uses the result must call `wait_for_prior_grid`.
template <typename T>
BitmasksFromBoxes<T> prepare_bitmasks(const Cuda& cuda, const Boxes<T>& boxes);

inline BitmasksFromMask prepare_bitmasks(const Cuda& /*cuda*/, const Mask& mask) { return {mask}; }

// Calls `body(count, first_point)` in rounds, until it returns false. A round covers 32 points for
// each thread of the block, and lists those inside the region in rising order. The list is
// `indices`, in shared memory, and is relative to `first_point`. If the grid has several blocks
// along y, they take the rounds in turn.
template <typename Bitmasks, typename Body>
__device__ void for_each_point_list(const Bitmasks& bitmasks, int region, int scene,
                                    uint16_t* indices, Body body) {
  for (int first = blockIdx.y * blockDim.x; first < bitmasks.layout().chunks();
       first += gridDim.y * blockDim.x) {
    unsigned bitmask = bitmasks.for_region(region, scene, first + threadIdx.x);
    auto [offset, count] = block_exclusive_scan(__popc(bitmask));
    if (count == 0) continue;
    while (bitmask != 0) indices[offset++] = threadIdx.x * kChunkSize + pop_lane(bitmask);
    __syncthreads();
    if (!body(count, first * kChunkSize)) return;
  }
}

// Pooling works on tiles of 128 channels, which a warp accesses as four coalesced groups of 32.
constexpr int kChannelsPerLane = 4;
constexpr int kChannelsPerWarp = kChannelsPerLane * kWarpSize;

}  // namespace pointops::roi
