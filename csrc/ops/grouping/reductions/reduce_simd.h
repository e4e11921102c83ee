// The loops of `reduce`. A piece is at most `kTermsPerPartialSum` consecutive positions of a group.

// Adds `kWidth` channels of the piece's terms into `values`, or keeps the greatest, and returns the
// number of terms.
template <bool kIsExtreme, int kWidth, typename F>
POINTOPS_INLINE int combine_terms(const grouping::CpuJob<F>& job, int begin, int end, int channel,
                                  grouping::Wide<F> (&values)[kWidth], int (&winners)[kWidth]) {
  using A = grouping::Wide<F>;
  constexpr int kTermsAhead = 12;  // The rows may lie anywhere, so they are fetched early.
  constexpr int kPerCacheLine = 64 / sizeof(F);
  const auto mirror = job.mirror;
  int terms = 0;
  for (int position = begin; position < end; ++position) {
    if (job.groups.slots != nullptr && job.end - position > kTermsAhead) {
      const F* ahead = job.row_of(larger(job.groups.slots[position + kTermsAhead], 0)) + channel;
      for (int c = 0; c < kWidth; c += kPerCacheLine) __builtin_prefetch(ahead + c);
    }
    const int slot = job.groups.slots == nullptr ? position : job.groups.slots[position];
    if (slot < 0) continue;
    const F* row = job.row_of(slot) + channel;
    if constexpr (kIsExtreme) {
      const int is_first = terms == 0;
#pragma omp simd
      for (int c = 0; c < kWidth; ++c) {
        const A value = mirror(static_cast<A>(row[c]));
        const int wins = is_first | static_cast<int>(grouping::exceeds(value, values[c]));
        values[c] = wins ? value : values[c];
        winners[c] = wins ? slot : winners[c];
      }
    } else {
      const A weight = job.weights == nullptr ? 1 : job.weights[slot];
#pragma omp simd
      for (int c = 0; c < kWidth; ++c) {
        values[c] = grouping::plus(values[c], weight * static_cast<A>(row[c]));
      }
    }
    ++terms;
  }
  return terms;
}

// Reduces a piece into row `row` of `to`, in tiles of channels whose state stays in registers.
template <bool kIsExtreme, int kWidth = 64, typename F, typename To>
POINTOPS_INLINE int reduce_piece(const grouping::CpuJob<F>& job, int begin, int end,
                                 const grouping::Reduced<To>& to, int64_t row, int channel = 0) {
  using A = grouping::Wide<F>;
  const int channels = job.terms.channels;
  int terms = 0;
  for (; channel + kWidth <= channels; channel += kWidth) {
    A values[kWidth] = {};
    int winners[kWidth] = {};
    terms = combine_terms<kIsExtreme, kWidth>(job, begin, end, channel, values, winners);
    const int64_t first = row * channels + channel;
    if constexpr (kIsExtreme) {
      for (int c = 0; c < kWidth; ++c) values[c] = terms == 0 ? 0 : job.mirror(values[c]);
      if (to.record != nullptr) {
        for (int c = 0; c < kWidth; ++c) to.record[first + c] = terms == 0 ? -1 : winners[c];
      }
    } else if (to.reduction == grouping::Reduction::kMean) {
      for (int c = 0; c < kWidth; ++c) values[c] /= static_cast<A>(larger(terms, 1));
      to.record[row] = terms;
    }
#pragma omp simd
    for (int c = 0; c < kWidth; ++c) to.values[first + c] = static_cast<To>(values[c]);
  }
  if constexpr (kWidth > 1) {
    // 64, 16, 4, 3, 1: coordinates and colours take one pass.
    constexpr int kNarrower = kWidth > 4 ? kWidth / 4 : kWidth == 4 ? 3 : 1;
    if (channel < channels) {
      return reduce_piece<kIsExtreme, kNarrower>(job, begin, end, to, row, channel);
    }
  }
  return terms;
}

// Writes the groups from `first` to `last` that are one piece, or empty.
template <typename F>
void reduce_short_groups(const grouping::CpuJob<F> job, const grouping::Reduced<F> reduced,
                         int first, int last) {
  for (int group = first; group < last; ++group) {
    const int begin = job.groups.offsets[group];
    const int end = job.groups.offsets[group + 1];
    if (end - begin > grouping::kTermsPerPartialSum) continue;
    grouping::is_extreme(reduced.reduction) ? reduce_piece<true>(job, begin, end, reduced, group)
                                            : reduce_piece<false>(job, begin, end, reduced, group);
  }
}

// Returns the number of terms.
template <typename F>
int reduce_one_piece(const grouping::CpuJob<F> job, int begin, int end,
                     const grouping::Reduced<grouping::Wide<F>> partials, int64_t piece) {
  return grouping::is_extreme(partials.reduction)
             ? reduce_piece<true>(job, begin, end, partials, piece)
             : reduce_piece<false>(job, begin, end, partials, piece);
}
