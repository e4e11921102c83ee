// The correlation lookup of L. Lipson, Z. Teed and J. Deng, "RAFT-Stereo: Multilevel recurrent
// field transforms for stereo matching" (2021). The volume holds the dot product of every pixel of
// the first image with every cell on the same row of the second. Each further level averages pairs
// of cells. A lookup takes 2r + 1 linear samples of each level, with zeros outside.
//
//   pixel    a position in the first image, numbered through the whole batch
//   cell     a position in one level of a row of the second image
//   window   the 2r + 2 cells that one pixel's samples on one level lie between
//
// The coarser levels are a cache: their gradient goes straight to the volume. No two pixels share a
// cell, so the backward pass needs no atomics, and it sums any number of lookups in one pass.
#pragma once

#include "core/backend.h"
#include "core/features.h"

namespace pointops::stereo {

// With these limits no cell number overflows an int, even in a window at kOutOfBounds.
constexpr int kMaxRadius = 1 << 13;
constexpr int kMaxLevels = 30;
constexpr int kMaxWidth = 1 << (kMaxLevels - 1);
constexpr int kOutOfBounds = 1 << 30;  // Stands for huge coordinates.

// A window's values are loaded this many samples at a time, so that the loads overlap.
constexpr int kChunk = 9;

struct Shape {
  int pixels;
  int image_pixels;  // H * W1
  int width2;
  int levels;
  int radius;

  POINTOPS_INLINE int side() const { return 2 * radius + 1; }
  POINTOPS_INLINE int width(int level) const { return width2 >> level; }

  // Where a level above 0 starts among a pixel's coarse cells. Passing `levels` gives the total.
  POINTOPS_INLINE int coarse_start(int level) const {
    int start = 0;
    for (int finer = 1; finer < level; ++finer) start += width(finer);
    return start;
  }

  // The offset of a window's first sample in (N, levels, side, H * W1).
  POINTOPS_INLINE int64_t first_sample(int pixel, int level) const {
    const int pair = pixel / image_pixels;
    return (int64_t{pair} * levels + level) * side() * image_pixels + (pixel - pair * image_pixels);
  }
};

// The size of a cell of level 0, in cells of `level`.
template <typename T>
POINTOPS_INLINE T level_scale(int level) {
  return T{1} / static_cast<T>(1 << level);
}

template <typename A>
struct Window {
  int first;   // Its first cell.
  A fraction;  // The weight of each sample's right cell.
};

// One x coordinate for each pixel.
struct Coords {
  const void* values;
  bool is_double;

  template <typename A>
  POINTOPS_INLINE Window<A> window(int pixel, int level, int radius) const {
    return is_double ? window_at<A>(static_cast<const double*>(values)[pixel], level, radius)
                     : window_at<A>(static_cast<const float*>(values)[pixel], level, radius);
  }

 private:
  template <typename A, typename T>
  POINTOPS_INLINE static Window<A> window_at(T coordinate, int level, int radius) {
    const T x = coordinate * level_scale<T>(level);
    const T whole = std::floor(x);
    const auto fraction = static_cast<A>(x - whole);
    if (std::abs(x) < kOutOfBounds) return {static_cast<int>(whole) - radius, fraction};
    // A non-finite x has a NaN fraction. Its window is put inside the row, so that the NaN also
    // reaches the volume's gradient.
    return {std::isfinite(x) ? kOutOfBounds : 0, fraction};
  }
};

template <typename F>
struct Pyramid {
  const F* volume;  // (pixels, width2)
  const F* coarse;  // (pixels, coarse_cells): levels 1 and up, end to end.
  int coarse_cells;

  POINTOPS_INLINE const F* row(const Shape& shape, int pixel, int level) const {
    if (level == 0) return volume + int64_t{pixel} * shape.width2;
    return coarse + int64_t{pixel} * coarse_cells + shape.coarse_start(level);
  }
};

// What the backward pass needs of one lookup.
template <typename F>
struct LookupGrad {
  const F* grad;  // Of its samples.
  Coords coords;
};

// The lookups of one backward pass. They fit in a kernel's parameters.
constexpr int kMaxLookups = 64;

template <typename F>
struct LookupGrads {
  LookupGrad<F> lookups[kMaxLookups];
  int count;
};

// Calls `visit(sample, left cell's value, right cell's value)` for each sample of a window.
template <typename F, typename Visit>
POINTOPS_INLINE void for_each_sample(const F* row, int width, int first_cell, int side,
                                     Visit visit) {
  using A = Accumulator<F>;
  for (int first = 0; first < side; first += kChunk) {
    A values[kChunk + 1];
    POINTOPS_UNROLL
    for (int k = 0; k <= kChunk; ++k) {
      const int cell = first_cell + first + k;
      const bool inside = static_cast<unsigned>(cell) < static_cast<unsigned>(width);
      values[k] = inside && first + k <= side ? static_cast<A>(row[cell]) : A{0};
    }
    POINTOPS_UNROLL
    for (int k = 0; k < kChunk; ++k) {
      if (first + k < side) visit(first + k, values[k], values[k + 1]);
    }
  }
}

template <typename F>
POINTOPS_INLINE void sample_window(const Shape& shape, const Pyramid<F>& pyramid, Coords coords,
                                   int pixel, int level, F* samples) {
  using A = Accumulator<F>;
  const Window<A> window = coords.window<A>(pixel, level, shape.radius);
  F* own = samples + shape.first_sample(pixel, level);
  const int64_t stride = shape.image_pixels;
  for_each_sample(pyramid.row(shape, pixel, level), shape.width(level), window.first, shape.side(),
                  [&](int sample, A left, A right) {
                    own[sample * stride] =
                        static_cast<F>((1 - window.fraction) * left + window.fraction * right);
                  });
}

template <typename F>
POINTOPS_INLINE Accumulator<F> coord_grad(const Shape& shape, const Pyramid<F>& pyramid,
                                          const LookupGrad<F>& lookup, int pixel) {
  using A = Accumulator<F>;
  const int64_t stride = shape.image_pixels;
  A total = 0;
  for (int level = 0; level < shape.levels; ++level) {
    const Window<A> window = lookup.coords.template window<A>(pixel, level, shape.radius);
    if (std::isnan(window.fraction)) return window.fraction;
    const F* grad = lookup.grad + shape.first_sample(pixel, level);
    A sum = 0;
    for_each_sample(pyramid.row(shape, pixel, level), shape.width(level), window.first,
                    shape.side(), [&](int sample, A left, A right) {
                      sum += static_cast<A>(grad[sample * stride]) * (right - left);
                    });
    total += sum * level_scale<A>(level);
  }
  return total;
}

// Adds the gradient of one window to `sums`, which holds cells [begin, end) of its level.
// `first_sample` is the window's, from `Shape`.
template <typename F>
POINTOPS_INLINE void add_window_grad(const Shape& shape, const LookupGrad<F>& lookup, int pixel,
                                     int level, int64_t first_sample, int begin, int end,
                                     Accumulator<F>* sums) {
  using A = Accumulator<F>;
  const Window<A> window = lookup.coords.template window<A>(pixel, level, shape.radius);
  const int side = shape.side();
  if (window.first >= end || window.first + side < begin) return;
  const F* grad = lookup.grad + first_sample;
  const int64_t stride = shape.image_pixels;
  const auto add = [&](int cell, A value) {
    if (begin <= cell && cell < end) sums[cell - begin] += value;
  };
  A from_left = 0;  // What the sample before gives to its right cell.
  for (int first = 0; first < side; first += kChunk) {
    A grads[kChunk];
    POINTOPS_UNROLL
    for (int k = 0; k < kChunk; ++k)
      grads[k] = first + k < side ? static_cast<A>(grad[(first + k) * stride]) : A{0};
    POINTOPS_UNROLL
    for (int k = 0; k < kChunk; ++k) {
      if (first + k >= side) continue;
      add(window.first + first + k, from_left + (1 - window.fraction) * grads[k]);
      from_left = window.fraction * grads[k];
    }
  }
  add(window.first + side, from_left);
}

// Fills the coarse levels.
template <typename F>
void pool(Cpu cpu, const Shape& shape, const F* volume, F* coarse);
template <typename F>
void pool(const Cuda& cuda, const Shape& shape, const F* volume, F* coarse);

template <typename F>
void look_up(Cpu cpu, const Shape& shape, const Pyramid<F>& pyramid, Coords coords, F* samples);
template <typename F>
void look_up(const Cuda& cuda, const Shape& shape, const Pyramid<F>& pyramid, Coords coords,
             F* samples);

template <typename F>
void coords_backward(Cpu cpu, const Shape& shape, const Pyramid<F>& pyramid,
                     const LookupGrad<F>& lookup, Accumulator<F>* coord_grads);
template <typename F>
void coords_backward(const Cuda& cuda, const Shape& shape, const Pyramid<F>& pyramid,
                     const LookupGrad<F>& lookup, Accumulator<F>* coord_grads);

// Writes the whole gradient of the volume, summed over the lookups in their order.
template <typename F>
void volume_backward(Cpu cpu, const Shape& shape, const LookupGrads<F>& grads, F* volume_grad);
template <typename F>
void volume_backward(const Cuda& cuda, const Shape& shape, const LookupGrads<F>& grads,
                     F* volume_grad);

}  // namespace pointops::stereo
