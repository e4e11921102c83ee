// A tile of pairs of boxes: 32 rows, and a column for each thread of the block.
#pragma once

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/boxes/boxes.h"

namespace pointops::boxes {

#include "geometry/box_overlap_simd.h"

constexpr int kTileRows = kWarpSize;
constexpr int kTileColumns = 128;

// Each thread brings a bit for each row that passed the footprint test with its column. This calls
// `visit(row, column)` for those pairs, shared evenly among the threads. `visit` sees what the
// block wrote before the call, and the block sees what `visit` wrote after the next barrier.
template <typename Visit>
__device__ void for_each_near_pair(unsigned rows, Visit visit) {
  __shared__ uint16_t queue[kTileRows * kTileColumns];
  auto [place, count] = block_exclusive_scan(__popc(rows));
  while (rows != 0) queue[place++] = threadIdx.x * kTileRows + pop_lane(rows);
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += kTileColumns) {
    visit(queue[i] % kTileRows, queue[i] / kTileRows);
  }
}

}  // namespace pointops::boxes
