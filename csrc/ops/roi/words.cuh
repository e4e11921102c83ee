// Membership words on the GPU. A whole warp asks together, and each lane gets one word: either for
// one region and consecutive chunks, or for one chunk and consecutive regions.
#pragma once

#include <algorithm>

#include "core/launch.cuh"
#include "geometry/aabb.cuh"
#include "ops/roi/roi.h"

namespace pointops::roi {

static_assert(kChunk == kWarpSize, "a lane tests one point of a chunk");

// A chunk, with a point in each lane.
template <typename T>
struct LanePoint {
  T at[3];  // Past the scene's end: the last point, but with NaN for x.

  __device__ LanePoint(const Boxes<T>& boxes, int scene, int chunk) {
    const int index = chunk * kChunk + lane_index();
    const T* point = boxes.point(scene, min(index, boxes.layout.points - 1));
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) at[axis] = __ldg(point + axis);
    if (index >= boxes.layout.points) at[0] = kNaN<T>;
  }

  __device__ bool lies_in(const Region<T> region) const {
    return region.holds(at[0], at[1], at[2]);
  }
  __device__ Aabb<T, 3> bounds() const { return Aabb<T, 3>::around(at).warp_union(); }
};

template <typename T>
struct BoxWords {
  Boxes<T> boxes;
  Region<T>* regions;  // (R,)
  Aabb<T, 3>* bounds;  // (B, chunks). Only `for_region` needs them.

  __device__ const Layout& layout() const { return boxes.layout; }

  __device__ unsigned for_region(int index, int scene, int chunk) const {
    const Region<T> region = regions[index];
    bool near = chunk < layout().chunks();
    if (near) {
      const Aabb<T, 3> box = bounds[int64_t{scene} * layout().chunks() + chunk];
      near = region.may_reach(box.low, box.high);
    }
    unsigned word = 0;
    // Two chunks at a time, so that their reads overlap. The second may repeat the first.
    for (unsigned lanes = ballot(near); lanes != 0;) {
      const int lane = pop_lane(lanes);
      const int next = max(pop_lane(lanes), lane);
      const LanePoint own(boxes, scene, chunk - lane_index() + lane);
      const LanePoint other(boxes, scene, chunk - lane_index() + next);
      const unsigned inside[2] = {ballot(own.lies_in(region)), ballot(other.lies_in(region))};
      if (lane == lane_index()) word = inside[0];
      if (next == lane_index()) word = inside[1];
    }
    return word;
  }

  // Returns the function `word(region, wanted)`.
  __device__ auto for_chunk(int scene, int chunk) const {
    const LanePoint point(boxes, scene, chunk);
    return [point, box = point.bounds(), regions = regions](int region, bool wanted) {
      unsigned word = 0;
      const bool near = wanted && Region<T>(regions[region]).may_reach(box.low, box.high);
      for (unsigned lanes = ballot(near); lanes != 0;) {
        const int lane = pop_lane(lanes);
        const unsigned inside = ballot(point.lies_in(regions[region - lane_index() + lane]));
        if (lane == lane_index()) word = inside;
      }
      return word;
    };
  }
};

struct MaskWords {
  Mask mask;

  __device__ const Layout& layout() const { return mask.layout; }

  __device__ unsigned for_region(int region, int /*scene*/, int chunk) const {
    if (chunk >= layout().chunks()) return 0;
    const int count = min(kChunk, layout().points - chunk * kChunk);
    const uint8_t* bytes = mask.values + int64_t{region} * layout().points + chunk * kChunk;
    const int skipped = reinterpret_cast<uintptr_t>(bytes) % sizeof(uint4);
    const auto* blocks = reinterpret_cast<const uint4*>(bytes - skipped);
    const uint8_t* end = mask.values + int64_t{layout().regions} * layout().points;

    uint64_t bits = 0;
    if (bytes - skipped >= mask.values && bytes - skipped + 3 * sizeof(uint4) <= end) {
      bits = nonzero_bytes(__ldg(blocks)) | nonzero_bytes(__ldg(blocks + 1)) << 16;
      if (skipped > 0) bits = (bits | nonzero_bytes(__ldg(blocks + 2)) << 32) >> skipped;
    } else {
      for (int i = 0; i < count; ++i) bits |= uint64_t{bytes[i] != 0} << i;
    }
    return bits & ((uint64_t{1} << count) - 1);
  }

  __device__ auto for_chunk(int scene, int chunk) const {
    return [this, scene, chunk](int region, bool wanted) {
      return wanted ? for_region(region, scene, chunk) : 0;
    };
  }

 private:
  __device__ static uint64_t nonzero_bytes(uint4 block) {
    // The product gathers one bit of each byte in the top byte.
    const auto nibble = [](unsigned word) {
      return (__vcmpne4(word, 0) & 0x08040201) * 0x01010101 >> 24;
    };
    return nibble(block.x) | nibble(block.y) << 4 | nibble(block.z) << 8 | nibble(block.w) << 12;
  }
};

// A thread prepares one region, and a warp bounds one chunk.
template <typename T>
__global__ void prepare_words(const __grid_constant__ BoxWords<T> words, int64_t chunks) {
  const Layout& layout = words.layout();
  if (thread_index() < layout.regions)
    words.regions[thread_index()] = words.boxes.region(thread_index());
  const int chunk = thread_index() / kWarpSize;
  if (chunk >= chunks) return;
  const auto bounds =
      LanePoint(words.boxes, chunk / layout.chunks(), chunk % layout.chunks()).bounds();
  if (lane_index() == 0) words.bounds[chunk] = bounds;
}

enum class Asked { kForRegion, kForChunk };

template <typename T>
BoxWords<T> words_of(const Cuda& cuda, const Boxes<T>& boxes, Asked asked) {
  const Layout& layout = boxes.layout;
  const int64_t chunks = asked == Asked::kForRegion ? int64_t{layout.scenes} * layout.chunks() : 0;
  const BoxWords<T> words{boxes, cuda.scratch.take<Region<T>>(layout.regions),
                          cuda.scratch.take<Aabb<T, 3>>(chunks)};
  launch(cuda, prepare_words<T>,
         thread_per_item(std::max<int64_t>(layout.regions, chunks * kWarpSize)), words, chunks);
  return words;
}

inline MaskWords words_of(const Cuda& /*cuda*/, const Mask& mask, Asked /*asked*/) {
  return {mask};
}

// A warp moves 128 channels of a row at a time, in coalesced quarters.
constexpr int kChannelsPerLane = 4;
constexpr int kChannelsPerWarp = kChannelsPerLane * kWarpSize;

}  // namespace pointops::roi
