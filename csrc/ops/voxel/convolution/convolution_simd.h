// The CPU's products. Both the convolution and the weight's gradient come down to one small kernel:
// a few rows of scalars times a panel of vectors, with the sums in registers.

constexpr int kKernelRows = 6;
constexpr int kMostVectors = POINTOPS_VECTOR_BYTES == 64 ? 4 : 2;  // As many as the registers hold.

// sums[r][0 : width] += the sum over i < depth of scalars[r][i * step] * panel[i][0 : width]
template <int kVectors, typename T>
POINTOPS_INLINE void multiply_panel(const T* const* scalars, int64_t step, const T* panel,
                                    int depth, T* const* sums) {
  Vec<T> partial[kKernelRows][kVectors] = {};
  for (int64_t i = 0; i < depth; ++i, panel += kVectors * kLanes<T>) {
    POINTOPS_UNROLL
    for (int r = 0; r < kKernelRows; ++r) {
      const T scalar = scalars[r][i * step];
      POINTOPS_UNROLL
      for (int v = 0; v < kVectors; ++v) partial[r][v] += scalar * load(panel + v * kLanes<T>);
    }
  }
  POINTOPS_UNROLL
  for (int r = 0; r < kKernelRows; ++r) {
    POINTOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      store(sums[r] + v * kLanes<T>, load(sums[r] + v * kLanes<T>) + partial[r][v]);
    }
  }
}

// The width of the panels into which `channels` are cut.
template <typename T>
int panel_width(int channels) {
  int vectors = kMostVectors;
  // Narrower ones are slower, so they must save over a third of the width.
  while (vectors > 1 && 2 * round_up(channels, vectors * kLanes<T>) >
                            3 * round_up(channels, vectors / 2 * kLanes<T>)) {
    vectors /= 2;
  }
  return vectors * kLanes<T>;
}

template <typename T>
POINTOPS_INLINE void prefetch_row(const T* row, int count) {
  for (int c = 0; c < count; c += 64 / sizeof(T)) __builtin_prefetch(row + c);
}

// One panel of one group's outs, for a block of rows. `weights` is (volume, ins, width).
template <int kVectors, typename T>
void multiply_block(const sparse::Product<T>& job, const sparse::RowBlock<T>& block,
                    const T* weights, int group, int first_out) {
  constexpr int kWidth = kVectors * kLanes<T>;
  const int ins = job.weight.ins;
  const int count = smaller(kWidth, job.weight.outs - first_out);
  const int64_t channel = int64_t{group} * job.weight.outs + first_out;
  // The last row takes the kernel's unused rows.
  alignas(64) T sums[sparse::kBlockRows + 1][kWidth];
  alignas(64) T bias[kWidth] = {};
  for (int c = 0; job.bias.values != nullptr && c < count; ++c) bias[c] = job.bias[channel + c];
  for (int row = 0; row <= block.rows; ++row) std::memcpy(sums[row], bias, sizeof(bias));

  const int total = block.starts.back();
  for (int offset = 0; offset < job.table.volume; ++offset, weights += int64_t{ins} * kWidth) {
    const int end = block.starts[offset + 1];
    for (int first = block.starts[offset]; first < end; first += kKernelRows) {
      const T* sources[kKernelRows];
      T* targets[kKernelRows];
      for (int r = 0; r < kKernelRows; ++r) {
        sources[r] = block.sources[smaller(first + r, end - 1)] + int64_t{group} * ins;
        targets[r] = sums[first + r < end ? block.targets[first + r] : block.rows];
        const T* later = block.sources[smaller(first + r + 2 * kKernelRows, total - 1)];
        prefetch_row(later + int64_t{group} * ins, ins);
      }
      multiply_panel<kVectors>(sources, 1, weights, ins, targets);
    }
  }
  const int64_t stride = int64_t{job.weight.groups} * job.weight.outs;
  for (int row = 0; row < block.rows; ++row) {
    T* to = job.result + (block.first + row) * stride + channel;
    for (int v = 0; v < kVectors; ++v) {
      const int at = v * kLanes<T>;
      if (at < count) store(to + at, load(sums[row] + at), count - at);
    }
  }
}

// `weights` is (groups, panels, volume, ins, width).
template <typename T>
void multiply_rows(const sparse::Product<T>& job, const sparse::RowBlock<T>& block,
                   const T* weights) {
  const int width = panel_width<T>(job.weight.outs);
  for (int group = 0; group < job.weight.groups; ++group) {
    for (int out = 0; out < job.weight.outs; out += width) {
      with_constant<1, 2, kMostVectors>(width / kLanes<T>, [&](auto vectors) {
        multiply_block<vectors()>(job, block, weights, group, out);
      });
      weights += int64_t{job.table.volume} * job.weight.ins * width;
    }
  }
}

template <typename T>
POINTOPS_INLINE void add_products(const T* first, const T* second, T* sums, int count) {
#pragma omp simd
  for (int c = 0; c < count; ++c) sums[c] += first[c] * second[c];
}

// `weights` is (volume, channels).
template <typename T>
void multiply_depthwise(const sparse::Product<T>& job, const sparse::RowBlock<T>& block,
                        const T* weights) {
  const int channels = job.weight.groups;
  T* result = job.result + int64_t{block.first} * channels;
  for (int64_t row = 0; row < block.rows; ++row) {
    for (int c = 0; c < channels; ++c) {
      result[row * channels + c] = job.bias.values == nullptr ? 0 : job.bias[c];
    }
  }
  for (int offset = 0; offset < job.table.volume; ++offset, weights += channels) {
    for (int i = block.starts[offset]; i < block.starts[offset + 1]; ++i) {
      prefetch_row(block.sources[smaller(i + 8, block.starts.back() - 1)], channels);
      add_products(block.sources[i], weights, result + int64_t{block.targets[i]} * channels,
                   channels);
    }
  }
}

// Adds some pairs' terms to one group's `sums`, (outs, ins padded to whole panels). Both rows of
// the pairs are first copied side by side, a block at a time, into `grads` and `panel`.
template <int kVectors, typename T>
void sum_pairs_in_panels(const sparse::WeightGradient<T>& job, int group, int begin, int end,
                         T* grads, T* sums) {
  constexpr int kWidth = kVectors * kLanes<T>;
  const int64_t groups = job.result.groups;
  const int outs = job.result.outs;
  const int ins = job.result.ins;
  alignas(64) T panel[sparse::kBlockPairs][kWidth];
  alignas(64) T unused[kWidth] = {};
  const auto source_of = [&](int i) {
    return job.source + (job.plan.pairs[i].source * groups + group) * ins;
  };
  const auto grad_of = [&](int i) {
    return job.grad + (job.plan.pairs[i].row * groups + group) * outs;
  };
  for (int first = begin; first < end; first += sparse::kBlockPairs) {
    const int depth = smaller(sparse::kBlockPairs, end - first);
    for (int i = 0; i < depth; ++i) {
      prefetch_row(source_of(first + i), ins);
      prefetch_row(grad_of(smaller(first + i + 8, end - 1)), outs);
      std::memcpy(grads + int64_t{i} * outs, grad_of(first + i), outs * sizeof(T));
    }
    for (int in = 0; in < ins; in += kWidth) {
      for (int i = 0; i < depth; ++i) {
        for (int at = 0; at < kWidth; at += kLanes<T>) {
          const int count = ins - in - at;
          store(panel[i] + at, count > 0 ? load(source_of(first + i) + in + at, count) : Vec<T>{});
        }
      }
      for (int out = 0; out < outs; out += kKernelRows) {
        const T* scalars[kKernelRows];
        T* targets[kKernelRows];
        for (int r = 0; r < kKernelRows; ++r) {
          scalars[r] = grads + smaller(out + r, outs - 1);
          targets[r] =
              out + r < outs ? sums + int64_t{out + r} * round_up(ins, kWidth) + in : unused;
        }
        multiply_panel<kVectors>(scalars, outs, panel[0], depth, targets);
      }
    }
  }
}

// `buffer` has room for kBlockPairs rows of a group's outs.
template <typename T>
void sum_pairs(const sparse::WeightGradient<T>& job, int group, int begin, int end, T* buffer,
               T* sums) {
  with_constant<1, 2, kMostVectors>(panel_width<T>(job.result.ins) / kLanes<T>, [&](auto vectors) {
    sum_pairs_in_panels<vectors()>(job, group, begin, end, buffer, sums);
  });
}

// `buffer` and `sums` are (channels,). Summing a block at a time keeps long sums precise.
template <typename T>
void sum_pairs_depthwise(const sparse::WeightGradient<T>& job, int begin, int end, T* buffer,
                         T* sums) {
  const int channels = job.result.groups;
  for (int first = begin; first < end; first += sparse::kBlockPairs) {
    std::fill_n(buffer, channels, 0);
    for (int i = first; i < smaller(first + sparse::kBlockPairs, end); ++i) {
      const sparse::Pair pair = job.plan.pairs[i];
      prefetch_row(job.source + int64_t{job.plan.pairs[smaller(i + 8, end - 1)].source} * channels,
                   channels);
      add_products(job.source + int64_t{pair.source} * channels,
                   job.grad + int64_t{pair.row} * channels, buffer, channels);
    }
    for (int c = 0; c < channels; ++c) sums[c] += buffer[c];
  }
}
