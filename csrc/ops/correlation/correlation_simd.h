// The CPU kernels: plain loops over a group of pixels or a block of channels, which the compiler
// vectorises for each instruction set.

using correlation::Level;
using correlation::Lookup;
using correlation::WindowOrigin;

constexpr int kGroupPixels = 16;  // The pixels that are interpolated together.

// Both overloads of `correlations_of` return a function `value(cell)`: the correlation of one pixel
// with a cell.
template <typename F>
POINTOPS_INLINE auto correlations_of(const Lookup& lookup, const correlation::Volume<F>& volume,
                                     int pair, int pixel) {
  const F* slice = volume.values + (pair * lookup.pixels() + pixel) * volume.cells;
  return [slice](int64_t cell) { return static_cast<Accumulator<F>>(slice[cell]); };
}

template <typename F>
POINTOPS_INLINE Accumulator<F> dot(const correlation::Maps<F>& maps, const F* first,
                                   const F* second) {
  using A = Accumulator<F>;
  constexpr int kBlockChannels = correlation::Maps<F>::kBlockChannels;
  A sums[kBlockChannels] = {};
  for (int block = 0; block < maps.channel_blocks;
       ++block, first += maps.pixels * kBlockChannels, second += maps.cells * kBlockChannels) {
#pragma omp simd
    for (int k = 0; k < kBlockChannels; ++k)
      sums[k] += static_cast<A>(first[k]) * static_cast<A>(second[k]);
  }
  Vec<A> total{};
  for (int k = 0; k < kBlockChannels; k += kLanes<A>) total += load(sums + k);
  return lane_sum(total) * maps.scale;
}

template <typename F>
POINTOPS_INLINE auto correlations_of(const Lookup& /*lookup*/, const correlation::Maps<F>& maps,
                                     int pair, int pixel) {
  constexpr int64_t kBlockChannels = correlation::Maps<F>::kBlockChannels;
  const F* first = maps.first + maps.first_offset(pair) + pixel * kBlockChannels;
  const F* second = maps.second + maps.second_offset(pair);
  return [=, &maps](int64_t cell) { return dot(maps, first, second + cell * kBlockChannels); };
}

// The windows of a group of pixels, as (rows, columns, pixels), so that vectors run across pixels.
template <typename A>
class Windows {
 public:
  explicit Windows(const Lookup& lookup)
      : size_(lookup.side() + 1), cells_(int64_t{size_} * size_ * kGroupPixels) {}

  A* at(int i, int j) { return &cells_[(int64_t{j} * size_ + i) * kGroupPixels]; }
  WindowOrigin<A> origin(int p) const { return {0, 0, fx_[p], fy_[p]}; }

  template <typename Source>
  void fill(const Lookup& lookup, const Source& source, int pair, int level_number, int first,
            int count) {
    const Level level = lookup.level(level_number);
    std::fill(cells_.begin(), cells_.end(), A{0});
    for (int p = 0; p < count; ++p) {
      const auto origin = lookup.origin<A>(pair, first + p, level_number);
      fx_[p] = origin.fx;
      fy_[p] = origin.fy;
      const auto value = correlations_of(lookup, source, pair, first + p);
      const int end = std::min(size_, level.width - origin.x);
      for (int j = std::max(0, -origin.y); j < std::min(size_, level.height - origin.y); ++j) {
        for (int i = std::max(0, -origin.x); i < end; ++i)
          at(i, j)[p] = value(level.cell(origin.x + i, origin.y + j));
      }
    }
  }

 private:
  int size_;
  std::vector<A> cells_;
  A fx_[kGroupPixels] = {};
  A fy_[kGroupPixels] = {};
};

template <typename Source, typename F>
void look_up_pixels(const Lookup& lookup, const Source& source,
                    const correlation::Output<F>& output, int pair, int level, int begin, int end) {
  using A = Accumulator<F>;
  Windows<A> windows(lookup);
  for (int first = begin; first < end; first += kGroupPixels) {
    const int count = std::min(kGroupPixels, end - first);
    windows.fill(lookup, source, pair, level, first, count);
    correlation::CoordGrad<A> coord_grads[kGroupPixels];
    for (int i = 0; i < lookup.side(); ++i) {
      for (int j = 0; j < lookup.side(); ++j) {
        const int64_t sample = lookup.sample_offset(pair, level, i, j, first);
        const A* top = windows.at(i, j);
        const A* bottom = windows.at(i, j + 1);
        if (output.samples != nullptr) {
#pragma omp simd
          for (int p = 0; p < count; ++p) {
            output.samples[sample + p] = windows.origin(p).sample(
                top[p], top[p + kGroupPixels], bottom[p], bottom[p + kGroupPixels]);
          }
          continue;
        }
        for (int p = 0; p < count; ++p) {
          coord_grads[p].add(windows.origin(p), output.grad[sample + p], top[p],
                             top[p + kGroupPixels], bottom[p], bottom[p + kGroupPixels]);
        }
      }
    }
    for (int p = 0; p < count && output.samples == nullptr; ++p)
      coord_grads[p].store(lookup, output, level, pair, level, first + p);
  }
}

// Adds one pair's gradients to channel blocks [begin, end) of both maps.
template <typename F>
void add_map_grads(const Lookup& lookup, const correlation::Maps<F>& maps,
                   const correlation::MapGrads<F>& grads, int pair, int begin, int end) {
  using A = Accumulator<F>;
  constexpr int kBlockChannels = correlation::Maps<F>::kBlockChannels;
  std::vector<std::pair<int64_t, A>> cells;
  for (int pixel = 0; pixel < maps.pixels; ++pixel) {
    cells.clear();
    for (int level = 0; level < lookup.levels; ++level) {
      for_each_cell_grad(lookup, grads.grad, pair, pixel, level, 0, 1, [&](int64_t cell, A grad) {
        cells.emplace_back(cell * kBlockChannels, grad * maps.scale);
      });
    }
    for (int block = begin; block < end; ++block) {
      const int64_t first =
          maps.first_offset(pair) + (block * maps.pixels + pixel) * kBlockChannels;
      const int64_t second = maps.second_offset(pair) + block * maps.cells * kBlockChannels;
      A pixel_features[kBlockChannels];
      A sums[kBlockChannels] = {};
      std::copy_n(maps.first + first, kBlockChannels, pixel_features);
      for (const auto& cell : cells) {
        const F* cell_features = maps.second + second + cell.first;
        A* cell_feature_grads = grads.second + second + cell.first;
        const A weight = cell.second;
#pragma omp simd
        for (int k = 0; k < kBlockChannels; ++k) {
          sums[k] += weight * static_cast<A>(cell_features[k]);
          cell_feature_grads[k] += weight * pixel_features[k];
        }
      }
      for (int k = 0; k < kBlockChannels; ++k) grads.first[first + k] += sums[k];
    }
  }
}
