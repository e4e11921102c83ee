// The correlation lookup of Z. Teed and J. Deng, "RAFT: Recurrent all-pairs field transforms for
// optical flow" (2020). The correlation volume holds the dot product of the features of every pixel
// of the first image with those of every cell of the second, at each level of a pyramid. A lookup
// takes (2r + 1)² bilinear samples of it around each pixel's coordinates, with zeros outside.
//
//   pixel    a position in the first image
//   cell     a position in one level of the second image
//   window   the (2r + 2)² cells that one pixel's samples on one level lie between
//
// A window's samples are a whole number of cells apart, so they all have the same bilinear weights.
// A lookup therefore fills each window once, and then interpolates. The values come from a stored
// `Volume` or, as in RAFT's memory-efficient variant, are computed on demand from the feature
// `Maps`. Average pooling commutes with the dot product, so a pooled map gives the pooled volume.
#pragma once

#include "core/backend.h"
#include "core/features.h"

namespace pointops::correlation {

// With these limits no cell coordinate overflows an int, even in a window at kOutOfBounds.
constexpr int kMaxRadius = 1 << 13;
constexpr int kMaxSide = 1 << 29;
constexpr int kOutOfBounds = 1 << 30;  // Stands for huge coordinates.

// One level of the second image. The cells of all levels are concatenated, row-major.
struct Level {
  int height;
  int width;
  int64_t start;  // The index of its first cell.

  POINTOPS_INLINE bool contains(int x, int y) const {
    return static_cast<unsigned>(x) < static_cast<unsigned>(width) &&
           static_cast<unsigned>(y) < static_cast<unsigned>(height);
  }

  POINTOPS_INLINE int64_t cell(int x, int y) const { return start + (y * width + x); }
};

// Where a pixel's window lies on a level, split into an integer and a fractional part.
template <typename A>
struct WindowOrigin {
  int x, y;  // The top left cell.
  A fx, fy;  // The bilinear weights. NaN if either coordinate is not finite.

  POINTOPS_INLINE static A lerp(A from, A to, A fraction) {
    return (1 - fraction) * from + fraction * to;
  }

  // Interpolates between four cells: top left, top right, bottom left, bottom right.
  POINTOPS_INLINE A sample(A a, A b, A c, A d) const {
    return lerp(lerp(a, b, fx), lerp(c, d, fx), fy);
  }

  // The adjoint of `sample`: the gradient of window cell (i, j), gathered from the four samples
  // that read it. `grad(i, j)` is the gradient of a sample, and zero for one that does not exist.
  template <typename Grad>
  POINTOPS_INLINE A cell_grad(int i, int j, Grad grad) const {
    return lerp(lerp(grad(i, j), grad(i - 1, j), fx), lerp(grad(i, j - 1), grad(i - 1, j - 1), fx),
                fy);
  }
};

// The shapes and coordinates of one call. A pair is one entry of the batch: two images.
struct Lookup {
  int pairs;
  int height, width;  // Of the first image.
  int height2, width2;
  int levels;
  int radius;
  const void* coords;  // (pairs, 2, height, width)
  bool double_coords;  // float64, not float32.

  POINTOPS_INLINE int side() const { return 2 * radius + 1; }
  POINTOPS_INLINE int64_t pixels() const { return int64_t{height} * width; }

  POINTOPS_INLINE Level level(int number) const {
    Level level{height2, width2, 0};
    for (int i = 0; i < number; ++i)
      level = {level.height / 2, level.width / 2, level.cell(0, level.height)};
    return level;
  }

  template <typename A>
  POINTOPS_INLINE WindowOrigin<A> origin(int pair, int pixel, int level) const {
    return double_coords ? origin_from<A>(static_cast<const double*>(coords), pair, pixel, level)
                         : origin_from<A>(static_cast<const float*>(coords), pair, pixel, level);
  }

  // The offset of a sample in (pairs, levels, side, side, height, width). i runs along x.
  POINTOPS_INLINE int64_t sample_offset(int pair, int level, int i, int j, int pixel) const {
    return (((int64_t{pair} * levels + level) * side() + i) * side() + j) * pixels() + pixel;
  }

 private:
  template <typename A, typename T>
  POINTOPS_INLINE WindowOrigin<A> origin_from(const T* values, int pair, int pixel,
                                              int level) const {
    const T level_scale = T{1} / static_cast<T>(1 << level);
    const T x = values[2 * pixels() * pair + pixel] * level_scale;
    const T y = values[2 * pixels() * pair + pixels() + pixel] * level_scale;
    const auto fx = static_cast<A>(x - std::floor(x));
    const auto fy = static_cast<A>(y - std::floor(y));
    // The window of a non-finite coordinate lies on the level, so that NaN reaches the gradients.
    if (std::isnan(fx + fy)) return {0, 0, fx + fy, fx + fy};
    const auto first_cell = [&](T at) {
      return std::abs(at) < kOutOfBounds ? static_cast<int>(std::floor(at)) - radius : kOutOfBounds;
    };
    return {first_cell(x), first_cell(y), fx, fy};
  }
};

template <typename F>
struct Volume {
  const F* values;  // (pairs, pixels, cells)
  int64_t cells;
};

// Feature maps have a channel-blocked layout, like oneDNN's nChw16c: the channels are split into
// blocks of 64 bytes, padded with zeros, and the block is the innermost axis. So one block of a row
// of a window is one contiguous read.
constexpr int kChannelBlockBytes = 64;

template <typename F>
struct Maps {
  static constexpr int kBlockChannels = kChannelBlockBytes / sizeof(F);

  const F* first;   // (frames, channel_blocks, pixels, kBlockChannels)
  const F* second;  // (frames, channel_blocks, cells, kBlockChannels)
  int channel_blocks;
  int64_t pixels;
  int64_t cells;
  Indices frames;  // (pairs, 2): the frames of each pair. If null, pair n uses frame n.
  int frame_counts[2];
  Accumulator<F> scale;

  // Where a pair's frame begins in `first`, and in `second`.
  POINTOPS_INLINE int64_t first_offset(int pair) const {
    return frame(pair, 0) * channel_blocks * pixels * kBlockChannels;
  }
  POINTOPS_INLINE int64_t second_offset(int pair) const {
    return frame(pair, 1) * channel_blocks * cells * kBlockChannels;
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

// The forward pass and the coordinates' backward pass need the same windows, so they share their
// kernels. The forward pass sets only `samples`, and the backward pass only the other two members.
template <typename F>
struct Output {
  F* samples;
  const F* grad;  // Of the samples.
  // (partial sums, pairs, 2, pixels). The caller zeroes it, and adds up the partial sums.
  Accumulator<F>* coord_grads;
};

// One partial sum of the gradient of a pixel's coordinates.
template <typename A>
struct CoordGrad {
  A x = 0;
  A y = 0;

  POINTOPS_INLINE void add(const WindowOrigin<A>& origin, A grad, A a, A b, A c, A d) {
    x += grad * origin.lerp(b - a, d - c, origin.fy);
    y += grad * origin.lerp(c - a, d - b, origin.fx);
  }

  template <typename F>
  POINTOPS_INLINE void store(const Lookup& lookup, const Output<F>& output, int64_t partial,
                             int pair, int level, int pixel) const {
    A* grads = output.coord_grads + (partial * lookup.pairs + pair) * 2 * lookup.pixels() + pixel;
    grads[0] = x / static_cast<A>(1 << level);
    grads[lookup.pixels()] = y / static_cast<A>(1 << level);
  }
};

// CUDA kernels split a large window into subwindows of up to this many samples a side, to bound a
// thread block's shared memory. Two threads share each pixel's samples.
constexpr int kSubwindowSide = 9;
constexpr int kThreadsPerPixel = 2;

POINTOPS_INLINE int subwindows_per_side(const Lookup& lookup) {
  return ceil_div(lookup.side(), kSubwindowSide);
}

// A pixel has one partial sum for each level, subwindow and thread, so that no atomics are needed.
inline int64_t partial_sum_count(const Lookup& lookup) {
  return int64_t{lookup.levels} * subwindows_per_side(lookup) * subwindows_per_side(lookup) *
         kThreadsPerPixel;
}

// `Source` is `Volume<F>` or `Maps<F>`.
template <typename Source, typename F>
void look_up(Cpu cpu, const Lookup& lookup, const Source& source, const Output<F>& output);
template <typename Source, typename F>
void look_up(const Cuda& cuda, const Lookup& lookup, const Source& source, const Output<F>& output);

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

// Calls `write(cell index, gradient)` for cells `first`, `first + step`, ... of a pixel's window,
// where they lie inside the level.
template <typename F, typename Write>
POINTOPS_INLINE void for_each_cell_grad(const Lookup& lookup, const F* grad, int pair, int pixel,
                                        int level_number, int first, int step, Write write) {
  using A = Accumulator<F>;
  const Level level = lookup.level(level_number);
  const auto origin = lookup.origin<A>(pair, pixel, level_number);
  const int side = lookup.side();
  const F* sample_grads = grad + lookup.sample_offset(pair, level_number, 0, 0, pixel);
  const auto grad_of = [&](int i, int j) {
    const bool exists = i >= 0 && j >= 0 && i < side && j < side;
    return exists ? static_cast<A>(sample_grads[(i * side + j) * lookup.pixels()]) : 0;
  };
  for (int cell = first; cell < (side + 1) * (side + 1); cell += step) {
    const int j = cell / (side + 1);
    const int i = cell - j * (side + 1);
    if (!level.contains(origin.x + i, origin.y + j)) continue;
    write(level.cell(origin.x + i, origin.y + j), origin.cell_grad(i, j, grad_of));
  }
}

}  // namespace pointops::correlation
