// Bilinear windows of a correlation pyramid, read from a stored volume or worked out from the maps.
//
// All (2r + 1)² samples of a pixel share one fraction, so they need only a window of (2r + 2)²
// whole cells. A lookup fills that window from its source, and then interpolates.
#pragma once

#include "core/backend.h"
#include "core/features.h"

namespace pointops::correlation {

// With these limits no position overflows an int, however far outside the image it is clamped.
constexpr int kMaxRadius = 1 << 13;
constexpr int kMaxSide = 1 << 29;
constexpr int kFarAway = 1 << 30;

// One level of the second image. The levels' cells lie end to end.
struct Level {
  int height;
  int width;
  int64_t start;

  POINTOPS_INLINE bool holds(int x, int y) const {
    return static_cast<unsigned>(x) < static_cast<unsigned>(width) &&
           static_cast<unsigned>(y) < static_cast<unsigned>(height);
  }

  POINTOPS_INLINE int64_t cell(int x, int y) const { return start + (y * width + x); }
};

// Where a pixel's window lies on a level.
template <typename A>
struct Spot {
  int x, y;  // Its first cell.
  A fx, fy;  // NaN if the coordinate is not finite; the window is then far away.

  POINTOPS_INLINE static A blend(A from, A to, A fraction) {
    return (1 - fraction) * from + fraction * to;
  }

  // The sample among four cells: top left, top right, bottom left, bottom right.
  POINTOPS_INLINE A sample(A a, A b, A c, A d) const {
    return blend(blend(a, b, fx), blend(c, d, fx), fy);
  }

  // The gradient of one cell, given `grad(i, j)`: that of a sample, or zero where there is none.
  template <typename Grad>
  POINTOPS_INLINE A cell_grad(int i, int j, Grad grad) const {
    return blend(blend(grad(i, j), grad(i - 1, j), fx),
                 blend(grad(i, j - 1), grad(i - 1, j - 1), fx), fy);
  }
};

struct Lookup {
  int pairs;
  int height, width;  // Of the first image.
  int height2, width2;
  int levels;
  int radius;
  const void* coords;  // (pairs, 2, height, width)
  bool wide_coords;    // float64, not float32.

  POINTOPS_INLINE int side() const { return 2 * radius + 1; }
  POINTOPS_INLINE int64_t pixels() const { return int64_t{height} * width; }

  POINTOPS_INLINE Level level(int number) const {
    Level level{height2, width2, 0};
    for (int i = 0; i < number; ++i)
      level = {level.height / 2, level.width / 2, level.cell(0, level.height)};
    return level;
  }

  template <typename A>
  POINTOPS_INLINE Spot<A> spot(int pair, int pixel, int level) const {
    return wide_coords ? spot_from<A>(static_cast<const double*>(coords), pair, pixel, level)
                       : spot_from<A>(static_cast<const float*>(coords), pair, pixel, level);
  }

  // The place of a sample in (pairs, levels, side, side, height, width). i runs along x.
  POINTOPS_INLINE int64_t sample(int pair, int level, int i, int j, int pixel) const {
    return (((int64_t{pair} * levels + level) * side() + i) * side() + j) * pixels() + pixel;
  }

 private:
  template <typename A, typename T>
  POINTOPS_INLINE Spot<A> spot_from(const T* values, int pair, int pixel, int level) const {
    const T shrink = T{1} / static_cast<T>(1 << level);
    const T x = values[2 * pixels() * pair + pixel] * shrink;
    const T y = values[2 * pixels() * pair + pixels() + pixel] * shrink;
    const auto whole = [&](T at) {
      return std::abs(at) < kFarAway ? static_cast<int>(std::floor(at)) - radius : kFarAway;
    };
    return {whole(x), whole(y), static_cast<A>(x - std::floor(x)),
            static_cast<A>(y - std::floor(y))};
  }
};

template <typename F>
struct Volume {
  const F* values;  // (pairs, pixels, cells)
  int64_t cells;
};

// Maps are cut into slabs of 64 bytes of channels, padded with zeros. Within a slab, neighbouring
// pixels are neighbours in memory, so a row of a window is one contiguous read.
constexpr int kSlabBytes = 64;

template <typename F>
struct Maps {
  static constexpr int kSlab = kSlabBytes / sizeof(F);

  const F* first;   // (frames, slabs, pixels, kSlab)
  const F* second;  // (frames, slabs, cells, kSlab)
  int slabs;
  int64_t pixels;
  int64_t cells;
  Indices frames;  // (pairs, 2): the frames of each pair. Null if pair n uses frame n of both.
  int frame_counts[2];
  Accumulator<F> scale;

  // Where a pair's frame begins in `first`, and in `second`.
  POINTOPS_INLINE int64_t first_offset(int pair) const {
    return frame(pair, 0) * slabs * pixels * kSlab;
  }
  POINTOPS_INLINE int64_t second_offset(int pair) const {
    return frame(pair, 1) * slabs * cells * kSlab;
  }

 private:
  POINTOPS_INLINE int64_t frame(int pair, int side) const {
    if (frames.values == nullptr) return pair;
    const int64_t frame = frames[int64_t{2} * pair + side];
    POINTOPS_DEVICE_ASSERT(0 <= frame && frame < frame_counts[side],
                           "pointops: a frame index is out of range");
    return frame;
  }
};

// What a lookup makes of its windows: the samples, or from their gradient that of the coordinates.
template <typename F>
struct Sink {
  F* samples;
  const F* grad;
  Accumulator<F>* coord_grads;  // (shares, pairs, 2, pixels), zeroed. The caller sums the shares.
};

// One share of the gradient of a pixel's coordinates.
template <typename A>
struct Slope {
  A x = 0;
  A y = 0;

  POINTOPS_INLINE void add(const Spot<A>& spot, A grad, A a, A b, A c, A d) {
    x += grad * spot.blend(b - a, d - c, spot.fy);
    y += grad * spot.blend(c - a, d - b, spot.fx);
  }

  template <typename F>
  POINTOPS_INLINE void store(const Lookup& lookup, const Sink<F>& sink, int64_t share, int pair,
                             int level, int pixel) const {
    A* grads = sink.coord_grads + (share * lookup.pairs + pair) * 2 * lookup.pixels() + pixel;
    grads[0] = x / static_cast<A>(1 << level);
    grads[lookup.pixels()] = y / static_cast<A>(1 << level);
  }
};

// GPU kernels take large windows in parts of up to this many samples a side, two threads a pixel.
constexpr int kPartSide = 9;
constexpr int kThreadsPerPixel = 2;

POINTOPS_INLINE int parts_of(const Lookup& lookup) { return ceil_div(lookup.side(), kPartSide); }

inline int64_t shares_of(const Lookup& lookup) {
  return int64_t{lookup.levels} * parts_of(lookup) * parts_of(lookup) * kThreadsPerPixel;
}

// `Source` is `Volume<F>` or `Maps<F>`.
template <typename Source, typename F>
void look_up(Cpu cpu, const Lookup& lookup, const Source& source, const Sink<F>& sink);
template <typename Source, typename F>
void look_up(const Cuda& cuda, const Lookup& lookup, const Source& source, const Sink<F>& sink);

// Writes the whole gradient of a volume of one level.
template <typename F>
void volume_backward(Cpu cpu, const Lookup& lookup, const F* grad, F* volume_grad);
template <typename F>
void volume_backward(const Cuda& cuda, const Lookup& lookup, const F* grad, F* volume_grad);

template <typename F>
struct MapGrads {
  const F* grad;
  Accumulator<F>* first;  // Both zeroed, and shaped as the maps.
  Accumulator<F>* second;
};

template <typename F>
void maps_backward(Cpu cpu, const Lookup& lookup, const Maps<F>& maps, const MapGrads<F>& grads);
template <typename F>
void maps_backward(const Cuda& cuda, const Lookup& lookup, const Maps<F>& maps,
                   const MapGrads<F>& grads);

// Calls `write(cell, gradient)` for cells `first`, `first + step`, ... of a pixel's window, where
// they lie inside the level.
template <typename F, typename Write>
POINTOPS_INLINE void for_each_cell_grad(const Lookup& lookup, const F* grad, int pair, int pixel,
                                        int level_number, int first, int step, Write write) {
  using A = Accumulator<F>;
  const Level level = lookup.level(level_number);
  const auto spot = lookup.spot<A>(pair, pixel, level_number);
  const int side = lookup.side();
  const F* own = grad + lookup.sample(pair, level_number, 0, 0, pixel);
  const auto grad_of = [&](int i, int j) {
    const bool exists = i >= 0 && j >= 0 && i < side && j < side;
    return exists ? static_cast<A>(own[(i * side + j) * lookup.pixels()]) : 0;
  };
  for (int cell = first; cell < (side + 1) * (side + 1); cell += step) {
    const int j = cell / (side + 1);
    const int i = cell - j * (side + 1);
    if (!level.holds(spot.x + i, spot.y + j)) continue;
    write(level.cell(spot.x + i, spot.y + j), spot.cell_grad(i, j, grad_of));
  }
}

}  // namespace pointops::correlation
