// Writes a table of which each thread finds one row. The entries pass through shared memory, so
// that the warp can store them coalesced.
#pragma once

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/voxel/kernel_map/steps.h"

namespace pointops::sparse {

class TableWriter {
 public:
  static constexpr int kThreads = 4 * kWarpSize;

  static Grid grid(const Geometry& geometry) {
    return Grid{ceil_div(geometry.rows, kThreads), kThreads}.dependent();
  }

  __device__ TableWriter(const Geometry& geometry, int* table)
      : volume_(geometry.volume),
        first_row_(blockIdx.x * kThreads + warp_index() * kWarpSize),
        rows_(smaller(geometry.rows - first_row_, kWarpSize)),
        to_(table + int64_t{first_row_} * volume_ + lane_index()),
        left_(volume_) {}

  __device__ bool is_idle() const { return rows_ <= 0; }

  // Lanes beyond the table repeat its last row.
  __device__ int row() const { return first_row_ + smaller(lane_index(), rows_ - 1); }

  // The whole warp appends `count` entries to its rows. The table gets `finish(value)`.
  template <typename Finish>
  __device__ void append(int count, const Positions& values, Finish finish) {
    __shared__ int tiles[kThreads][kWidth];
#pragma unroll
    for (int i = 0; i < Taps::kMost; ++i) tiles[threadIdx.x][width_ + i] = values[i];
    width_ += count;
    if (width_ + Taps::kMost <= kWidth && width_ < left_) return;
    __syncwarp();
    constexpr int kAtOnce = 8;
    for (int first = 0; first < rows_ && lane_index() < width_; first += kAtOnce) {
      int entries[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        entries[i] = finish(tiles[warp_index() * kWarpSize + first + i][lane_index()]);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i < rows_) to_[(first + i) * volume_] = entries[i];
      }
    }
    __syncwarp();
    to_ += width_;
    left_ -= width_;
    width_ = 0;
  }

 private:
  static constexpr int kWidth = 27;  // It is odd, which keeps the lanes in different banks.

  const int volume_, first_row_, rows_;
  int* to_;
  int left_;       // The offsets that are not yet in the table.
  int width_ = 0;  // Those of them that are in the tile.
};

}  // namespace pointops::sparse
