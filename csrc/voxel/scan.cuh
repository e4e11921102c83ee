// How a warp goes through a query's window. One thread works out the plan; then the warp's `run`
// calls `offer(point)` with the window's points in scan order, one for each lane and -1 for none,
// until it returns false.
#pragma once

#include "common/warp.cuh"
#include "voxel/voxel.h"

namespace pointops::voxel {

constexpr int kQueryWarps = 8;

struct Place {
  int z, y, x;
};

// A block of items in scan order, which a warp steps through 32 at a time.
struct Lattice {
  Place size;
  Place step;
  float inverse_x, inverse_y;

  __device__ static Lattice of(Place size) {
    Lattice lattice{size, {}, 1.0F / size.x, 1.0F / size.y};
    lattice.step = lattice.place_of(kWarpSize);
    return lattice;
  }

  // For the first few items.
  __device__ Place place_of(int item) const {
    const int row = small_quotient(item, inverse_x);
    const int z = small_quotient(row, inverse_y);
    return {z, row - z * size.y, item - row * size.x};
  }

  __device__ Place next(Place at) const {
    at = {at.z + step.z, at.y + step.y, at.x + step.x};
    if (at.x >= size.x) at.x -= size.x, ++at.y;
    if (at.y >= size.y) at.y -= size.y, ++at.z;
    return at;
  }
};

template <typename Grid>
struct Scan;

// A lane looks up one run. The points of all 32 are then dealt out to the lanes.
template <>
struct alignas(16) Scan<SparseGrid> {
  uint64_t corner;  // The first run's key.
  int64_t per_layer;
  Lattice runs;
  int first_cell, last_cell;
  int count;

  __device__ static Scan plan(const SparseGrid& grid, const Window& window) {
    return {grid.key_of(window.batch, window.z.first, window.y.first, window.x.first / kRunCells),
            grid.runs_along_x() * grid.shape.y,
            Lattice::of({window.z.count, window.y.count, window.runs()}),
            window.first_cell(),
            window.first_cell() + window.x.count - 1,
            window.empty() ? 0 : window.z.count * window.y.count * window.runs()};
  }

  template <typename Offer>
  __device__ void run(const SparseGrid& grid, int /*points*/, Offer offer) const {
    Place at = runs.place_of(lane_index());
    for (int left = count; left > 0; left -= kWarpSize, at = runs.next(at)) {
      Stretch own{};
      if (lane_index() < left) {
        const uint64_t key =
            corner + uint32_t(at.z) * per_layer + uint32_t(at.x) * grid.shape.y + at.y;
        own = grid.stretch(key, first_cell - at.x * kRunCells, last_cell - at.x * kRunCells);
      }
      if (lanes_with(own.count > 0) != 0 && !deal(grid, own, offer)) return;
    }
  }

 private:
  template <typename Offer>
  __device__ static bool deal(const SparseGrid& grid, Stretch own, Offer offer) {
    const int end = warp_running_sum(own.count);
    const int total = from_lane(end, kWarpSize - 1);
    for (int first = 0; first < total; first += kWarpSize) {
      const int item = first + lane_index();
      int source = 0;  // The first lane whose points end after this item.
#pragma unroll
      for (int half = kWarpSize / 2; half > 0; half /= 2) {
        if (from_lane(end, source + half - 1) <= item) source += half;
      }
      const int place = from_lane(own.first + own.count - end, source) + item;
      if (!offer(item < total ? __ldg(grid.points + place) : -1)) return false;
    }
    return true;
  }
};

// A lane reads a few cells of a layer, the same in each if the layer is no larger than that. Most
// cells are empty, so points queue up in shared memory until they are worth offering.
template <>
struct alignas(16) Scan<DenseGrid> {
  static constexpr int kCellsPerLane = 3;
  static constexpr int kCellsAtOnce = kCellsPerLane * kWarpSize;
  static constexpr int kWorthOffering = 24;

  int64_t corner;  // The first cell's offset.
  int layers;
  Lattice layer;

  __device__ static Scan plan(const DenseGrid& grid, const Window& window) {
    if (window.empty()) return {};
    return {grid.offset_of(window.batch, window.z.first, window.y.first, window.x.first),
            window.z.count, Lattice::of({1, window.y.count, window.x.count})};
  }

  template <typename Offer>
  __device__ void run(const DenseGrid& grid, int points, Offer offer) const {
    __shared__ int queues[kQueryWarps][kWorthOffering + kCellsAtOnce];
    int* queue = queues[warp_index()];
    if (grid.cells.wide)
      return run(static_cast<const int64_t*>(grid.cells.values), grid.shape, points, queue, offer);
    run(static_cast<const int32_t*>(grid.cells.values), grid.shape, points, queue, offer);
  }

 private:
  template <typename Cell, typename Offer>
  __device__ void run(const Cell* cells, const GridShape& shape, int points, int* queue,
                      Offer offer) const {
    const int area = layer.size.y * layer.size.x;
    const Place start = layer.place_of(lane_index());
    Place at = start;
    int64_t offsets[kCellsPerLane];  // Negative past the layer's end.
    int queued = 0;
    cells += corner;
    for (int z = 0; z < layers; ++z, cells += shape.y * shape.x, at = start) {
      for (int left = area; left > 0; left -= kCellsAtOnce) {
        if (z == 0 || area > kCellsAtOnce) {
#pragma unroll
          for (int i = 0; i < kCellsPerLane; ++i, at = layer.next(at)) {
            offsets[i] = at.z == 0 ? uint32_t(at.y) * shape.x + at.x : -1;
          }
        }
        Cell found[kCellsPerLane];
        Cell all = -1;
#pragma unroll
        for (int i = 0; i < kCellsPerLane; ++i)
          all &= found[i] = offsets[i] < 0 ? -1 : __ldg(cells + offsets[i]);
        if (lanes_with(all >= 0) == 0) continue;
#pragma unroll
        for (const Cell point : found) {
          const unsigned lanes = lanes_with(point >= 0);
          if (point >= 0) queue[queued + rank_among(lanes)] = min(point, Cell{points});
          queued += __popc(lanes);
        }
        if (queued >= kWorthOffering && !empty_queue(queue, queued, points, offer)) return;
      }
    }
    empty_queue(queue, queued, points, offer);
  }

  template <typename Offer>
  __device__ static bool empty_queue(const int* queue, int& queued, int points, Offer offer) {
    bool wants_more = true;
    __syncwarp();
    for (int first = 0; first < queued && wants_more; first += kWarpSize) {
      const int point = first + lane_index() < queued ? queue[first + lane_index()] : -1;
      POINTOPS_DEVICE_ASSERT(point < points,
                             "pointops: grid must hold indices below the length of xyz");
      wants_more = offer(point);
    }
    __syncwarp();
    queued = 0;
    return wants_more;
  }
};

}  // namespace pointops::voxel
