// What surrounds the products on CUDA: padding odd widths, summing the rows of a cell, choosing the
// kernel, and adding up the weight's partial sums.

#include "core/mma.cuh"
#include "core/pack.cuh"
#include "ops/voxel/convolution/padded.cuh"

namespace pointops::sparse {
namespace {

// Cuts each row to `to_width`, or pads it with zeros.
template <typename F>
__global__ void resize_rows(const F* from, int from_width, F* to, int to_width, int64_t rows) {
  wait_for_prior_grid();
  const int64_t row = thread_index() / to_width;
  const int column = thread_index() % to_width;
  if (row < rows) to[thread_index()] = column < from_width ? from[row * from_width + column] : F(0);
}

// The rows themselves if they are whole, aligned vectors, and otherwise a copy that is.
template <typename F>
const F* padded_rows(const Cuda& cuda, const F* values, int64_t rows, int width) {
  const int padded = round_up(width, kVector<F>);
  if (padded == width && reinterpret_cast<uintptr_t>(values) % 16 == 0) return values;
  F* copy = cuda.scratch.take<F>(rows * padded);
  launch(cuda, resize_rows<F>, thread_per_item(rows * padded).dependent(), values, width, copy,
         padded, rows);
  return copy;
}

// The host cannot know whether there are duplicates, so this is a small grid that usually ends at
// once. A thread owns a vector of a cell's first row.
template <typename F>
__global__ void sum_cells(const F* source, int rows, int vectors,
                          const DuplicateLists<const int> lists, F* summed) {
  constexpr int kWidth = kVector<F>;
  wait_for_prior_grid();
  if (*lists.any == 0) return;
  const int64_t step = int64_t{gridDim.x} * blockDim.x;
  for (int64_t item = thread_index(); item < int64_t{rows} * vectors; item += step) {
    const int first = static_cast<int>(item / vectors);
    if (lists.first[first] != first) continue;
    Pack<Accumulator<F>, kWidth> sum = {};
    for (int row = first; row >= 0; row = lists.next[row]) {
      sum.add(load_pack<kWidth>(source + (item + int64_t{row - first} * vectors) * kWidth));
    }
    store_pack(summed + item * kWidth, sum.template to<F>());
  }
}

// A team of 2^lane_bits lanes owns four ins of the weight, and divides their slots. blockIdx.y is
// the offset.
template <typename F>
__global__ void add_shares(const PartialSums<F> partial, int outs, int ins, int lane_bits,
                           const Weight<F> result) {
  wait_for_prior_grid();
  const int lanes = 1 << lane_bits;
  const int lane = threadIdx.x & (lanes - 1);
  const int64_t size = int64_t{result.groups} * outs * ins;
  const int64_t at = (thread_index() >> lane_bits) * 4;
  const auto [begin, end] = partial.shares.slots_of(blockIdx.y);
  Pack<Accumulator<F>, 4> sum = {};
  if (at < size) {
#pragma unroll 4
    for (int slot = begin + lane; slot < end; slot += lanes) {
      sum.add(load_pack<4>(partial.values + slot * size + at));
    }
  }
  for (int step = lanes / 2; step > 0; step /= 2) sum.add(shuffle_xor(sum, step));
  if (at >= size || lane != 0) return;
  const int row = static_cast<int>(at / ins);
  const int in = static_cast<int>(at - int64_t{row} * ins);
  if (row % outs >= result.outs) return;
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    if (in + c >= result.ins) break;
    result.parameter.set(result.index(row / outs, row % outs, blockIdx.y, in + c), sum.values[c]);
  }
}

// Calls `body` with the arithmetic in which the tensor cores take F. Returns false if they do not.
template <typename F, typename Body>
bool with_tensor_cores(bool allow_tf32, Body body) {
  if constexpr (std::is_same_v<F, double>) {
    return false;
  } else {
    if (running_architecture() < (std::is_same_v<F, c10::Half> ? 75 : 80)) return false;
    if constexpr (std::is_same_v<F, float>) {
      allow_tf32 ? body(Tf32{}) : body(float{});
    } else {
      body(F{});
    }
    return true;
  }
}

}  // namespace

template <typename F>
void multiply(const Cuda& cuda, const Product<F>& job) {
  const bool is_depthwise = job.weight.is_depthwise();
  const Weight<F> weight = is_depthwise ? job.weight.depthwise_as_outs() : job.weight;
  const int true_ins = is_depthwise ? weight.outs : weight.ins;
  const int ins = round_up(true_ins, kVector<F>);
  const int outs = round_up(weight.outs, kVector<F>);
  const int64_t source_parts = int64_t{job.source_rows} * weight.groups;
  const int64_t result_parts = int64_t{job.table.rows} * weight.groups;

  const F* source = padded_rows(cuda, job.source, source_parts, true_ins);
  F* summed = nullptr;
  if (job.duplicates.sums_sources) {
    summed = cuda.scratch.take<F>(source_parts * ins);
    launch(cuda, sum_cells<F>, Grid{4 * multiprocessor_count(cuda), 256}.dependent(), source,
           job.source_rows, weight.groups * ins / kVector<F>, job.duplicates.lists, summed);
  }
  F* result = outs == weight.outs ? job.result : cuda.scratch.take<F>(result_parts * outs);
  const PaddedProduct<F> padded{
      source,         summed,
      weight,         job.bias,
      job.table,      job.order,
      job.duplicates, ins,
      outs,           static_cast<unsigned>(sizeof(F) * weight.groups * ins),
      result};
  const auto on_tensor_cores = [&](auto math) {
    using Math = decltype(math);
    const bool is_wide = outs > 64 || (outs > 32 && ins * sizeof(F) >= 128);
    if (is_wide && runs_sm90a_code()) return multiply_on_hopper<Math>(cuda, padded);
    multiply_on_tensor_cores<Math>(cuda, padded);
  };
  if (is_depthwise || !with_tensor_cores<F>(job.allow_tf32, on_tensor_cores)) {
    multiply_plainly(cuda, padded, is_depthwise);
  }
  if (result == job.result) return;
  launch(cuda, resize_rows<F>, thread_per_item(result_parts * weight.outs).dependent(), result,
         outs, job.result, weight.outs, result_parts);
}

template <typename F>
void weight_gradient(const Cuda& cuda, const WeightGradient<F>& job) {
  const bool is_depthwise = job.result.is_depthwise();
  const Weight<F> result = is_depthwise ? job.result.depthwise_as_outs().transposed() : job.result;
  const int true_outs = is_depthwise ? result.ins : result.outs;
  const PaddedPairs<F> padded{
      padded_rows(cuda, job.source, int64_t{job.source_rows} * result.groups, result.ins),
      padded_rows(cuda, job.grad, int64_t{job.table.rows} * result.groups, true_outs),
      job.table,
      job.plan,
      result.groups,
      round_up(result.ins, kVector<F>),
      round_up(true_outs, kVector<F>)};
  PartialSums<F> partial{};
  const auto on_tensor_cores = [&](auto math) {
    using Math = decltype(math);
    const bool is_wide = larger(padded.ins, padded.outs) * sizeof(F) > 128;
    partial = is_wide && !std::is_same_v<Math, Tf32> && runs_sm90a_code()
                  ? sum_pairs_on_hopper(cuda, padded)
                  : sum_pairs_on_tensor_cores<Math>(cuda, padded);
  };
  if (is_depthwise || !with_tensor_cores<F>(job.allow_tf32, on_tensor_cores)) {
    partial = sum_pairs_plainly(cuda, padded, is_depthwise);
  }

  // A small weight has many shares, and too few entries to keep the device busy with a thread each.
  const int outs = is_depthwise ? 1 : padded.outs;
  const int64_t fours = int64_t{result.groups} * outs * padded.ins / 4;
  constexpr int kBusy = 1 << 17;
  const int64_t lanes = smaller<int64_t>(kBusy / (fours * result.volume), partial.shares.count / 8);
  const int lane_bits = smaller(bits_for(lanes), kWarpBits);
  launch(cuda, add_shares<F>, thread_per_item(fours << lane_bits, result.volume).dependent(),
         partial, outs, padded.ins, lane_bits, result);
}

#define INSTANTIATE(F)                                    \
  template void multiply(const Cuda&, const Product<F>&); \
  template void weight_gradient(const Cuda&, const WeightGradient<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::sparse
