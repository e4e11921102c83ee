// One backward pass for many lookups of the same maps. Their windows' gradients are summed into the
// gradient G[pixel, cell] of the volume, and two dense matrix products give those of the maps:
//
//   grad_first = G second        grad_second = Gᵀ first
//
// Most of G is zero, but the products cost the same for any number of lookups, and BLAS runs them
// far faster than `maps_backward` runs its sparse ones. G exists only a chunk of pixels at a time.
#pragma once

#include "ops/correlation/correlation.h"

namespace pointops::correlation {

// The most lookups that fit in a kernel's parameters.
constexpr int kMaxLookups = 64;

// Lookups that differ only in their coordinates.
template <typename F>
struct LookupGrads {
  struct Entry {
    const F* grad;  // Of the samples.
    const void* coords;
    bool double_coords;
  };

  Lookup shape;
  int count;
  Entry entries[kMaxLookups];

  POINTOPS_INLINE WindowOrigin<Accumulator<F>> origin(int n, int pair, int pixel, int level) const {
    Lookup lookup = shape;
    lookup.coords = entries[n].coords;
    lookup.double_coords = entries[n].double_coords;
    return lookup.origin<Accumulator<F>>(pair, pixel, level);
  }
};

// A part of G: the same run of pixels in each of a run of pairs.
template <typename F>
struct Chunk {
  F* values;  // (pairs, pixels, pitch), zeroed.
  int first_pair, pairs;
  int first_pixel, pixels;
  int64_t pitch;
};

// The cells of a row that are summed together, in registers.
constexpr int kStripCells = 16;

// Adds the gradients of the cells from (i, j) to (i + kStripCells - 1, j) of a window, which may
// reach past its sides. `grad` points to the window's first sample.
template <typename F, typename A>
POINTOPS_INLINE void add_strip_grads(const Lookup& shape, const F* grad,
                                     const WindowOrigin<A>& origin, int i, int j,
                                     A (&sums)[kStripCells]) {
  const int side = shape.side();
  // Rows j and j - 1 of the samples, from column i - 1. Loading them first overlaps the loads.
  F lower[kStripCells + 1];
  F upper[kStripCells + 1];
  int64_t offset = (int64_t{i - 1} * side + j) * shape.pixels();
  POINTOPS_UNROLL
  for (int k = 0; k <= kStripCells; ++k) {
    const bool exists = static_cast<unsigned>(i - 1 + k) < static_cast<unsigned>(side);
    lower[k] = exists && j < side ? grad[offset] : F{};
    upper[k] = exists && j > 0 ? grad[offset - shape.pixels()] : F{};
    offset += side * shape.pixels();
  }
  const auto column = [&](int k) {
    return origin.lerp(static_cast<A>(lower[k]), static_cast<A>(upper[k]), origin.fy);
  };
  POINTOPS_UNROLL
  for (int k = 0; k < kStripCells; ++k) sums[k] += origin.lerp(column(k + 1), column(k), origin.fx);
}

// Writes G for one pixel and level, in rows `first`, `first + step`, ... of the bounding rectangle
// of that pixel's windows. Each cell gathers from all lookups, so it is rounded and written once.
// `index` counts the chunk's pixels, through all its pairs.
template <typename F>
POINTOPS_INLINE void write_pixel_grads(const LookupGrads<F>& grads, const Chunk<F>& chunk,
                                       int index, int level_number, int first, int step) {
  using A = Accumulator<F>;
  const int pair = chunk.first_pair + index / chunk.pixels;
  const int pixel = chunk.first_pixel + index % chunk.pixels;
  const Level level = grads.shape.level(level_number);
  const int side = grads.shape.side();

  int left = level.width;
  int top = level.height;
  int right = 0;
  int bottom = 0;
  for (int n = 0; n < grads.count; ++n) {
    const WindowOrigin<A> at = grads.origin(n, pair, pixel, level_number);
    if (at.x >= level.width || at.y >= level.height || at.x + side < 0 || at.y + side < 0) continue;
    left = smaller(left, larger(at.x, 0));
    top = smaller(top, larger(at.y, 0));
    right = larger(right, smaller(at.x + side + 1, level.width));
    bottom = larger(bottom, smaller(at.y + side + 1, level.height));
  }

  const int64_t first_sample = grads.shape.sample_offset(pair, level_number, 0, 0, pixel);
  for (int y = top + first; y < bottom; y += step) {
    for (int x = left; x < right; x += kStripCells) {
      A sums[kStripCells] = {};
      for (int n = 0; n < grads.count; ++n) {
        const WindowOrigin<A> at = grads.origin(n, pair, pixel, level_number);
        const int i = x - at.x;
        const int j = y - at.y;
        if (j < 0 || j > side || i <= -kStripCells || i > side) continue;
        add_strip_grads(grads.shape, grads.entries[n].grad + first_sample, at, i, j, sums);
      }
      F* cells = chunk.values + index * chunk.pitch + level.cell(x, y);
      POINTOPS_UNROLL
      for (int k = 0; k < kStripCells; ++k) {
        if (x + k < right) cells[k] = static_cast<F>(sums[k]);
      }
    }
  }
}

template <typename F>
void write_chunk(Cpu cpu, const LookupGrads<F>& grads, const Chunk<F>& chunk);
template <typename F>
void write_chunk(const Cuda& cuda, const LookupGrads<F>& grads, const Chunk<F>& chunk);

}  // namespace pointops::correlation
