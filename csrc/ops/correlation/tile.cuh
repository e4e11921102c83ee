// A block owns 16 x 4 pixels on one level, and keeps their windows in shared memory. Each of its
// warps looks after a patch of 4 x 4, whose windows overlap the most when the motion is smooth.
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

// A coordinate that no window holds, however far away it lies.
constexpr int kNowhere = std::numeric_limits<int>::min();

// A rectangle of cells, and the pixels of the patch that it serves.
struct Area {
  int x, y, width, count;
  float inverse_width;
  unsigned pixels;

  // Past the end it repeats the last cell.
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
    return {lookup.pairs * tiles * shares_of(lookup) / kThreadsPerPixel, kThreads, 1,
            shared_bytes(lookup)};
  }

  // Ends with a barrier.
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
    const int parts = parts_of(lookup);
    level_number = next(lookup.levels);
    first_i = parts > 1 ? next(parts) * kPartSide : 0;
    first_j = parts > 1 ? next(parts) * kPartSide : 0;
    x_ = next(ceil_div(lookup.width, kTileWidth)) * kTileWidth;
    y_ = next(ceil_div(lookup.height, kPatchSide)) * kPatchSide;
    pair = rest;
    level = lookup.level(level_number);
    columns = min(kPartSide, lookup.side() - first_i) + 1;
    rows = min(kPartSide, lookup.side() - first_j) + 1;

    spot = lookup.spot<A>(pair, pixel(own()), level_number);
    if (threadIdx.x < kTilePixels) {
      corners_[own()] =
          exists(own()) ? int2{spot.x + first_i, spot.y + first_j} : int2{kFarAway, kFarAway};
    }
    __syncthreads();
  }

  // Members are the tile's pixels, numbered row by row. A thread has its own, and a warp a patch.
  __device__ static int own() { return threadIdx.x % kTilePixels; }
  __device__ static int in_patch(int p) {
    return p / kPatchSide * kTileWidth + warp_index() * kPatchSide + p % kPatchSide;
  }

  __device__ bool exists(int member) const {
    return x_ + member % kTileWidth < lookup.width && y_ + member / kTileWidth < lookup.height;
  }

  // A member past the image's edge stands for the pixel at that edge.
  __device__ int pixel(int member) const {
    return min(y_ + member / kTileWidth, lookup.height - 1) * lookup.width +
           min(x_ + member % kTileWidth, lookup.width - 1);
  }

  __device__ int2 corner(int member) const { return corners_[member]; }
  __device__ A* window(int member) const { return windows_ + member * stride_; }

  struct Place {
    bool inside;
    unsigned index;
  };

  // Where a cell lies in the window with this corner.
  __device__ Place place(int2 cell, int2 corner) const {
    const unsigned i = unsigned(cell.x) - corner.x;
    const unsigned j = unsigned(cell.y) - corner.y;
    return {bool((i < columns) & (j < rows)), j * columns + i};
  }

  // Calls `body(area)` until the patch's windows are covered, as far as they lie in the level. One
  // area does for smooth motion; a pixel that went elsewhere gets its own.
  template <typename Body>
  __device__ void for_each_area(Body body) const {
    constexpr int kNear = 7;
    const int2 own = corner(in_patch(lane_index() % kPatchPixels));
    const bool overlaps =
        own.x < level.width && own.y < level.height && own.x + columns > 0 && own.y + rows > 0;
    for (unsigned pending = ballot(overlaps && lane_index() < kPatchPixels); pending != 0;) {
      const int seed = lowest_bit(pending);
      const int2 first{shuffle(own.x, seed), shuffle(own.y, seed)};
      const bool joins = (pending >> lane_index() & 1) && abs(own.x - first.x) <= kNear &&
                         abs(own.y - first.y) <= kNear;
      const int2 at = joins ? own : first;
      const int x = max(warp_min(at.x), 0);
      const int y = max(warp_min(at.y), 0);
      const int width = min(warp_max(at.x) + columns, level.width) - x;
      const int height = min(warp_max(at.y) + rows, level.height) - y;
      const unsigned pixels = ballot(joins);
      body(Area{x, y, width, width * height, __frcp_rn(width), pixels});
      pending &= ~pixels;
    }
  }

  const Lookup& lookup;
  int pair;
  int level_number;
  Level level;
  int first_i, first_j;  // The first sample of this block's part of the window.
  int columns, rows;     // The part's size in cells: one more than in samples.
  Spot<A> spot;          // Of the thread's own pixel.

 private:
  // Odd, so that the lanes' windows start in different banks.
  __host__ __device__ static int stride_for(const Lookup& lookup) {
    const int cells = (lookup.side() < kPartSide ? lookup.side() : kPartSide) + 1;
    return cells * cells | 1;
  }

  const int stride_;
  int x_, y_;
  int2* corners_;
  A* windows_;
};

}  // namespace pointops::correlation
