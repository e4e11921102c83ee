// Weighted sums and dot products of rows. `begin` and `end` count over the whole batch.

template <typename F>
struct Term {
  const F* row;  // Null for an empty slot.
  Accumulator<F> weight;
};

// Adds `kWidth` channels of terms `begin` to `end` into `sum`, which can stay in registers.
template <int kWidth, typename A, typename Terms>
POINTOPS_INLINE void add_terms(const Terms& term_at, int begin, int end, int channel,
                               A (&sum)[kWidth]) {
  for (int i = begin; i < end; ++i) {
    const auto term = term_at(i);
    if (term.row == nullptr) continue;
#pragma omp simd
    for (int c = 0; c < kWidth; ++c) sum[c] += term.weight * static_cast<A>(term.row[channel + c]);
  }
}

// Writes the sum of terms `begin` to `end`, in tiles of `kWidth` channels and then narrower ones.
template <int kWidth = 64, typename F, typename Terms>
POINTOPS_INLINE void write_sum(const Terms& term_at, int begin, int end, int channels, F* to,
                               int channel = 0) {
  using A = Accumulator<F>;
  for (; channel + kWidth <= channels; channel += kWidth) {
    A sum[kWidth] = {};
    if (end - begin <= grouping::kTermsPerPartialSum) {
      add_terms(term_at, begin, end, channel, sum);
    } else {
      double total[kWidth] = {};
      for (int first = begin; first < end; first += grouping::kTermsPerPartialSum) {
        A partial[kWidth] = {};
        add_terms(term_at, first, std::min(first + grouping::kTermsPerPartialSum, end), channel,
                  partial);
        for (int c = 0; c < kWidth; ++c) total[c] += partial[c];
      }
      for (int c = 0; c < kWidth; ++c) sum[c] = static_cast<A>(total[c]);
    }
#pragma omp simd
    for (int c = 0; c < kWidth; ++c) to[channel + c] = static_cast<F>(sum[c]);
  }
  // 64, 16, 4, 3, 1: coordinates and colours take one pass.
  constexpr int kNarrower = kWidth > 4 ? kWidth / 4 : kWidth == 4 ? 3 : 1;
  if constexpr (kWidth > 1) {
    if (channel < channels) write_sum<kNarrower>(term_at, begin, end, channels, to, channel);
  }
}

template <typename F>
void interpolate_queries(const grouping::Layout layout, const grouping::Interpolate<F> job,
                         int cloud, int begin, int end) {
  const int64_t channels = layout.channels;
  const F* features = job.features + channels * cloud * layout.rows_per_cloud;
  const auto term_at = [&](int slot) {
    const int64_t row = layout.idx[slot];
    return Term<F>{row < 0 ? nullptr : features + row * channels, job.weight[slot]};
  };
  for (int query = begin; query < end; ++query) {
    write_sum(term_at, query * layout.slots_per_query, (query + 1) * layout.slots_per_query,
              layout.channels, job.interpolated + query * channels);
  }
}

template <typename F>
POINTOPS_INLINE Accumulator<F> dot(const F* first, const F* second, int channels) {
  using A = Accumulator<F>;
  constexpr int kWidth = kLanes<A>;
  A total = 0;
  int channel = 0;
  if (channels >= kWidth) {
    A sums[kWidth] = {};
    for (; channel + kWidth <= channels; channel += kWidth) {
#pragma omp simd
      for (int c = 0; c < kWidth; ++c)
        sums[c] += static_cast<A>(first[channel + c]) * static_cast<A>(second[channel + c]);
    }
    total = lane_sum(load(sums));
  }
  for (; channel < channels; ++channel)
    total += static_cast<A>(first[channel]) * static_cast<A>(second[channel]);
  return total;
}

template <typename F>
void multiply_rows(const grouping::Layout layout, const grouping::DotProducts<F> job, int cloud,
                   int begin, int end) {
  const int64_t channels = layout.channels;
  const F* features = job.features + channels * cloud * layout.rows_per_cloud;
  for (int query = begin, slot = begin * layout.slots_per_query; query < end; ++query) {
    for (int k = 0; k < layout.slots_per_query; ++k, ++slot) {
      const int64_t row = layout.idx[slot];
      job.grad_weight[slot] =
          row < 0 ? 0
                  : dot(job.grad + query * channels, features + row * channels, layout.channels);
    }
  }
}
