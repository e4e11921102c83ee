// Each direction is one reduction and one pass over the rows. The forward reduction finds the
// maximum and the sum together, as in the online softmax of Milakov and Gimelshein (2018).

#include "ops/grouping/reductions/reducers.cuh"
#include "ops/grouping/reductions/softmax.h"

namespace pointops::grouping {
namespace {

// A sum lies from 1 to the number of rows, where the quick division is good to the last bit or two.
__device__ float reciprocal(float sum) { return __fdividef(1, sum); }
__device__ double reciprocal(double sum) { return 1 / sum; }

template <typename A>
struct Statistics {
  struct alignas(2 * sizeof(A)) State {
    A maximum;
    A sum;
  };

  A* maxima;
  A* sums;

  __device__ static State identity() { return {-kInfinity<A>, 0}; }
  __device__ static State combine(State a, State b) {
    const State high = b.maximum > a.maximum ? b : a;
    const State low = b.maximum > a.maximum ? a : b;
    // Masked terms are -inf, and the difference of two of them would be NaN.
    const A gap = low.maximum == high.maximum ? 0 : low.maximum - high.maximum;
    return {high.maximum, high.sum + low.sum * std::exp(gap)};
  }

  template <int kWidth>
  __device__ void finish(Column<kWidth> column, int group, Pack<State, kWidth> states) const {
    Pack<A, kWidth> of_maxima;
    Pack<A, kWidth> of_sums;
#pragma unroll
    for (int c = 0; c < kWidth; ++c) {
      const auto [maximum, sum] = states.values[c];
      of_maxima.values[c] = maximum;
      of_sums.values[c] = sum == 0 || std::isfinite(maximum) ? sum : kNaN<A>;
    }
    column.store(maxima, group, of_maxima);
    column.store(sums, group, of_sums);
  }
};

template <typename F, int kWidth>
struct Logits {
  static constexpr int kAtOnce = 4;
  using A = Accumulator<F>;

  const F* features;

  __device__ Pack<F, kWidth> load(Column<kWidth> column, int slot, int /*group*/) const {
    return column.load(features, slot);
  }
  __device__ auto state(const Pack<F, kWidth>& loaded, int channel, int /*slot*/) const {
    return typename Statistics<A>::State{static_cast<A>(loaded.values[channel]), 1};
  }
};

// The gradient times exp(feature - maximum).
template <typename F, int kWidth>
struct WeightedGrads {
  static constexpr int kAtOnce = kWidth == 1 ? 4 : 2;
  using A = Accumulator<F>;
  struct Loaded {
    Pack<F, kWidth> grad;
    Pack<F, kWidth> features;
    Pack<A, kWidth> maxima;

    __device__ A power(int c) const {
      return std::exp(static_cast<A>(features.values[c]) - maxima.values[c]);
    }
  };

  SoftmaxBackward<F> job;

  __device__ Loaded load(Column<kWidth> column, int slot, int group) const {
    return {column.load(job.grad, slot), column.load(job.features, slot),
            column.load(job.record.maxima, group)};
  }
  __device__ auto state(const Loaded& loaded, int c, int /*slot*/) const {
    return typename Sums<A>::State{static_cast<A>(loaded.grad.values[c]) * loaded.power(c), 0};
  }
};

// In both passes a team owns a few rows, whose loads overlap.
template <int kWidth>
constexpr int kRowsPerThread = kWidth == 1   ? 4
                               : kWidth == 4 ? 2
                                             : 1;

// This team's rows and their groups, with -1 for none.
template <int kRows>
struct OwnRows {
  int rows[kRows];
  int groups[kRows];

  __device__ OwnRows(int team, int total, Indices index, int count) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int row = item_of<kRows>(team, i);
      const auto group = static_cast<int>(index[smaller(row, total - 1)]);
      rows[i] = row < total ? row : -1;
      groups[i] = is_below(group, count) ? group : -1;
    }
  }
};

template <typename F, int kWidth>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    write_shares(const Groups groups, const Softmax<F> job) {
  using A = Accumulator<F>;
  constexpr int kRows = kRowsPerThread<kWidth>;
  wait_for_prior_grid();
  const auto [team, column] = Place<kWidth>(job.channels);
  const OwnRows<kRows> own(team, groups.positions, job.index, groups.count);
  Pack<F, kWidth> packs[kRows];
  Pack<A, kWidth> maxima[kRows];
  Pack<A, kWidth> sums[kRows];
  int2 listed[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const int row = larger(own.rows[i], 0);
    packs[i] = column.load(job.features, row);
    listed[i] = {groups.slots == nullptr ? row : groups.slots[row], groups.group_at[row]};
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    maxima[i] = column.load(job.record.maxima, own.groups[i]);
    sums[i] = column.load(job.record.sums, own.groups[i]);
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const int row = own.rows[i];
    if (row < 0) continue;
#pragma unroll
    for (int c = 0; c < kWidth; ++c) {
      const A power = std::exp(static_cast<A>(packs[i].values[c]) - maxima[i].values[c]);
      packs[i].values[c] = own.groups[i] < 0 ? 0 : power * reciprocal(sums[i].values[c]);
    }
    column.store(job.shares, row, packs[i]);
    if (column.pack > 0) continue;
    job.record.index[row] = own.groups[i];
    job.record.slots[row] = listed[i].x;
    job.record.group_at[row] = listed[i].y;
  }
}

template <typename F, int kWidth>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    write_gradient(const SoftmaxBackward<F> job, const Accumulator<F>* weighted_sums) {
  using A = Accumulator<F>;
  constexpr int kRows = kRowsPerThread<kWidth>;
  wait_for_prior_grid();
  const auto [team, column] = Place<kWidth>(job.channels);
  const OwnRows<kRows> own(team, job.total, {job.record.index, false}, job.groups);
  typename WeightedGrads<F, kWidth>::Loaded loaded[kRows];
  Pack<A, kWidth> sums[kRows];
  Pack<A, kWidth> weighted[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    loaded[i] = WeightedGrads<F, kWidth>{job}.load(column, own.rows[i], own.groups[i]);
    sums[i] = column.load(job.record.sums, own.groups[i]);
    weighted[i] = column.load(weighted_sums, own.groups[i]);
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    Pack<F, kWidth> results;
#pragma unroll
    for (int c = 0; c < kWidth; ++c) {
      const A scale = reciprocal(sums[i].values[c]);
      const A centred = static_cast<A>(loaded[i].grad.values[c]) - weighted[i].values[c] * scale;
      results.values[c] = own.groups[i] < 0 ? 0 : loaded[i].power(c) * scale * centred;
    }
    if (own.rows[i] >= 0) column.store(job.grad_features, own.rows[i], results);
  }
}

template <int kWidth>
Grid grid_of_rows(int total, int channels) {
  return grid_of_teams(teams_for<kRowsPerThread<kWidth>>(total), channels / kWidth).dependent();
}

}  // namespace

template <typename F>
void softmax(const Cuda& cuda, const Groups& groups, const Softmax<F>& job) {
  with_reduced_width<F>(job.channels, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    reduce_in_tiles<kWidth>(cuda, groups, job.channels, Logits<F, kWidth>{job.features},
                            Statistics<Accumulator<F>>{job.record.maxima, job.record.sums});
    launch(cuda, write_shares<F, kWidth>, grid_of_rows<kWidth>(groups.positions, job.channels),
           groups, job);
  });
}

template <typename F>
void softmax_backward(const Cuda& cuda, const SoftmaxBackward<F>& job) {
  using A = Accumulator<F>;
  A* weighted_sums = cuda.scratch.take<A>(int64_t{job.groups} * job.channels);
  const Groups groups{job.groups, job.total, nullptr, job.record.slots, job.record.group_at};
  with_reduced_width<F>(job.channels, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    reduce_in_tiles<kWidth>(cuda, groups, job.channels, WeightedGrads<F, kWidth>{job},
                            Sums<A>{weighted_sums});
    launch(cuda, write_gradient<F, kWidth>, grid_of_rows<kWidth>(job.total, job.channels), job,
           weighted_sums);
  });
}

#define INSTANTIATE(F)                                                  \
  template void softmax(const Cuda&, const Groups&, const Softmax<F>&); \
  template void softmax_backward(const Cuda&, const SoftmaxBackward<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::grouping
