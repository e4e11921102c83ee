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

// In both passes a team owns a row.
template <typename F, int kWidth>
__global__ void write_shares(const Groups groups, const Softmax<F> job) {
  using A = Accumulator<F>;
  wait_for_prior_grid();
  const auto [row, column] = Place<kWidth>(job.channels);
  if (row >= groups.positions) return;
  const int group = static_cast<int>(job.index[row]);
  const auto features = column.load(job.features, row);
  const auto maxima = column.load(job.record.maxima, group);
  const auto sums = column.load(job.record.sums, group);
  Pack<F, kWidth> shares;
#pragma unroll
  for (int c = 0; c < kWidth; ++c) {
    const A power = std::exp(static_cast<A>(features.values[c]) - maxima.values[c]);
    shares.values[c] = static_cast<F>(group < 0 ? 0 : power * reciprocal(sums.values[c]));
  }
  column.store(job.shares, row, shares);
  if (column.pack > 0) return;
  job.record.index[row] = group;
  job.record.slots[row] = groups.slots == nullptr ? row : groups.slots[row];
  job.record.group_at[row] = groups.group_at[row];
}

template <typename F, int kWidth>
__global__ void write_gradient(const SoftmaxBackward<F> job, const Accumulator<F>* weighted_sums) {
  using A = Accumulator<F>;
  wait_for_prior_grid();
  const auto [row, column] = Place<kWidth>(job.channels);
  if (row >= job.total) return;
  const int group = is_below(job.record.index[row], job.groups) ? job.record.index[row] : -1;
  const auto loaded = WeightedGrads<F, kWidth>{job}.load(column, row, group);
  const auto sums = column.load(job.record.sums, group);
  const auto weighted = column.load(weighted_sums, group);
  Pack<F, kWidth> results;
#pragma unroll
  for (int c = 0; c < kWidth; ++c) {
    const A scale = reciprocal(sums.values[c]);
    const A centred = static_cast<A>(loaded.grad.values[c]) - weighted.values[c] * scale;
    results.values[c] = static_cast<F>(group < 0 ? 0 : loaded.power(c) * scale * centred);
  }
  column.store(job.grad_features, row, results);
}

}  // namespace

template <typename F>
void softmax(const Cuda& cuda, const Groups& groups, const Softmax<F>& job) {
  with_reduced_width<F>(job.channels, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    reduce_in_tiles<kWidth>(cuda, groups, job.channels, Logits<F, kWidth>{job.features},
                            Statistics<Accumulator<F>>{job.record.maxima, job.record.sums});
    launch(cuda, write_shares<F, kWidth>,
           grid_of_teams(groups.positions, job.channels / kWidth).dependent(), groups, job);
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
    launch(cuda, write_gradient<F, kWidth>,
           grid_of_teams(job.total, job.channels / kWidth).dependent(), job, weighted_sums);
  });
}

#define INSTANTIATE(F)                                                  \
  template void softmax(const Cuda&, const Groups&, const Softmax<F>&); \
  template void softmax_backward(const Cuda&, const SoftmaxBackward<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::grouping
