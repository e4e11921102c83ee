// The gradient of an addend, by atomics. Sorting the slots, as the grouping ops do, takes seven
// launches. A thread owns four columns of some neighbouring slots. Where those name the same row,
// as the end of a ball does, it adds them up first.

#include "core/row_reader.cuh"
#include "ops/norm/mlp/quads.cuh"

namespace pointops::norm {
namespace {

constexpr int kSlots = 8;

__device__ void add_quad(const Matrix& matrix, int row, int column, const Quad& quad) {
  float* first = matrix.values + int64_t{row} * matrix.stride + column;
  const float (&values)[kQuad] = quad.values;
#if __CUDA_ARCH__ >= 900
  if (matrix.is_packed) {
    atomicAdd(reinterpret_cast<float4*>(first), {values[0], values[1], values[2], values[3]});
    return;
  }
#endif
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    if (column + i < matrix.columns) atomicAdd(first + i, values[i]);
  }
}

__global__ void scatter_slots(const Matrix grad, const Addend addend, const RowReader reader,
                              const Divider row_of_slot, unsigned quads) {
  const int64_t first = static_cast<uint64_t>(thread_index()) / quads * kSlots;
  const int column = static_cast<int>(thread_index() - first / kSlots * quads) * kQuad;
  int slots[kSlots], sources[kSlots], targets[kSlots];
  Quad terms[kSlots];
#pragma unroll
  for (int i = 0; i < kSlots; ++i) {
    slots[i] = first + i < addend.table.slots() ? static_cast<int>(first + i) : -1;
    sources[i] = slots[i] < 0 ? -1 : row_of_slot.quotient(slots[i]);
  }
  load_quads(grad, sources, column, terms);
  reader.read(slots, targets);
  float shares[kSlots];
#pragma unroll
  for (int i = 0; i < kSlots; ++i) shares[i] = addend.share(slots[i]);
  Quad sum{};
#pragma unroll
  for (int i = 0; i < kSlots; ++i) {
    sum.add(terms[i], shares[i]);
    if (i + 1 < kSlots && targets[i + 1] == targets[i]) continue;
    if (targets[i] >= 0) add_quad(addend.matrix, targets[i], column, sum);
    sum = {};
  }
}

}  // namespace

void scatter_to_addend(const Cuda& cuda, const Matrix& grad, const Addend& addend) {
  const Matrix& sums = addend.matrix;
  check_cuda(cudaMemsetAsync(sums.values, 0, sizeof(float) * sums.rows * sums.stride, cuda.stream));
  const unsigned quads = ceil_div(grad.columns, kQuad);
  const int64_t threads = ceil_div(int64_t{addend.table.slots()}, kSlots) * quads;
  launch(cuda, scatter_slots, thread_per_item(threads), grad, addend, RowReader(addend.table),
         Divider(addend.slots), quads);
}

}  // namespace pointops::norm
