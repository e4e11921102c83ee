// The CPU kernels, for pixels [begin, end). The loops along a row are vectorised by the compiler.

using stereo::Shape;

template <typename F>
void pool_rows(const Shape& shape, const F* volume, F* coarse, int begin, int end) {
  using A = Accumulator<F>;
  std::vector<A> buffer(int64_t{2} * shape.width2);
  F* means = coarse + int64_t{begin} * shape.coarse_start(shape.levels);
  for (int pixel = begin; pixel < end; ++pixel) {
    A* finer = buffer.data();
    const F* row = volume + int64_t{pixel} * shape.width2;
    for (int x = 0; x < shape.width2; ++x) finer[x] = static_cast<A>(row[x]);
    for (int level = 1; level < shape.levels; ++level) {
      A* coarser = finer + shape.width(level - 1);
      const int64_t width = shape.width(level);
#pragma omp simd
      for (int64_t cell = 0; cell < width; ++cell) {
        coarser[cell] = (finer[2 * cell] + finer[2 * cell + 1]) * A{0.5};
        means[cell] = static_cast<F>(coarser[cell]);
      }
      finer = coarser;
      means += width;
    }
  }
}

template <typename F>
void sample_windows(const Shape& shape, const stereo::Pyramid<F>& pyramid, stereo::Coords coords,
                    F* samples, int begin, int end) {
  // The windows are scattered in memory, so the hardware prefetcher cannot predict them.
  constexpr int kPrefetchDistance = 16;
  for (int level = 0; level < shape.levels; ++level) {
    for (int pixel = begin; pixel < end; ++pixel) {
      if (const int ahead = pixel + kPrefetchDistance; ahead < end) {
        const int first = coords.window<float>(ahead, level, shape.radius).first;
        const F* row = pyramid.row(shape, ahead, level);
        __builtin_prefetch(row + std::clamp(first, 0, shape.width(level)));
        __builtin_prefetch(row + std::clamp(first + shape.side(), 0, shape.width(level)));
      }
      sample_window(shape, pyramid, coords, pixel, level, samples);
    }
  }
}

template <typename F>
void write_coord_grads(const Shape& shape, const stereo::Pyramid<F>& pyramid,
                       const stereo::LookupGrad<F>& lookup, Accumulator<F>* coord_grads, int begin,
                       int end) {
  for (int pixel = begin; pixel < end; ++pixel)
    coord_grads[pixel] = coord_grad(shape, pyramid, lookup, pixel);
}

// From the coarsest level down: sums the windows of all lookups, then hands each cell's sum on to
// the two that it averaged.
template <typename F>
void write_volume_grad(const Shape& shape, const stereo::LookupGrads<F>& grads, F* volume_grad,
                       int begin, int end) {
  using A = Accumulator<F>;
  const int pixels = end - begin;
  std::vector<A> sums;
  std::vector<A> coarser;
  std::vector<int64_t> first_samples(pixels);
  for (int level = shape.levels - 1; level >= 0; --level) {
    const int64_t width = shape.width(level);
    std::swap(sums, coarser);
    sums.assign(pixels * width, A{0});
    for (int p = 0; p < pixels; ++p) {
      first_samples[p] = shape.first_sample(begin + p, level);
      if (level + 1 == shape.levels) continue;
      const A* from = coarser.data() + p * (width / 2);
      A* to = sums.data() + p * width;
#pragma omp simd
      for (int64_t cell = 0; cell < width / 2; ++cell)
        to[2 * cell] = to[2 * cell + 1] = from[cell] * A{0.5};
    }
    for (int i = 0; i < grads.count; ++i) {
      for (int p = 0; p < pixels; ++p) {
        add_window_grad(shape, grads.lookups[i], begin + p, level, first_samples[p], 0,
                        shape.width(level), sums.data() + p * width);
      }
    }
  }
  F* rows = volume_grad + int64_t{begin} * shape.width2;
  for (size_t i = 0; i < sums.size(); ++i) rows[i] = static_cast<F>(sums[i]);
}
