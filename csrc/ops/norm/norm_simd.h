// The norm's loops over one tile. Sums are taken in float64.

using norm::kMaxLanes;
using norm::Tile;
using norm::Tiles;

// Two sums for each lane of a tile.
struct LaneSums {
  alignas(64) double first[kMaxLanes], second[kMaxLanes];

  explicit LaneSums(const Tile& tile) {
    std::fill_n(first, tile.lanes, 0);
    std::fill_n(second, tile.lanes, 0);
  }

  POINTOPS_NOINLINE void add_to(const Tile& tile, norm::SumPair* sums) const {
    tile.for_each_lane([&](int lane, int channel) {
      sums[channel].first += first[lane];
      sums[channel].second += second[lane];
    });
  }
};

// Each lane's part of the transform, and of the corrections if there are any.
template <typename F>
struct LaneLines {
  using A = Accumulator<F>;
  alignas(64) A mean[kMaxLanes], scale[kMaxLanes], bias[kMaxLanes];
  alignas(64) A offset[kMaxLanes], slope[kMaxLanes];

  POINTOPS_NOINLINE LaneLines(const Tile& tile, const norm::Transform<F>& transform,
                              const norm::Correction<A>* corrections = nullptr) {
    norm::Line<A> lines[kMaxLanes];
    for (int i = 0; i < tile.channels; ++i) lines[i] = transform.line(tile.first_channel + i);
    tile.for_each_lane([&](int lane, int channel) {
      const norm::Line<A>& line = lines[channel - tile.first_channel];
      mean[lane] = line.mean;
      scale[lane] = line.scale;
      bias[lane] = line.bias;
      if (corrections == nullptr) return;
      offset[lane] = corrections[channel].offset;
      slope[lane] = corrections[channel].slope;
    });
  }

  POINTOPS_INLINE A operator()(int lane, A x) const {
    return norm::Line<A>{mean[lane], scale[lane], bias[lane]}(x);
  }
  POINTOPS_INLINE A correction(int lane, A x) const {
    return norm::Correction<A>{offset[lane], slope[lane]}(x - mean[lane]);
  }
};

template <typename F>
POINTOPS_INLINE Accumulator<F> widen(F value) {
  return static_cast<Accumulator<F>>(value);
}

template <typename F>
void sum_moments(const Tiles& tiles, const Tile& tile, const norm::Input<F> input,
                 const double* pivots, norm::SumPair* totals) {
  LaneSums sums(tile);
  alignas(64) double pivot[kMaxLanes];
  tile.for_each_lane([&](int lane, int channel) { pivot[lane] = pivots[channel]; });
  for (int64_t number = tile.begin; number < tile.end; ++number) {
    const Tiles::Span span = tiles.span(tile, number);
    if (input.mask != nullptr && input.mask[span.row] == 0) continue;
    const F* x = input.x + span.offset;
#pragma omp simd
    for (int i = 0; i < span.lanes; ++i) {
      const double gap = widen(x[i]) - pivot[i];
      sums.first[i] += gap;
      sums.second[i] += gap * gap;
    }
  }
  sums.add_to(tile, totals);
}

template <bool kHasResidual, typename F>
void write_normalized(const Tiles& tiles, const Tile& tile, const norm::Forward<F> job) {
  const LaneLines<F> lines(tile, job.transform);
  for (int64_t number = tile.begin; number < tile.end; ++number) {
    const Tiles::Span span = tiles.span(tile, number);
    if (job.input.mask != nullptr && job.input.mask[span.row] == 0) {
      std::fill_n(job.y + span.offset, span.lanes, F{});
      continue;
    }
#pragma omp simd
    for (int i = 0; i < span.lanes; ++i) {
      auto value = lines(i, widen(job.input.x[span.offset + i]));
      if (kHasResidual) value += widen(job.input.residual[span.offset + i]);
      job.y[span.offset + i] = static_cast<F>(job.transform.activate(value));
    }
  }
}

// The gradient behind the ReLU.
template <bool kHasResidual, typename F>
POINTOPS_INLINE Accumulator<F> gated(const norm::Backward<F>& job, const LaneLines<F>& lines,
                                     int64_t offset, int lane) {
  auto value = lines(lane, widen(job.input.x[offset + lane]));
  if (kHasResidual) value += widen(job.input.residual[offset + lane]);
  return job.transform.gate(value, widen(job.grad[offset + lane]));
}

template <bool kHasResidual, typename F>
void sum_terms(const Tiles& tiles, const Tile& tile, const norm::Backward<F> job,
               norm::SumPair* totals) {
  const LaneLines<F> lines(tile, job.transform);
  LaneSums sums(tile);
  for (int64_t number = tile.begin; number < tile.end; ++number) {
    const Tiles::Span span = tiles.span(tile, number);
    if (job.input.mask != nullptr && job.input.mask[span.row] == 0) continue;
#pragma omp simd
    for (int i = 0; i < span.lanes; ++i) {
      const auto grad = gated<kHasResidual>(job, lines, span.offset, i);
      sums.first[i] += grad;
      sums.second[i] += grad * (widen(job.input.x[span.offset + i]) - lines.mean[i]);
    }
  }
  sums.add_to(tile, totals);
}

template <bool kHasResidual, typename F>
void write_terms(const Tiles& tiles, const Tile& tile, const norm::Backward<F> job) {
  const LaneLines<F> lines(tile, job.transform, job.sink.corrections);
  for (int64_t number = tile.begin; number < tile.end; ++number) {
    const Tiles::Span span = tiles.span(tile, number);
    if (job.input.mask != nullptr && job.input.mask[span.row] == 0) {
      std::fill_n(job.grad_x + span.offset, span.lanes, F{});
      if (kHasResidual) std::fill_n(job.grad_residual + span.offset, span.lanes, F{});
      continue;
    }
#pragma omp simd
    for (int i = 0; i < span.lanes; ++i) {
      const auto grad = gated<kHasResidual>(job, lines, span.offset, i);
      const auto correction = lines.correction(i, widen(job.input.x[span.offset + i]));
      job.grad_x[span.offset + i] = static_cast<F>(lines.scale[i] * grad + correction);
      if (kHasResidual) job.grad_residual[span.offset + i] = static_cast<F>(grad);
    }
  }
}
