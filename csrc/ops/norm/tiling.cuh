// How threads divide a tensor, so that each keeps to the same channels from start to end.
//
// The tensor is an array (outer, columns, run) of packs, and a thread owns a part of one column.
// If `inner` is short, the columns are the packs of a row and `run` is 1. If it is long, the
// columns are the channels. A block is `width` neighbouring columns by `height` lanes, and `splits`
// blocks share those columns. All lanes take turns, so the grid moves through memory from end to
// end.
#pragma once

#include "core/launch.cuh"
#include "ops/norm/flat_pack.cuh"
#include "ops/norm/norm.h"

namespace pointops::norm {

constexpr int kThreads = 256;
constexpr int kBlocksPerMultiprocessor = 2;  // Few, so that each has registers for many loads.

struct Tiling {
  int64_t outer;
  int columns, run;
  int width, height;
  int tiles, splits;
  int values_per_channel;  // In one pack of each column.

  // A thread gets at least `least` packs, where there are that many.
  Tiling(const Cuda& cuda, const Shape& shape, int pack, int least) : outer(shape.outer) {
    constexpr int kLongInner = 64;
    constexpr int kWidestTile = 64;
    constexpr int kMostTurns = 256;  // Bounds the rounding of a thread's sums.
    if (shape.inner >= kLongInner) {
      columns = shape.channels;
      run = shape.inner / pack;
      width = 1;
      values_per_channel = pack;
    } else {
      columns = shape.channels * shape.inner / pack;
      run = 1;
      width = columns <= kWidestTile ? columns : kWidestTile / 2;
      values_per_channel = shape.inner;
    }
    height = kThreads / width;
    tiles = ceil_div(columns, width);
    const int64_t turns = ceil_div(outer * run, height);
    const int resident = multiprocessor_count(cuda) * kBlocksPerMultiprocessor;
    const int64_t waves = ceil_div(ceil_div(turns, kMostTurns) * tiles, resident);
    splits = static_cast<int>(
        larger<int64_t>(1, smaller(waves * resident / tiles, ceil_div(turns, least))));
  }

  // Whether packs of this many values keep to the columns.
  static bool divides(const Shape& shape, int pack) {
    return (shape.inner >= 64 ? shape.inner : shape.channels * shape.inner) % pack == 0;
  }

  Grid grid() const { return Grid{int64_t{tiles} * splits, kThreads}.dependent(); }
  int64_t partials(int pack) const { return int64_t{columns} * pack * splits; }
};

// Calls `body` with the values in a pack, as a compile-time value: 16 bytes' worth, or else one.
template <typename F, typename Body>
void with_pack(const Shape& shape, std::initializer_list<const void*> tensors, Body&& body) {
  constexpr int kFull = kPackBytes / sizeof(F);
  bool fits = Tiling::divides(shape, kFull);
  for (const void* tensor : tensors) fits &= reinterpret_cast<uintptr_t>(tensor) % kPackBytes == 0;
  with_constant<kFull, 1>(fits ? kFull : 1, body);
}

// A thread's place in the tiling.
template <int kPack>
struct Lane {
  const Tiling& tiling;
  int column, lane, split;
  bool is_active;

  __device__ explicit Lane(const Tiling& tiling) : tiling(tiling) {
    split = blockIdx.x / tiling.tiles;
    lane = threadIdx.x / tiling.width;
    column = blockIdx.x % tiling.tiles * tiling.width + threadIdx.x % tiling.width;
    is_active = lane < tiling.height && column < tiling.columns;
  }

  __device__ int channel(int i) const {
    if (tiling.values_per_channel == 1) return column * kPack + i;
    return static_cast<unsigned>(column * kPack + i) / tiling.values_per_channel;
  }
  __device__ int first() const { return split * tiling.height + lane; }
  __device__ int step() const { return tiling.splits * tiling.height; }

  // Calls `load(offset)` for kBatch of the thread's packs, and then `use(offset, loaded, is_kept)`
  // for each. The second pass over a tensor goes backwards, to find its end still in the cache.
  template <int kBatch, bool kBackwards, typename Load, typename Use>
  __device__ void walk(const uint8_t* mask, Load load, Use use) const {
    const int run = tiling.run;
    const int rows_per_step = step() / run;
    const int rest_of_step = step() % run;
    const int64_t row_packs = int64_t{tiling.columns} * run;
    const int64_t start = int64_t{column} * run;
    int64_t row = first() / run;
    int within = first() % run;
    while (row < tiling.outer) {
      int64_t offsets[kBatch];
      bool is_kept[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int64_t at = kBackwards ? tiling.outer - 1 - row : row;
        const bool exists = row < tiling.outer;
        offsets[i] = exists ? at * row_packs + start + within : -1;
        is_kept[i] = exists && (mask == nullptr || mask[at] != 0);
        within += rest_of_step;
        row += rows_per_step + (within >= run);
        within -= within >= run ? run : 0;
      }
      decltype(load(int64_t{})) loaded[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) loaded[i] = load(is_kept[i] ? offsets[i] : -1);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (offsets[i] >= 0) use(offsets[i], loaded[i], is_kept[i]);
      }
    }
  }

  // Merges the parts of a block's lanes, in a fixed order, and stores one for each value of a pack.
  // `partials` is (columns, kPack, splits), so a channel's lie side by side.
  template <typename Part, typename Partial>
  __device__ void store_merged(Part part, Partial* partials) const {
    __shared__ Part parts[kThreads];
    for (int half = (1 << ceil_log2(tiling.height)) / 2; half > 0; half /= 2) {
      if (half <= lane && lane < 2 * half) parts[threadIdx.x] = part;
      __syncthreads();
      if (lane < half && lane + half < tiling.height) {
        part.merge(parts[threadIdx.x + half * tiling.width]);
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
  return Grid{channels, smaller(round_up(partials, 32), kThreads)}.dependent();
}

}  // namespace pointops::norm
