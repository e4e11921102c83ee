// How the CUDA kernels divide a lookup. A thread block owns a tile of 16 x 4 pixels, on one level
// and for one subwindow, and keeps their windows in shared memory. Each of its four warps owns a
// patch of 4 x 4 pixels. Where the flow is smooth, a patch's windows mostly overlap, so the warp
// can load each cell's features once for all 16 pixels.
#pragma once

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/correlation/correlation.h"

namespace pointops::correlation {

constexpr int kPatchSide = 4;
constexpr int kPatchPixels = kPatchSide * kPatchSide;
constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kTileWidth = kWarps * kPatchSide;
constexpr int kTilePixels = kWarps * kPatchPixels;
static_assert(kThreads == kTilePixels * kThreadsPerPixel);

// A cell coordinate that is in no window, not even one at kOutOfBounds.
constexpr int kNoCell = std::numeric_limits<int>::min();

// The bounding rectangle of the windows of some pixels of a patch, clipped to the level.
struct CellRect {
  int x, y, width, count;
  float inverse_width;
  unsigned pixels;  // A bitmask of those pixels.

  // The coordinates of cell i, row-major. Past the end it repeats the last cell.
  __device__ int2 cell(int i) const {
    i = min(i, count - 1);
    const int row = small_quotient(i, inverse_width);
    return {x + i - row * width, y + row};
  }
};

template <typename A>
class Tile {
 public:
  static size_t shared_bytes(const Lookup& lookup) {
    return kTilePixels * (sizeof(int2) + stride_for(lookup) * sizeof(A));
  }

  static Grid grid(const Lookup& lookup) {
    const int64_t tiles =
        int64_t{ceil_div(lookup.height, kPatchSide)} * ceil_div(lookup.width, kTileWidth);
    return {lookup.pairs * tiles * partial_sum_count(lookup) / kThreadsPerPixel, kThreads, 1,
            shared_bytes(lookup)};
  }

  // Decodes the block index, and shares the windows' top left corners. Ends with a barrier.
  __device__ explicit Tile(const Lookup& lookup) : lookup(lookup), stride_(stride_for(lookup)) {
    extern __shared__ __align__(16) char shared[];
    corners_ = reinterpret_cast<int2*>(shared);
    windows_ = reinterpret_cast<A*>(corners_ + kTilePixels);

    unsigned rest = blockIdx.x;
    const auto next = [&](unsigned count) {
      const unsigned digit = rest % count;
      rest /= count;
      return static_cast<int>(digit);
    };
    const int per_side = subwindows_per_side(lookup);
    level_number = next(lookup.levels);
    first_i = per_side > 1 ? next(per_side) * kSubwindowSide : 0;
    first_j = per_side > 1 ? next(per_side) * kSubwindowSide : 0;
    x_ = next(ceil_div(lookup.width, kTileWidth)) * kTileWidth;
    y_ = next(ceil_div(lookup.height, kPatchSide)) * kPatchSide;
    pair = rest;
    level = lookup.level(level_number);
    columns = min(kSubwindowSide, lookup.side() - first_i) + 1;
    rows = min(kSubwindowSide, lookup.side() - first_j) + 1;

    origin = lookup.origin<A>(pair, pixel(thread_pixel()), level_number);
    if (threadIdx.x < kTilePixels) {
      corners_[thread_pixel()] = exists(thread_pixel())
                                     ? int2{origin.x + first_i, origin.y + first_j}
                                     : int2{kOutOfBounds, kOutOfBounds};
    }
    __syncthreads();
  }

  // A `tile_pixel` is a row-major index into the tile. The first function gives the pixel that this
  // thread interpolates, and the second gives pixel p of this warp's patch.
  __device__ static int thread_pixel() { return threadIdx.x % kTilePixels; }
  __device__ static int from_patch(int p) {
    return p / kPatchSide * kTileWidth + warp_index() * kPatchSide + p % kPatchSide;
  }

  __device__ bool exists(int tile_pixel) const {
    return x_ + tile_pixel % kTileWidth < lookup.width &&
           y_ + tile_pixel / kTileWidth < lookup.height;
  }

  // The index in the first image, clamped to its edge.
  __device__ int pixel(int tile_pixel) const {
    return min(y_ + tile_pixel / kTileWidth, lookup.height - 1) * lookup.width +
           min(x_ + tile_pixel % kTileWidth, lookup.width - 1);
  }

  __device__ int2 corner(int tile_pixel) const { return corners_[tile_pixel]; }
  __device__ A* window(int tile_pixel) const { return windows_ + tile_pixel * stride_; }

  struct WindowCell {
    bool inside;
    unsigned index;
  };

  // Where a cell lies in the window with this corner.
  __device__ WindowCell locate(int2 cell, int2 corner) const {
    const unsigned i = unsigned(cell.x) - corner.x;
    const unsigned j = unsigned(cell.y) - corner.y;
    return {bool((i < columns) & (j < rows)), j * columns + i};
  }

  // Covers the patch's windows with rectangles, and calls `body(rect)` for each. It clusters
  // greedily: the first pixel left is the seed, and all whose windows lie near its window join it.
  // Smooth flow gives one rectangle, and scattered coordinates up to 16, which may overlap.
  template <typename Body>
  __device__ void for_each_rect(Body body) const {
    constexpr int kClusterRadius = 7;
    const int2 own = corner(from_patch(lane_index() % kPatchPixels));
    const bool overlaps =
        own.x < level.width && own.y < level.height && own.x + columns > 0 && own.y + rows > 0;
    for (unsigned pending = ballot(overlaps && lane_index() < kPatchPixels); pending != 0;) {
      const int seed = lowest_bit(pending);
      const int2 first{shuffle(own.x, seed), shuffle(own.y, seed)};
      const bool joins = (pending >> lane_index() & 1) && abs(own.x - first.x) <= kClusterRadius &&
                         abs(own.y - first.y) <= kClusterRadius;
      const int2 at = joins ? own : first;
      const int x = max(warp_min(at.x), 0);
      const int y = max(warp_min(at.y), 0);
      const int width = min(warp_max(at.x) + columns, level.width) - x;
      const int height = min(warp_max(at.y) + rows, level.height) - y;
      const unsigned pixels = ballot(joins);
      body(CellRect{x, y, width, width * height, __frcp_rn(width), pixels});
      pending &= ~pixels;
    }
  }

  const Lookup& lookup;
  int pair;
  int level_number;
  Level level;
  int first_i, first_j;    // The first sample of this block's subwindow.
  int columns, rows;       // The subwindow's size in cells: one more than in samples.
  WindowOrigin<A> origin;  // Of the thread's own pixel.

 private:
  // Odd, so that the lanes' windows start in different shared memory banks.
  __host__ __device__ static int stride_for(const Lookup& lookup) {
    const int cells = (lookup.side() < kSubwindowSide ? lookup.side() : kSubwindowSide) + 1;
    return cells * cells | 1;
  }

  const int stride_;
  int x_, y_;
  int2* corners_;
  A* windows_;
};

}  // namespace pointops::correlation
