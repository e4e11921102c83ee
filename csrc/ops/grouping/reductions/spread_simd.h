// The loop of `spread`.

template <typename F>
void spread_rows(const grouping::Spread<F> job, int begin, int end) {
  using A = Accumulator<F>;
  using Bits = std::conditional_t<sizeof(F) == 2, uint16_t, F>;  // Selects halves unconverted.
  const int64_t channels = job.channels;
  for (int row = begin; row < end; ++row) {
    F* to = job.grad_features + row * channels;
    const int64_t group = job.index[row];
    if (group < 0 || group >= job.groups) {
      std::fill_n(to, channels, F{});
      continue;
    }
    const F* grad = job.grad + group * channels;
    if (grouping::is_extreme(job.reduction)) {
      const int* winners = job.record + group * channels;
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c) {
        const Bits value = reinterpret_cast<const Bits*>(grad)[c];
        reinterpret_cast<Bits*>(to)[c] = winners[c] == row ? value : Bits{0};
      }
    } else {
      const A share = job.reduction == grouping::Reduction::kMean ? A{1} / job.record[group] : 1;
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c)
        to[c] = static_cast<F>(static_cast<A>(grad[c]) * share);
    }
  }
}
