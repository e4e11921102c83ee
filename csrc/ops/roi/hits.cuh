// For the backward passes: the regions that contain points of a leaf, in a fixed order.
#pragma once

#include "ops/roi/bitmask.cuh"

namespace pointops::roi {

constexpr int kLeafWarps = 4;  // In the block that owns a leaf.
constexpr int kLeafThreads = kLeafWarps * kWarpSize;
constexpr int kRegionsPerThread = 8;  // In one round.

// A region that contains some of the leaf's points.
struct Hit {
  int region;
  unsigned bitmask;
};

// The smallest range of region indices that covers a scene's regions, [R - from_end, end). Its
// start is counted from the end so that both bounds grow by atomicMax, and zeroed memory is an
// empty range.
struct RegionRange {
  int from_end;
  int end;
};

// One for each scene, or null if there are so few regions that checking them all is quicker than
// another launch.
const RegionRange* region_ranges(const Cuda& cuda, const Layout& layout);

// Calls `body(hits, count)` in all threads, for lists in shared memory. In each round, the block
// computes the leaf's bitmasks for 1024 regions, and each warp compacts its nonzero ones.
template <typename Leaf, typename Body>
__device__ void for_each_hit_list(const Layout& layout, const RegionRange* ranges, int scene,
                                  const Leaf& leaf, Body body) {
  __shared__ Hit lists[kLeafWarps][kRegionsPerThread * kWarpSize];
  __shared__ int counts[kLeafWarps];
  const RegionRange range =
      ranges == nullptr ? RegionRange{layout.regions, layout.regions} : ranges[scene];
  for (int first = layout.regions - range.from_end; first < range.end;
       first += kRegionsPerThread * kLeafThreads) {
    unsigned in_scene = 0;
#pragma unroll
    for (int step = 0; step < kRegionsPerThread; ++step) {
      const int region = first + step * kLeafThreads + threadIdx.x;
      in_scene |= (region < layout.regions && layout.batch_indices[region] == scene) << step;
    }
    if (!__syncthreads_or(in_scene)) continue;

    int count = 0;
    for (int step = 0; step < kRegionsPerThread; ++step) {
      const int region = first + step * kLeafThreads + threadIdx.x;
      const unsigned bitmask = leaf.bitmask(region, in_scene >> step & 1);
      const unsigned lanes = ballot(bitmask != 0);
      if (bitmask != 0) lists[warp_index()][count + rank_among(lanes)] = {region, bitmask};
      count += __popc(lanes);
    }
    if (lane_index() == 0) counts[warp_index()] = count;
    __syncthreads();
    for (int warp = 0; warp < kLeafWarps; ++warp) body(lists[warp], counts[warp]);
  }
}

}  // namespace pointops::roi
