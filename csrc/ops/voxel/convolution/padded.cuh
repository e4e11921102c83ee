// The jobs as CUDA kernels see them: each group's channels are padded to whole vectors, and every
// row is aligned. convolution_cuda.cu makes these and chooses among the kernels.
#pragma once

#include "core/launch.cuh"
#include "core/pack.cuh"
#include "core/warp.cuh"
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

  // Lane r names a row, or -1. Returns the bits of those that read this lane's offset.
  __device__ unsigned rows_reading(int offset, int row, bool has_duplicates) const {
    const unsigned existing = ballot(row >= 0);
    const unsigned skipped = ballot(row >= 0 && is_skipped(row, has_duplicates));
    return offset == duplicates.centre ? existing : existing & ~skipped;
  }

  __device__ Accumulator<F> bias_at(int group, int out) const {
    return bias.values != nullptr && out < weight.outs ? bias[group * weight.outs + out] : 0;
  }
};

// Where a block's tile lies in the weight.
struct TilePlace {
  int group, first_out, first_in;
};

template <typename F>
struct PaddedPairs {
  const F* source;  // (source rows, groups * ins)
  const F* grad;    // (table.rows, groups * outs)
  Table table;
  Plan<const int> plan;
  int groups, ins, outs;

  int64_t tiles(int tile_outs, int tile_ins) const {
    return int64_t{groups} * ceil_div(outs, tile_outs) * ceil_div(ins, tile_ins);
  }

  __device__ TilePlace place_of(int tile, int tile_outs, int tile_ins) const {
    const int across = ceil_div(ins, tile_ins);
    const int down = ceil_div(outs, tile_outs);
    return {tile / across / down, tile / across % down * tile_outs, tile % across * tile_ins};
  }
};

// The weight's gradient before its shares are added up.
template <typename F>
struct PartialSums {
  Shares shares;
  Accumulator<F>* values;  // (shares.slots(), groups * outs, ins), or (slots, ins) if depthwise.
};

// For a kernel that has `tiles` blocks for each share, and `resident` blocks running at once: whole
// waves of blocks, with shares long enough to pay for their partial sums, and short enough to keep
// those precise.
template <typename F>
PartialSums<F> share_pairs(const Cuda& cuda, const PaddedPairs<F>& job, int64_t tiles,
                           int resident) {
  constexpr int kShortest = 1 << 9;
  constexpr int kLongest = 1 << 18;
  const int64_t most_pairs = int64_t{job.table.rows} * job.table.volume;
  const int64_t wave = larger<int64_t>(resident / tiles, 1);
  const int64_t count = smaller(wave * ceil_div(ceil_div(most_pairs, kLongest), wave),
                                ceil_div(most_pairs, kShortest));
  const Shares shares{job.plan.starts, job.table.volume, static_cast<int>(count)};
  const int64_t size = int64_t{job.groups} * job.outs * job.ins;
  return {shares, cuda.scratch.take<float>(shares.slots() * size)};
}

// `Math` is a half-precision type, `Tf32`, or float for full float32.
template <typename Math, typename F>
void multiply_on_tensor_cores(const Cuda& cuda, const PaddedProduct<F>& job);
template <typename Math, typename F>
PartialSums<F> sum_pairs_on_tensor_cores(const Cuda& cuda, const PaddedPairs<F>& job);

// For wide layers, where `runs_sm90a_code`. Floats' weight gradient is always in full float32.
template <typename Math, typename F>
void multiply_on_hopper(const Cuda& cuda, const PaddedProduct<F>& job);
template <typename F>
PartialSums<F> sum_pairs_on_hopper(const Cuda& cuda, const PaddedPairs<F>& job);
PartialSums<float> sum_pairs_on_hopper(const Cuda& cuda, const PaddedPairs<float>& job);

template <typename F>
void multiply_plainly(const Cuda& cuda, const PaddedProduct<F>& job, bool is_depthwise);
template <typename F>
PartialSums<F> sum_pairs_plainly(const Cuda& cuda, const PaddedPairs<F>& job, bool is_depthwise);

}  // namespace pointops::sparse
