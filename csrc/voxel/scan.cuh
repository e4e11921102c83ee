// How a warp goes through a query's window. Both scans call `offer(point)` with the window's points
// in scan order, one for each lane and -1 for none, until it returns false.
#pragma once

#include "common/warp.cuh"
#include "voxel/voxel.h"

namespace pointops::voxel {

// A lane's place in a block of (z, y, x) items, which the warp steps through 32 at a time.
struct Cursor {
  struct Place {
    int z, y, x;
  };

  Place size, step, at;

  __device__ explicit Cursor(Place size) : size(size), step(place_of(kWarpSize)), at(place_of(lane_index())) {}

  __device__ bool inside() const { return at.z < size.z; }

  __device__ void advance() {
    at = {at.z + step.z, at.y + step.y, at.x + step.x};
    if (at.x >= size.x) at.x -= size.x, ++at.y;
    if (at.y >= size.y) at.y -= size.y, ++at.z;
  }

 private:
  // Float division is exact for numbers this small, and far quicker.
  __device__ Place place_of(int item) const {
    const int row = __fdividef(item + 0.5F, size.x);
    const int z = __fdividef(row + 0.5F, size.y);
    return {z, row - z * size.y, item - row * size.x};
  }
};

// A lane looks up one run. The points of all 32 are then dealt out to the lanes.
template <typename Offer>
__device__ void scan(const SparseGrid& grid, const Window& window, int /*points*/, Offer offer) {
  const uint64_t corner =
      grid.key_of(window.batch, window.z.first, window.y.first, static_cast<uint64_t>(window.x.first) / kRunCells);
  const int64_t per_layer = grid.runs_along_x() * grid.shape.y;
  for (Cursor run({window.z.count, window.y.count, window.runs()}); lanes_with(run.inside()) != 0; run.advance()) {
    Stretch own{};
    if (run.inside()) {
      const int from = window.first_cell() - run.at.x * kRunCells;
      own = grid.stretch(corner + run.at.z * per_layer + run.at.x * grid.shape.y + run.at.y, from,
                         from + window.x.count - 1);
    }
    if (lanes_with(own.count > 0) == 0) continue;
    const int end = warp_running_sum(own.count);
    const int total = from_lane(end, kWarpSize - 1);
    for (int item = lane_index(); item - lane_index() < total; item += kWarpSize) {
      int source = 0;  // The first lane whose points end after this item.
#pragma unroll
      for (int half = kWarpSize / 2; half > 0; half /= 2) {
        if (from_lane(end, source + half - 1) <= item) source += half;
      }
      const int place = from_lane(own.first + own.count - end, source) + item;
      if (!offer(item < total ? __ldg(grid.points + place) : -1)) return;
    }
  }
}

constexpr int kQueryWarps = 4;

// A lane reads one cell. Most are empty, so the points of several steps are queued up first.
template <typename Offer>
__device__ void scan(const DenseGrid& grid, const Window& window, int points, Offer offer) {
  constexpr int kSteps = 6;
  __shared__ int queues[kQueryWarps][kSteps * kWarpSize];
  int* queue = queues[warp_index()];
  const int64_t corner = grid.offset_of(window.batch, window.z.first, window.y.first, window.x.first);
  const int64_t per_layer = grid.shape.y * grid.shape.x;
  for (Cursor cell({window.z.count, window.y.count, window.x.count}); lanes_with(cell.inside()) != 0;) {
    int64_t found[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step, cell.advance()) {
      const int64_t offset = corner + cell.at.z * per_layer + cell.at.y * grid.shape.x + cell.at.x;
      found[step] = cell.inside() ? grid.cells[offset] : -1;
    }
    int queued = 0;
    __syncwarp();
#pragma unroll
    for (const int64_t point : found) {
      const unsigned lanes = lanes_with(point >= 0);
      if (point >= 0) queue[queued + rank_among(lanes)] = point < points ? point : points;
      queued += __popc(lanes);
    }
    __syncwarp();
    for (int item = lane_index(); item - lane_index() < queued; item += kWarpSize) {
      const int point = item < queued ? queue[item] : -1;
      POINTOPS_DEVICE_ASSERT(point < points, "pointops: grid must hold indices below the length of xyz");
      if (!offer(point)) return;
    }
  }
}

}  // namespace pointops::voxel
