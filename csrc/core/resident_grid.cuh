// Cooperative kernels with one large block on each multiprocessor. A chain of short steps takes
// less of the host's time as one such kernel, with a barrier between the steps, than as many.
#pragma once

#include <cooperative_groups.h>

#include "core/launch.cuh"
#include "core/warp.cuh"

namespace pointops {

constexpr int kResidentThreads = 1024;

// A thread for each of `count` items, or as many as the device has room for.
inline Grid resident_grid(const Cuda& cuda, int64_t count) {
  const int most = smaller(multiprocessor_count(cuda), kResidentThreads);
  Grid grid{smaller<int64_t>(ceil_div(count, kResidentThreads), most), kResidentThreads};
  grid.is_cooperative = true;
  return grid;
}

__device__ inline void sync_grid() { cooperative_groups::this_grid().sync(); }

__device__ inline int grid_threads() { return gridDim.x * kResidentThreads; }

// Calls `body(item)` for this thread's share of the items.
template <typename Int, typename Body>
__device__ void for_each_own(Int count, Body body) {
  for (Int item = thread_index(); item < count; item += grid_threads()) body(item);
}

// `values` must be aligned to 16 bytes.
__device__ inline void fill_words(void* values, int64_t words, int value) {
  const int4 four{value, value, value, value};
  for_each_own(words / 4, [&](int64_t i) { static_cast<int4*>(values)[i] = four; });
  if (thread_index() < words % 4) static_cast<int*>(values)[words - 1 - thread_index()] = value;
}

// Calls `visit(item, value_of(item), the sum of the earlier items' values)` for each item. A warp
// owns consecutive items, and reads them twice. `block_sums` is scratch with an entry for each
// block. In the grid's last thread, it returns the total.
template <typename ValueOf, typename Visit>
__device__ int grid_scan(int64_t count, int* block_sums, ValueOf value_of, Visit visit) {
  constexpr int kAtOnce = 6;
  const int64_t share = ceil_div(count, grid_threads()) * kWarpSize;
  const int64_t begin = thread_index() / kWarpSize * share;
  const int size = static_cast<int>(smaller(share, larger<int64_t>(count - begin, 0)));
  const auto read = [&](int first, int (&values)[kAtOnce]) {
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int at = first + i * kWarpSize + lane_index();
      values[i] = at < size ? value_of(begin + at) : 0;
    }
  };

  int values[kAtOnce];
  int sum = 0;
  for (int first = 0; first < size; first += kAtOnce * kWarpSize) {
    read(first, values);
#pragma unroll
    for (const int value : values) sum += value;
  }
  const BlockScan in_block = block_exclusive_scan(sum);
  if (threadIdx.x == 0) block_sums[blockIdx.x] = in_block.total;
  sync_grid();

  int before = shuffle(in_block.before, 0);
  before += block_sum(threadIdx.x < blockIdx.x ? block_sums[threadIdx.x] : 0);
  for (int first = 0; first < size; first += kAtOnce * kWarpSize) {
    read(first, values);
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int at = first + i * kWarpSize + lane_index();
      int through = before;
      if (ballot(values[i] != 0) != 0) {
        through += warp_inclusive_scan(values[i]);
        before = shuffle(through, kWarpSize - 1);
      }
      if (at < size) visit(begin + at, values[i], through - values[i]);
    }
  }
  return before;
}

}  // namespace pointops
