// The jobs as CUDA kernels see them: each group's channels are padded to whole vectors, and every
// row is aligned. convolution_cuda.cu makes these and chooses among the kernels.
#pragma once

#include "core/launch.cuh"
#include "core/pack.cuh"
#include "ops/voxel/convolution/convolution.h"

namespace pointops::sparse {

// The channels in a vector: 16 bytes, but never fewer than four.
template <typename F>
constexpr int kVector = larger<int>(16 / sizeof(F), 4);

template <int kWidth, typename T>
__device__ Pack<T, kWidth> load_pack(const T* from) {
  return Column<kWidth>{0, 1}.load(from, 0);
}

template <typename T, int kWidth>
__device__ void store_pack(T* to, const Pack<T, kWidth>& values) {
  Column<kWidth>{0, 1}.store(to, 0, values);
}

template <typename F>
struct PaddedProduct {
  const F* source;  // (source rows, groups * ins)
  const F* summed;  // The same with each cell's sum in its first row, if there are duplicates.
  Weight<F> weight;
  Parameter<F> bias;
  Table table;
  const int* order;
  DuplicateRule duplicates;
  int ins, outs;  // Of a group, with padding.
  unsigned source_row_bytes;
  F* result;  // (table.rows, groups * outs)

  __device__ bool has_duplicates() const {
    return (duplicates.sums_sources || duplicates.skips_later) && *duplicates.lists.any != 0;
  }

  __device__ const F* source_at(int offset, bool has_duplicates) const {
    return has_duplicates && duplicates.sums_sources && offset != duplicates.centre ? summed
                                                                                    : source;
  }

  // Whether a row reads nothing but the centre.
  __device__ bool is_skipped(int row, bool has_duplicates) const {
    return has_duplicates && duplicates.skips_later && duplicates.lists.first[row] != row;
  }

  __device__ Accumulator<F> bias_at(int group, int out) const {
    return bias.values != nullptr && out < weight.outs ? bias[group * weight.outs + out] : 0;
  }
};

template <typename F>
struct PaddedPairs {
  const F* source;  // (source rows, groups * ins)
  const F* grad;    // (table.rows, groups * outs)
  Table table;
  Plan<const int> plan;
  int groups, ins, outs;
};

// The weight's gradient before its shares are added up.
template <typename F>
struct PartialSums {
  Shares shares;
  Accumulator<F>* values;  // (shares.slots(), groups * outs, ins), or (slots, ins) if depthwise.
};

// `Math` is a half-precision type, `Tf32`, or float for full float32.
template <typename Math, typename F>
void multiply_on_tensor_cores(const Cuda& cuda, const PaddedProduct<F>& job);
template <typename Math, typename F>
PartialSums<F> sum_pairs_on_tensor_cores(const Cuda& cuda, const PaddedPairs<F>& job);

template <typename F>
void multiply_plainly(const Cuda& cuda, const PaddedProduct<F>& job, bool is_depthwise);
template <typename F>
PartialSums<F> sum_pairs_plainly(const Cuda& cuda, const PaddedPairs<F>& job, bool is_depthwise);

}  // namespace pointops::sparse
