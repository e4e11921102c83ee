// A warp's traversal of a query's window, for any kind of grid. One thread sets it up with `of`.
// The whole warp then calls `for_each_point`, which calls `visit(point)` with the window's points
// in scan order, up to 32 at a time, until it returns false. A lane without a point gets -1.
#pragma once

#include "core/warp.cuh"
#include "ops/voxel/query/sorted_grid.h"

namespace pointops::voxel {

constexpr int kQueryWarps = 8;

struct Index3 {
  int z, y, x;
};

// Maps a warp's lanes onto a 3D box of items in scan order, `per_step` items at a time, with no
// integer division. The box is cut along z into slabs, in one of two ways:
//
//   - If a whole number of z slices fills at least 3/4 of a step, they form a slab. A lane then has
//     the same position in every slab, and only adds a stride to its address.
//   - Otherwise the whole box is one slab, which may take many steps.
//
// Callers loop over slabs inside a loop over steps. One of the two loops always runs just once, so
// items still come in scan order.
struct LaneMapping {
  int slices;   // The size of the box along z.
  Index3 slab;  // The size of a slab.
  int count;    // The number of items in a slab.
  Index3 step;  // Adding it advances a position by 32 items.
  float inverse_x, inverse_y;

  __device__ static LaneMapping over(Index3 size, int per_step) {
    const int area = size.y * size.x;
    const int fitting = small_quotient(per_step, __frcp_rn(area));
    const int slab_depth = 4 * fitting * area >= 3 * per_step ? fitting : size.z;
    const Index3 slab{slab_depth, size.y, size.x};
    LaneMapping mapping{size.z, slab, slab_depth * area, {}, __frcp_rn(size.x), __frcp_rn(size.y)};
    mapping.step = mapping.unravel(kWarpSize);
    return mapping;
  }

  // The linear index must be small enough for `small_quotient`.
  __device__ Index3 unravel(int item) const {
    const int row = small_quotient(item, inverse_x);
    const int z = small_quotient(row, inverse_y);
    return {z, row - z * slab.y, item - row * slab.x};
  }

  // Adds `step`, with carries.
  __device__ Index3 next(Index3 at) const {
    at = {at.z + step.z, at.y + step.y, at.x + step.x};
    if (at.x >= slab.x) at.x -= slab.x, ++at.y;
    if (at.y >= slab.y) at.y -= slab.y, ++at.z;
    return at;
  }

  // The position is inside the box while more than this many z slices remain. A position beyond
  // the slab is never inside.
  __device__ int slices_before(Index3 at) const { return at.z < slab.z ? at.z : slices; }
};

// A load-balancing search, which spreads the points of the 32 segments evenly over the lanes: a
// prefix sum numbers the points, and each lane finds its point's segment by binary search.
template <typename Visit>
__device__ bool visit_segments(const SparseGrid& grid, Segment own, Visit visit) {
  const int end = warp_inclusive_scan(own.count);
  const int total = shuffle(end, kWarpSize - 1);
  for (int first = 0; first < total; first += kWarpSize) {
    const int item = first + lane_index();
    int source = 0;  // The first lane whose segment ends after this item.
#pragma unroll
    for (int half = kWarpSize / 2; half > 0; half /= 2) {
      if (shuffle(end, source + half - 1) <= item) source += half;
    }
    const int offset = shuffle(own.first + own.count - end, source) + item;
    if (!visit(item < total ? __ldg(grid.points + offset) : -1)) return false;
  }
  return true;
}

template <typename Grid>
struct WindowTraversal;

// The items are runs. Each lane looks one up in the hash table, and gets a segment of points.
template <>
struct alignas(16) WindowTraversal<SparseGrid> {
  uint64_t first_key;
  int64_t keys_per_slice;
  LaneMapping mapping;
  int first_cell, last_cell;

  __device__ static WindowTraversal of(const SparseGrid& grid, const Window& window) {
    if (window.empty()) return {};
    return {grid.key_of(window.batch, window.z.first, window.y.first, window.x.first / kRunCells),
            grid.runs_along_x() * grid.shape.y,
            LaneMapping::over({window.z.count, window.y.count, window.runs()}, kWarpSize),
            window.first_cell(), window.first_cell() + window.x.count - 1};
  }

  template <typename Visit>
  __device__ void for_each_point(const SparseGrid& grid, int /*points*/, Visit visit) const {
    Index3 at = mapping.unravel(lane_index());
    for (int left = mapping.count; left > 0; left -= kWarpSize, at = mapping.next(at)) {
      uint64_t key =
          first_key + uint32_t(at.z) * keys_per_slice + uint32_t(at.x) * grid.shape.y + at.y;
      const CellMask cells =
          CellMask::between(first_cell - at.x * kRunCells, last_cell - at.x * kRunCells);
      const int before = mapping.slices_before(at);
      for (int slices_left = mapping.slices; slices_left > 0;
           slices_left -= mapping.slab.z, key += mapping.slab.z * keys_per_slice) {
        const Segment own = slices_left > before ? grid.segment(key, cells) : Segment{};
        if (ballot(own.count > 0) != 0 && !visit_segments(grid, own, visit)) return;
      }
    }
  }
};

// Each lane filters one slot of the window's span.
template <>
struct alignas(16) WindowTraversal<SortedGrid> {
  Window window;
  SortedGrid::Span span;

  __device__ static WindowTraversal of(const SortedGrid& grid, const Window& window) {
    return {window, grid.span_of(window)};
  }

  template <typename Visit>
  __device__ void for_each_point(const SortedGrid& grid, int /*points*/, Visit visit) const {
    for (int64_t first = span.begin; first < span.end; first += kWarpSize) {
      const int64_t slot = first + lane_index();
      const Segment own = slot < span.end ? grid.segment(slot, window) : Segment{};
      if (ballot(own.count > 0) != 0 && !visit_segments(grid.table, own, visit)) return;
    }
  }
};

// The items are cells, and a lane reads three in a step. Most are empty, so their points are
// compacted into a queue in shared memory, which is flushed when it can fill most of a warp.
template <>
struct alignas(16) WindowTraversal<DenseGrid> {
  static constexpr int kCellsPerLane = 3;
  static constexpr int kCellsPerStep = kCellsPerLane * kWarpSize;
  static constexpr int kFlushThreshold = 24;

  int64_t first_offset;
  LaneMapping mapping;

  __device__ static WindowTraversal of(const DenseGrid& grid, const Window& window) {
    if (window.empty()) return {};
    return {grid.offset_of(window.batch, window.z.first, window.y.first, window.x.first),
            LaneMapping::over({window.z.count, window.y.count, window.x.count}, kCellsPerStep)};
  }

  template <typename Visit>
  __device__ void for_each_point(const DenseGrid& grid, int points, Visit visit) const {
    __shared__ int queues[kQueryWarps][kFlushThreshold + kCellsPerStep];
    int* queue = queues[warp_index()];
    if (grid.cells.is_int64)
      return for_each_point(static_cast<const int64_t*>(grid.cells.values), grid, points, queue,
                            visit);
    for_each_point(static_cast<const int32_t*>(grid.cells.values), grid, points, queue, visit);
  }

 private:
  template <typename Cell, typename Visit>
  __device__ void for_each_point(const Cell* cells, const DenseGrid& grid, int points, int* queue,
                                 Visit visit) const {
    const int64_t slab_stride = grid.offset_of(0, mapping.slab.z, 0, 0);
    Index3 at = mapping.unravel(lane_index());
    int queued = 0;
    for (int left = mapping.count; left > 0; left -= kCellsPerStep) {
      const Cell* own[kCellsPerLane];
      int before[kCellsPerLane];
#pragma unroll
      for (int i = 0; i < kCellsPerLane; ++i, at = mapping.next(at)) {
        own[i] = cells + first_offset +
                 grid.offset_of(0, uint32_t(at.z), uint32_t(at.y), uint32_t(at.x));
        before[i] = mapping.slices_before(at);
      }
      for (int slices_left = mapping.slices; slices_left > 0; slices_left -= mapping.slab.z) {
        Cell found[kCellsPerLane];
        Cell all = -1;  // Stays negative only if all of the lane's cells are empty.
#pragma unroll
        for (int i = 0; i < kCellsPerLane; ++i) {
          found[i] = slices_left > before[i] ? __ldg(own[i]) : -1;
          all &= found[i];
          own[i] += slab_stride;
        }
        if (ballot(all >= 0) == 0) continue;
#pragma unroll
        for (const Cell point : found) {
          const unsigned lanes = ballot(point >= 0);
          if (point >= 0) queue[queued + rank_among(lanes)] = min(point, Cell{points});
          queued += __popc(lanes);
        }
        if (queued >= kFlushThreshold && !flush(queue, queued, points, visit)) return;
      }
    }
    flush(queue, queued, points, visit);
  }

  template <typename Visit>
  __device__ static bool flush(const int* queue, int& queued, int points, Visit visit) {
    bool wants_more = true;
    __syncwarp();
    for (int first = 0; first < queued && wants_more; first += kWarpSize) {
      const int point = first + lane_index() < queued ? queue[first + lane_index()] : -1;
      POINTOPS_DEVICE_ASSERT(point < points,
                             "pointops: grid must hold indices below the length of xyz");
      wants_more = visit(point);
    }
    __syncwarp();
    queued = 0;
    return wants_more;
  }
};

}  // namespace pointops::voxel
