// The two sums that a norm's backward pass needs of each channel, from threads to the whole grid.
#pragma once

#include "ops/norm/tiling.cuh"

namespace pointops::norm {

template <typename A>
struct TermSum {
  A grad, product;
};

template <typename A, int kPack>
struct TermSums {
  A grad[kPack], product[kPack];
  A padding;  // An odd size keeps neighbours in different banks of shared memory.

  __device__ void merge(const TermSums& other) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      grad[i] += other.grad[i];
      product[i] += other.product[i];
    }
  }

  __device__ TermSum<A> partial(int i) const { return {grad[i], product[i]}; }
};

// Adds up `partials` (channels, per_channel), and writes the totals to the sink.
template <typename F>
void finish_terms(const Cuda& cuda, int channels, int per_channel,
                  const TermSum<Accumulator<F>>* partials, const Transform<F>& transform,
                  const GradientSink<F>& sink);

}  // namespace pointops::norm
