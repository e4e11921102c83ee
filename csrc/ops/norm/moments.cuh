// The mean and variance of channels, from threads to blocks to the whole grid.
#pragma once

#include "ops/norm/tiling.cuh"

namespace pointops::norm {

// `spread` is the sum of the squared differences from the mean.
template <typename A>
struct Moment {
  A count, mean, spread;
};

template <typename A, int kPack>
struct Moments {
  A count, mean[kPack], spread[kPack];

  // By the formula of Chan, Golub and LeVeque (1979).
  __device__ void merge(const Moments& other) {
    const A share = other.count / larger<A>(count + other.count, 1);
    const A weight = count * share;
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const A gap = other.mean[i] - mean[i];
      mean[i] += gap * share;
      spread[i] += other.spread[i] + gap * weight * gap;
    }
    count += other.count;
  }

  __device__ Moment<A> partial(int i) const { return {count, mean[i], spread[i]}; }
};

// One thread's sums, around the first values that it meets.
template <typename A, int kPack>
struct ShiftedSums {
  int count = 0;
  A pivot[kPack] = {}, sum[kPack] = {}, squares[kPack] = {};

  template <typename Values>
  __device__ void add(const Values& values) {
    if (count == 0) {
#pragma unroll
      for (int i = 0; i < kPack; ++i) pivot[i] = values[i];
    }
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const A gap = values[i] - pivot[i];
      sum[i] += gap;
      squares[i] += gap * gap;
    }
    ++count;
  }

  __device__ Moments<A, kPack> moments() const {
    Moments<A, kPack> result;
    result.count = count;
    const A inverse = A{1} / larger(count, 1);
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      result.mean[i] = pivot[i] + sum[i] * inverse;
      result.spread[i] = squares[i] - sum[i] * inverse * sum[i];
    }
    return result;
  }
};

template <typename F>
__device__ void count_batch(const StatisticsSink<F>& sink) {
  if (sink.batches != nullptr && thread_index() == 0) ++*sink.batches;
}

// Adds up `partials` (channels, per_channel), and writes the totals to the sink.
template <typename F>
void finish_moments(const Cuda& cuda, int channels, int per_channel,
                    const Moment<Accumulator<F>>* partials, const StatisticsSink<F>& sink);

}  // namespace pointops::norm
