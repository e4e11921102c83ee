// The gradient of a volume. A pixel's slice of it, (H2, W2), is zero outside that pixel's window. A
// thread block zeroes the slices of a few pixels, and writes their windows while the slices are
// still in the L2 cache, so each byte goes to DRAM only once.

#include "core/launch.cuh"
#include "ops/correlation/correlation.h"

namespace pointops::correlation {
namespace {

constexpr int kSlicesPerBlock = 2;  // With more, the cleared slices leave the cache too soon.
constexpr int kThreads = 256;

// Zeroes with aligned 16-byte stores. The unaligned head and tail get a thread for each value.
template <typename F>
__device__ void clear(F* values, int64_t count) {
  constexpr int kPerStore = sizeof(uint4) / sizeof(F);
  const int head = -reinterpret_cast<uintptr_t>(values) % sizeof(uint4) / sizeof(F);
  const int64_t stores = (count - head) / kPerStore;
  for (int64_t i = threadIdx.x; i < stores; i += kThreads)
    reinterpret_cast<uint4*>(values + head)[i] = {};
  const int64_t rest = threadIdx.x < head ? threadIdx.x : stores * kPerStore + threadIdx.x;
  if (rest < count) values[rest] = F(0);
}

template <typename F>
__global__ void __launch_bounds__(kThreads)
    write_slices(const __grid_constant__ Lookup lookup, const F* __restrict__ grad,
                 F* __restrict__ volume_grad) {
  const int blocks_per_pair = ceil_div(lookup.pixels(), kSlicesPerBlock);
  const int pair = blockIdx.x / blocks_per_pair;
  const int first = blockIdx.x % blocks_per_pair * kSlicesPerBlock;
  const int count = min(kSlicesPerBlock, static_cast<int>(lookup.pixels()) - first);
  const int64_t cells = lookup.height2 * lookup.width2;
  F* slices = volume_grad + (pair * lookup.pixels() + first) * cells;
  clear(slices, count * cells);
  __syncthreads();
  const int slice = threadIdx.x % kSlicesPerBlock;
  if (slice >= count) return;
  for_each_cell_grad(lookup, grad, pair, first + slice, 0, threadIdx.x / kSlicesPerBlock,
                     kThreads / kSlicesPerBlock, [&](int64_t cell, Accumulator<F> value) {
                       slices[slice * cells + cell] = value;
                     });
}

}  // namespace

template <typename F>
void volume_backward(const Cuda& cuda, const Lookup& lookup, const F* grad, F* volume_grad) {
  launch(cuda, write_slices<F>,
         {lookup.pairs * ceil_div(lookup.pixels(), kSlicesPerBlock), kThreads}, lookup, grad,
         volume_grad);
}

#define INSTANTIATE(F) template void volume_backward(const Cuda&, const Lookup&, const F*, F*);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::correlation
