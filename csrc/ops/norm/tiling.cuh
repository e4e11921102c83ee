// How threads divide a tensor, so that each keeps to the same channels from start to end.
//
// The tensor is an array (outer, columns, run) of packs, and a thread owns a part of one column.
// Either the columns are the channels, or they are the packs of a whole row and `run` is 1. A block
// is `width` neighbouring columns by `height` lanes, and `splits` blocks share those columns. All
// lanes take turns, so the grid moves through memory from end to end.
#pragma once

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/norm/flat_pack.cuh"
#include "ops/norm/norm.h"

namespace pointops::norm {

constexpr int kThreads = 256;

// Few blocks leave each thread registers for many loads. Packs of one value need more threads.
constexpr int blocks_per_multiprocessor(int pack) { return pack == 1 ? 4 : 2; }

// Whether the columns are the channels. Planes that do not divide into packs are better read as
// parts of a row, if there are enough rows to pay for a partial sum of every value in it.
inline bool is_by_channel(const Shape& shape, int pack) {
  constexpr int kLongPlane = 64;
  constexpr int kEnoughRows = 16;
  const int64_t row = int64_t{shape.channels} * shape.inner;
  const bool packs_only_rows = shape.inner % pack != 0 && row % pack == 0 && row <= INT32_MAX / 2;
  return shape.inner >= kLongPlane && !(packs_only_rows && shape.outer >= kEnoughRows);
}

// Calls `body` with the values in a pack, as a compile-time value: 16 bytes' worth, or else one.
template <typename F, typename Body>
void with_pack(const Shape& shape, Body&& body) {
  const bool by_channel = is_by_channel(shape, kPackBytes / sizeof(F));
  with_pack_width<F>(by_channel ? shape.inner : shape.channels * shape.inner, body);
}

struct Tiling {
  int64_t outer;
  int columns, run;
  int width, height;
  int tiles, splits;
  int values_per_channel;      // In one pack of each column.
  int turns, lanes_with_more;  // Each lane has `turns` packs, and the first few have one more.

  // A thread gets at least `least` packs, where there are that many.
  Tiling(const Cuda& cuda, const Shape& shape, int pack, int least) : outer(shape.outer) {
    constexpr int kWidestWholeRow = 64;
    constexpr int kMostTurns = 256;  // Bounds the rounding of a thread's sums.
    const int resident = multiprocessor_count(cuda) * blocks_per_multiprocessor(pack);
    if (is_by_channel(shape, pack)) {
      columns = shape.channels;
      run = shape.inner / pack;
      width = 1;
      while (width < kThreads / kWarpSize && columns > width * resident) width *= 2;
      values_per_channel = pack;
    } else {
      columns = shape.channels * shape.inner / pack;
      run = 1;
      width = columns <= kWidestWholeRow ? columns : kWarpSize;
      while (width < kThreads && columns > width * resident) width *= 2;
      values_per_channel = shape.inner;
    }
    height = kThreads / width;
    tiles = ceil_div(columns, width);
    const int64_t unsplit = ceil_div(outer * run, height);
    const int64_t waves = ceil_div(ceil_div(unsplit, kMostTurns) * tiles, resident);
    splits = static_cast<int>(
        larger<int64_t>(1, smaller(waves * resident / tiles, ceil_div(unsplit, least))));
    turns = static_cast<int>(outer * run / (splits * height));
    lanes_with_more = static_cast<int>(outer * run % (splits * height));
  }

  Grid grid() const { return Grid{int64_t{tiles} * splits, kThreads}.dependent(); }
  int64_t partials(int pack) const { return int64_t{columns} * pack * splits; }
  int partials_per_channel() const { return values_per_channel * splits; }
};

// Steps through every `step`-th pack of a column, with no division or product on the way.
template <bool kBackwards>
struct Cursor {
  static constexpr int kSign = kBackwards ? -1 : 1;
  int64_t offset;
  int left;  // The packs from this one on.
  int within, run, rest_of_step, step;
  int64_t jump, gap;  // A step's distance, and what it adds where it passes the end of a run.
  int64_t last_row;   // One step past the thread's last pack.

  __device__ Cursor(const Tiling& tiling, int column, int first, int step)
      : run(tiling.run), step(step) {
    const int64_t row_packs = int64_t{tiling.columns} * run;
    within = first % run;
    rest_of_step = step % run;
    jump = kSign * (step / run * row_packs + rest_of_step);
    gap = kSign * (row_packs - run);
    left = tiling.turns + (first < tiling.lanes_with_more);
    const int64_t end = kBackwards ? (tiling.outer - 1) * row_packs + run - 1 : 0;
    offset = int64_t{column} * run + end + kSign * (first / run * row_packs + within);
    last_row = (kBackwards ? tiling.outer - 1 : 0) + kSign * (first + int64_t{left} * step);
  }

  __device__ void advance() {
    --left;
    within += rest_of_step;
    offset += within >= run ? jump + gap : jump;
    within -= within >= run ? run : 0;
  }

  // The row that is `steps` further on, if `run` is 1.
  __device__ int64_t row_after(int steps) const {
    return last_row - int64_t{kSign * (left - steps)} * step;
  }
};

// A thread's place in the tiling.
template <int kPack>
struct Lane {
  const Tiling& tiling;
  int column, lane, split;
  bool is_active;

  __device__ explicit Lane(const Tiling& tiling) : tiling(tiling) {
    split = blockIdx.x / tiling.tiles;
    // Neighbouring threads read neighbouring packs.
    const bool has_runs = tiling.run > 1;
    lane = has_runs ? threadIdx.x % tiling.height : threadIdx.x / tiling.width;
    column = blockIdx.x % tiling.tiles * tiling.width +
             (has_runs ? threadIdx.x / tiling.height : threadIdx.x % tiling.width);
    is_active = lane < tiling.height && column < tiling.columns;
  }

  __device__ int channel(int i) const {
    if (tiling.values_per_channel == 1) return column * kPack + i;
    return static_cast<unsigned>(column * kPack + i) / tiling.values_per_channel;
  }
  template <typename F>
  __device__ void read_lines(const Transform<F>& transform,
                             Line<Accumulator<F>> (&lines)[kPack]) const {
#pragma unroll
    for (int i = 0; i < kPack; ++i) lines[i] = transform.line(channel(i));
  }
  __device__ int first() const { return split * tiling.height + lane; }
  __device__ int step() const { return tiling.splits * tiling.height; }

  // Calls `load(offset, is_kept)` for a batch of the thread's packs, and then `use(offset, loaded,
  // is_kept)` for each. The second pass over a tensor goes backwards, to find its end still in the
  // cache. `prepare()` runs once, while the first batch is in flight.
  template <int kBatch, bool kBackwards, typename Prepare, typename Load, typename Use>
  __device__ void walk(const uint8_t* mask, Prepare prepare, Load load, Use use) const {
    // Single values are so small that more of them must be in flight.
    constexpr int kCount = kPack == 1 ? kBatch * 3 / 2 : kBatch;
    Cursor<kBackwards> cursor(tiling, column, first(), step());
    for (bool is_first = true; cursor.left > 0; is_first = false) {
      Cursor<kBackwards> ahead = cursor;
      unsigned kept = 0;
#pragma unroll
      for (int i = 0; i < kCount; ++i) kept |= unsigned{i < cursor.left} << i;
      if (mask != nullptr) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          if (i < cursor.left && mask[cursor.row_after(i)] == 0) kept ^= 1U << i;
        }
      }
      decltype(load(int64_t{}, true)) loaded[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i, ahead.advance())
        loaded[i] = load(ahead.offset, kept >> i & 1);
      if (is_first) prepare();
#pragma unroll
      for (int i = 0; i < kCount; ++i, cursor.advance()) {
        if (cursor.left > 0) use(cursor.offset, loaded[i], kept >> i & 1);
      }
    }
  }

  // Merges the parts of a block's lanes, in a fixed order, and stores one for each value of a pack.
  // `partials` is (columns, kPack, splits), so a channel's lie side by side.
  template <typename Part, typename Partial>
  __device__ void store_merged(Part part, Partial* partials) const {
    __shared__ Part parts[kThreads];
    wait_for_prior_grid();  // This does not wait: it lets the next kernel start its launch.
    for (int half = (1 << ceil_log2(tiling.height)) / 2; half > 0; half /= 2) {
      if (half <= lane && lane < 2 * half) parts[threadIdx.x] = part;
      __syncthreads();
      if (lane < half && lane + half < tiling.height) {
        part.merge(parts[threadIdx.x + half * (tiling.run > 1 ? 1 : tiling.width)]);
      }
    }
    if (lane != 0 || !is_active) return;
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      partials[(int64_t{column} * kPack + i) * tiling.splits + split] = part.partial(i);
    }
  }
};

// For the kernels that give each channel a block, to add up its partial sums.
inline Grid block_per_channel(int channels, int partials) {
  return Grid{channels, smaller(round_up(partials, kWarpSize), kThreads)}.dependent();
}

}  // namespace pointops::norm
