// The CPU kernels: plain loops over a run of pixels or a slab's channels, which the compiler
// vectorises for each instruction set.

using correlation::Level;
using correlation::Lookup;
using correlation::Spot;

constexpr int kRun = 16;  // The pixels that are interpolated together.

// Each returns `value(cell)`, the correlation of one pixel with a cell.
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
  constexpr int kSlab = correlation::Maps<F>::kSlab;
  A sums[kSlab] = {};
  for (int slab = 0; slab < maps.slabs;
       ++slab, first += maps.pixels * kSlab, second += maps.cells * kSlab) {
#pragma omp simd
    for (int k = 0; k < kSlab; ++k) sums[k] += static_cast<A>(first[k]) * static_cast<A>(second[k]);
  }
  Vec<A> total{};
  for (int k = 0; k < kSlab; k += kLanes<A>) total += load(sums + k);
  return lane_sum(total) * maps.scale;
}

template <typename F>
POINTOPS_INLINE auto correlations_of(const Lookup& /*lookup*/, const correlation::Maps<F>& maps,
                                     int pair, int pixel) {
  constexpr int64_t kSlab = correlation::Maps<F>::kSlab;
  const F* first = maps.first + maps.first_offset(pair) + pixel * kSlab;
  const F* second = maps.second + maps.second_offset(pair);
  return [=, &maps](int64_t cell) { return dot(maps, first, second + cell * kSlab); };
}

// The windows of a run of pixels, with the pixels side by side.
template <typename A>
class Windows {
 public:
  explicit Windows(const Lookup& lookup)
      : size_(lookup.side() + 1), cells_(int64_t{size_} * size_ * kRun) {}

  A* at(int i, int j) { return &cells_[(int64_t{j} * size_ + i) * kRun]; }
  Spot<A> spot(int p) const { return {0, 0, fx_[p], fy_[p]}; }

  template <typename Source>
  void fill(const Lookup& lookup, const Source& source, int pair, int level_number, int first,
            int count) {
    const Level level = lookup.level(level_number);
    std::fill(cells_.begin(), cells_.end(), A{0});
    for (int p = 0; p < count; ++p) {
      const auto spot = lookup.spot<A>(pair, first + p, level_number);
      fx_[p] = spot.fx;
      fy_[p] = spot.fy;
      const auto value = correlations_of(lookup, source, pair, first + p);
      const int end = std::min(size_, level.width - spot.x);
      for (int j = std::max(0, -spot.y); j < std::min(size_, level.height - spot.y); ++j) {
        for (int i = std::max(0, -spot.x); i < end; ++i)
          at(i, j)[p] = value(level.cell(spot.x + i, spot.y + j));
      }
    }
  }

 private:
  int size_;
  std::vector<A> cells_;
  A fx_[kRun] = {};
  A fy_[kRun] = {};
};

template <typename Source, typename F>
void look_up_pixels(const Lookup& lookup, const Source& source, const correlation::Sink<F>& sink,
                    int pair, int level, int begin, int end) {
  using A = Accumulator<F>;
  Windows<A> windows(lookup);
  for (int first = begin; first < end; first += kRun) {
    const int count = std::min(kRun, end - first);
    windows.fill(lookup, source, pair, level, first, count);
    correlation::Slope<A> slopes[kRun];
    for (int i = 0; i < lookup.side(); ++i) {
      for (int j = 0; j < lookup.side(); ++j) {
        const int64_t sample = lookup.sample(pair, level, i, j, first);
        const A* top = windows.at(i, j);
        const A* bottom = windows.at(i, j + 1);
        if (sink.samples != nullptr) {
#pragma omp simd
          for (int p = 0; p < count; ++p) {
            sink.samples[sample + p] =
                windows.spot(p).sample(top[p], top[p + kRun], bottom[p], bottom[p + kRun]);
          }
          continue;
        }
        for (int p = 0; p < count; ++p) {
          slopes[p].add(windows.spot(p), sink.grad[sample + p], top[p], top[p + kRun], bottom[p],
                        bottom[p + kRun]);
        }
      }
    }
    for (int p = 0; p < count && sink.samples == nullptr; ++p)
      slopes[p].store(lookup, sink, level, pair, level, first + p);
  }
}

// Adds one pair's gradients to slabs `begin` to `end` of both maps.
template <typename F>
void add_map_grads(const Lookup& lookup, const correlation::Maps<F>& maps,
                   const correlation::MapGrads<F>& grads, int pair, int begin, int end) {
  using A = Accumulator<F>;
  constexpr int kSlab = correlation::Maps<F>::kSlab;
  std::vector<std::pair<int64_t, A>> cells;
  for (int pixel = 0; pixel < maps.pixels; ++pixel) {
    cells.clear();
    for (int level = 0; level < lookup.levels; ++level) {
      for_each_cell_grad(lookup, grads.grad, pair, pixel, level, 0, 1, [&](int64_t cell, A grad) {
        cells.emplace_back(cell * kSlab, grad * maps.scale);
      });
    }
    for (int slab = begin; slab < end; ++slab) {
      const int64_t first = maps.first_offset(pair) + (slab * maps.pixels + pixel) * kSlab;
      const int64_t second = maps.second_offset(pair) + slab * maps.cells * kSlab;
      A own[kSlab];
      A sums[kSlab] = {};
      std::copy_n(maps.first + first, kSlab, own);
      for (const auto& cell : cells) {
        const F* other = maps.second + second + cell.first;
        A* other_grad = grads.second + second + cell.first;
        const A weight = cell.second;
#pragma omp simd
        for (int k = 0; k < kSlab; ++k) {
          sums[k] += weight * static_cast<A>(other[k]);
          other_grad[k] += weight * own[k];
        }
      }
      for (int k = 0; k < kSlab; ++k) grads.first[first + k] += sums[k];
    }
  }
}
