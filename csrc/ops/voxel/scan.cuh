// How a warp goes through a query's window. One thread works out the plan; then the warp's `run`
// calls `offer(point)` with the window's points in scan order, one for each lane and -1 for none,
// until it returns false.
#pragma once

#include "core/warp.cuh"
#include "ops/voxel/voxel.h"

namespace pointops::voxel {

constexpr int kQueryWarps = 8;

struct Place {
  int z, y, x;
};

// How a warp steps through a block of items in scan order, when it takes `at_once` in a turn. If
// whole layers about fill a turn, they make a slab, and a lane keeps its places from slab to slab.
// Otherwise the whole block is one slab of many turns. As there are never many of both, a loop over
// slabs inside a loop over turns keeps the order.
struct Route {
  int layers;
  Place slab;  // Its size.
  int count;   // Of the items in a slab.
  Place step;  // To the item 32 further on.
  float inverse_x, inverse_y;

  __device__ static Route through(Place size, int at_once) {
    const int area = size.y * size.x;
    const int fitting = small_quotient(at_once, __frcp_rn(area));
    const int depth = 4 * fitting * area >= 3 * at_once ? fitting : size.z;
    Route route{size.z, {depth, size.y, size.x}, depth * area,
                {},     __frcp_rn(size.x),       __frcp_rn(size.y)};
    route.step = route.place_of(kWarpSize);
    return route;
  }

  // For the first few items.
  __device__ Place place_of(int item) const {
    const int row = small_quotient(item, inverse_x);
    const int z = small_quotient(row, inverse_y);
    return {z, row - z * slab.y, item - row * slab.x};
  }

  __device__ Place next(Place at) const {
    at = {at.z + step.z, at.y + step.y, at.x + step.x};
    if (at.x >= slab.x) at.x -= slab.x, ++at.y;
    if (at.y >= slab.y) at.y -= slab.y, ++at.z;
    return at;
  }

  // A place is in the block as long as more layers than this are left.
  __device__ int layers_before(Place at) const { return at.z < slab.z ? at.z : layers; }
};

template <typename Grid>
struct Scan;

// A lane looks up one run. The points of all 32 are then dealt out to the lanes.
template <>
struct alignas(16) Scan<SparseGrid> {
  uint64_t corner;  // The first run's key.
  int64_t per_layer;
  Route runs;
  int first_cell, last_cell;

  __device__ static Scan plan(const SparseGrid& grid, const Window& window) {
    if (window.empty()) return {};
    return {grid.key_of(window.batch, window.z.first, window.y.first, window.x.first / kRunCells),
            grid.runs_along_x() * grid.shape.y,
            Route::through({window.z.count, window.y.count, window.runs()}, kWarpSize),
            window.first_cell(), window.first_cell() + window.x.count - 1};
  }

  template <typename Offer>
  __device__ void run(const SparseGrid& grid, int /*points*/, Offer offer) const {
    Place at = runs.place_of(lane_index());
    for (int left = runs.count; left > 0; left -= kWarpSize, at = runs.next(at)) {
      uint64_t key = corner + uint32_t(at.z) * per_layer + uint32_t(at.x) * grid.shape.y + at.y;
      const Cells cells =
          Cells::between(first_cell - at.x * kRunCells, last_cell - at.x * kRunCells);
      const int before = runs.layers_before(at);
      for (int layers = runs.layers; layers > 0;
           layers -= runs.slab.z, key += runs.slab.z * per_layer) {
        const Stretch own = layers > before ? grid.stretch(key, cells) : Stretch{};
        if (ballot(own.count > 0) != 0 && !deal(grid, own, offer)) return;
      }
    }
  }

 private:
  template <typename Offer>
  __device__ static bool deal(const SparseGrid& grid, Stretch own, Offer offer) {
    const int end = warp_inclusive_scan(own.count);
    const int total = shuffle(end, kWarpSize - 1);
    for (int first = 0; first < total; first += kWarpSize) {
      const int item = first + lane_index();
      int source = 0;  // The first lane whose points end after this item.
#pragma unroll
      for (int half = kWarpSize / 2; half > 0; half /= 2) {
        if (shuffle(end, source + half - 1) <= item) source += half;
      }
      const int place = shuffle(own.first + own.count - end, source) + item;
      if (!offer(item < total ? __ldg(grid.points + place) : -1)) return false;
    }
    return true;
  }
};

// A lane reads a few cells in a turn. Most are empty, so points queue up in shared memory until
// they are worth offering.
template <>
struct alignas(16) Scan<DenseGrid> {
  static constexpr int kCellsPerLane = 3;
  static constexpr int kCellsAtOnce = kCellsPerLane * kWarpSize;
  static constexpr int kWorthOffering = 24;

  int64_t corner;  // The first cell's offset.
  Route route;

  __device__ static Scan plan(const DenseGrid& grid, const Window& window) {
    if (window.empty()) return {};
    return {grid.offset_of(window.batch, window.z.first, window.y.first, window.x.first),
            Route::through({window.z.count, window.y.count, window.x.count}, kCellsAtOnce)};
  }

  template <typename Offer>
  __device__ void run(const DenseGrid& grid, int points, Offer offer) const {
    __shared__ int queues[kQueryWarps][kWorthOffering + kCellsAtOnce];
    int* queue = queues[warp_index()];
    if (grid.cells.wide)
      return run(static_cast<const int64_t*>(grid.cells.values), grid, points, queue, offer);
    run(static_cast<const int32_t*>(grid.cells.values), grid, points, queue, offer);
  }

 private:
  template <typename Cell, typename Offer>
  __device__ void run(const Cell* cells, const DenseGrid& grid, int points, int* queue,
                      Offer offer) const {
    const int64_t per_slab = grid.offset_of(0, route.slab.z, 0, 0);
    Place at = route.place_of(lane_index());
    int queued = 0;
    for (int left = route.count; left > 0; left -= kCellsAtOnce) {
      const Cell* own[kCellsPerLane];
      int before[kCellsPerLane];
#pragma unroll
      for (int i = 0; i < kCellsPerLane; ++i, at = route.next(at)) {
        own[i] = cells + corner + grid.offset_of(0, uint32_t(at.z), uint32_t(at.y), uint32_t(at.x));
        before[i] = route.layers_before(at);
      }
      for (int layers = route.layers; layers > 0; layers -= route.slab.z) {
        Cell found[kCellsPerLane];
        Cell all = -1;
#pragma unroll
        for (int i = 0; i < kCellsPerLane; ++i) {
          found[i] = layers > before[i] ? __ldg(own[i]) : -1;
          all &= found[i];
          own[i] += per_slab;
        }
        if (ballot(all >= 0) == 0) continue;
#pragma unroll
        for (const Cell point : found) {
          const unsigned lanes = ballot(point >= 0);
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
