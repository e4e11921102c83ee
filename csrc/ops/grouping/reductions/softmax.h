// The softmax over each group of rows, channel by channel, and its gradient.
//
// Callers may edit the result before the backward pass. So that pass computes it again, from the
// features and each group's statistics.
#pragma once

#include "ops/grouping/reductions/reduce.h"

namespace pointops::grouping {

// What the forward pass saves. T and Int are const for the backward pass.
template <typename T, typename Int>
struct SoftmaxRecord {
  T* maxima;      // (groups, channels)
  T* sums;        // (groups, channels): of exp(feature - maximum).
  Int* index;     // (total,): each row's group, or -1.
  Int* slots;     // (total,): these two of `Groups`, which spare CUDA a second sort. The CPU
  Int* group_at;  // writes zeros.
};

template <typename F>
struct Softmax {
  int channels;
  Indices index;      // (total,)
  const F* features;  // (total, channels)
  F* shares;          // (total, channels)
  SoftmaxRecord<Accumulator<F>, int> record;
};

template <typename F>
struct SoftmaxBackward {
  int total;
  int groups;
  int channels;
  const F* grad;      // (total, channels)
  const F* features;  // (total, channels)
  F* grad_features;   // (total, channels)
  SoftmaxRecord<const Accumulator<F>, const int> record;
};

template <typename F>
void softmax(Cpu cpu, const Groups& groups, const Softmax<F>& job);
template <typename F>
void softmax(const Cuda& cuda, const Groups& groups, const Softmax<F>& job);

template <typename F>
void softmax_backward(Cpu cpu, const SoftmaxBackward<F>& job);
template <typename F>
void softmax_backward(const Cuda& cuda, const SoftmaxBackward<F>& job);

}  // namespace pointops::grouping
