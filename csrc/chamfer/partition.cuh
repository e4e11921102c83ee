// Cuts large clouds into eight stretches, and each of those in turn, down to chunks.
//
// A level is a counting sort in two launches. Every point draws a ticket for its bin; once all bins
// are counted, a ticket gives a position.
#pragma once

#include "chamfer/chunk.cuh"
#include "common/launch.cuh"

namespace pointops::chamfer::partition {

constexpr int kBitsPerLevel = 3;
constexpr int kBins = kChunkThreads;

struct Ticket {
  int index;
  int bin;
  int rank;  // Within the bin.
};

template <typename T>
struct Level {
  Both<Clouds<T>> clouds;
  Both<int*> orders;      // (B, N)
  Both<Ticket*> tickets;  // (B, N)
  int chunks_per_cloud;
  bool is_first;  // Then `orders` are not yet written.
  int bits;       // The stretches that it cuts have 2^bits positions.
  int* counts;    // (B of x + B of y, stretches, kBins), zeroed.

  POINTOPS_INLINE int stretches() const {
    return ((chunks_per_cloud - 1) >> (bits - kChunkBits)) + 1;
  }
  int64_t bins() const {
    return (int64_t{clouds[0].count} + clouds[1].count) * stretches() * kBins;
  }

  __device__ int start_of(int position) const { return position >> bits << bits; }

  // The count of this thread's bin.
  __device__ int* own_count(int cloud, int position) const {
    const int64_t row = int64_t{blockIdx.y} * clouds[0].count + cloud;
    return counts + (row * stretches() + (position >> bits)) * kBins + threadIdx.x;
  }

  template <int kDims>
  __device__ Chunk<T, kDims> own_chunk() const {
    return {clouds[blockIdx.y], is_first ? nullptr : orders[blockIdx.y], chunks_per_cloud};
  }
};

// The blocks of a stretch take the same samples, and so find the same cut.
template <typename T, int kDims>
__global__ void __launch_bounds__(kChunkThreads)
    draw_tickets(const __grid_constant__ Level<T> level) {
  __shared__ Cut<T> cut;
  __shared__ int counts[kBins];
  await_earlier_kernels();
  const auto chunk = level.template own_chunk<kDims>();
  if (chunk.first >= chunk.length) return;
  const int start = level.start_of(chunk.first);
  const int size = min(1U << level.bits, chunk.length - start);
  const auto sample = chunk.at(warp_index() == 0 ? start + sample_among(size) : chunk.length);
  TreePoint<T, kDims> points[kPerThread];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) points[i] = chunk.at(chunk.first + chunk.place(i));
  if (uniform_warp_index() == 0) {
    const auto found = Cut<T>::through(sample);
    if (lane_index() == 0) cut = found;
  }
  int& count = counts[threadIdx.x];
  count = 0;
  __syncthreads();

  Ticket drawn[kPerThread];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int bin = cut.template bin_of<kBins>(points[i]);
    drawn[i] = {points[i].index, bin, chunk.has(i) ? atomicAdd(counts + bin, 1) : 0};
  }
  __syncthreads();
  if (count > 0) count = atomicAdd(level.own_count(chunk.cloud, chunk.first), count);
  __syncthreads();
  Ticket* tickets =
      level.tickets[blockIdx.y] + level.clouds[blockIdx.y].slot(chunk.cloud, chunk.first);
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    drawn[i].rank += counts[drawn[i].bin];
    if (chunk.has(i)) tickets[chunk.place(i)] = drawn[i];
  }
}

template <typename T, int kDims>
__global__ void __launch_bounds__(kChunkThreads)
    redeem_tickets(const __grid_constant__ Level<T> level) {
  __shared__ int starts[kBins];
  await_earlier_kernels();
  const auto chunk = level.template own_chunk<kDims>();
  if (chunk.first >= chunk.length) return;
  const int64_t first_slot = level.clouds[blockIdx.y].slot(chunk.cloud, 0);
  const Ticket* tickets = level.tickets[blockIdx.y] + first_slot + chunk.first;
  Ticket drawn[kPerThread];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) drawn[i] = chunk.has(i) ? tickets[chunk.place(i)] : Ticket{};
  starts[threadIdx.x] = level.start_of(chunk.first) +
                        block_running_sum(*level.own_count(chunk.cloud, chunk.first)).before;
  __syncthreads();
  int* order = level.orders[blockIdx.y] + first_slot;
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    if (chunk.has(i)) order[starts[drawn[i].bin] + drawn[i].rank] = drawn[i].index;
  }
}

// Returns the clouds' new orders, padding aside. They are null if no cloud exceeds a chunk.
template <int kDims, typename T>
Both<int*> into_chunks(const Cuda& cuda, const Both<Clouds<T>>& clouds, Grid grid,
                       int chunks_per_cloud) {
  if (chunks_per_cloud <= 1) return {};
  Scratch& scratch = cuda.scratch;
  Level<T> level{clouds,
                 {scratch.take<int>(clouds[0].slots()), scratch.take<int>(clouds[1].slots())},
                 {scratch.take<Ticket>(clouds[0].slots()), scratch.take<Ticket>(clouds[1].slots())},
                 chunks_per_cloud,
                 true,
                 kChunkBits + bits_for(chunks_per_cloud),
                 nullptr};
  int64_t bins = 0;
  for (Level<T> later = level; later.bits > kChunkBits; later.bits -= kBitsPerLevel) {
    bins += later.bins();
  }
  level.counts = scratch.take<int>(bins);
  check_cuda(cudaMemsetAsync(level.counts, 0, bins * sizeof(int), cuda.stream));
  for (; level.bits > kChunkBits; level.bits -= kBitsPerLevel) {
    launch(cuda, draw_tickets<T, kDims>, grid, level);
    launch(cuda, redeem_tickets<T, kDims>, grid, level);
    level.is_first = false;
    level.counts += level.bins();
  }
  return level.orders;
}

}  // namespace pointops::chamfer::partition
