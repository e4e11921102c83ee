// A warp's part of a table in shared memory: a few rows, and up to kOffsets offsets of each.
#pragma once

#include "core/warp.cuh"
#include "ops/voxel/convolution/convolution.h"

namespace pointops::sparse {

template <int kRows, int kOffsets = kWarpSize>
struct TableTile {
  // The padding keeps the lanes' 16-byte stores in different banks.
  alignas(16) int entries[kOffsets][kRows + 4];

  // Lane r names row r of the tile in `own_row`. Lane k then reads offset `first_offset + k` of the
  // rows whose bits it sets in `wanted`, so that each row is one coalesced load. Returns the
  // offsets that any row has.
  __device__ unsigned load(const Table& table, int own_row, int first_offset, unsigned wanted) {
    const int offset = first_offset + lane_index();
    if (offset >= table.volume || lane_index() >= kOffsets) wanted = 0;
    alignas(16) int found[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const int row = shuffle(own_row, r);
      found[r] = wanted >> r & 1 ? __ldcg(table.entries + (row * table.volume + offset)) : -1;
    }
    int all = -1;
#pragma unroll
    for (const int entry : found) all &= entry;
    __syncwarp();
#pragma unroll
    for (int r = 0; r < kRows && lane_index() < kOffsets; r += 4) {
      *reinterpret_cast<int4*>(&entries[lane_index()][r]) = *reinterpret_cast<int4*>(&found[r]);
    }
    __syncwarp();
    return ballot(all >= 0);
  }
};

}  // namespace pointops::sparse
