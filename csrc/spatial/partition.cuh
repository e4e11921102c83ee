// Cuts large clouds into eight stretches, and each of those in turn, down to chunks.
//
// A level is a counting sort in two launches. Every point draws a ticket for its bin; once all bins
// are counted, a ticket gives a position.
#pragma once

#include <utility>

#include "spatial/chunk.cuh"

namespace pointops::partition {

constexpr int kBitsPerLevel = 3;
constexpr int kBins = kChunkThreads;

struct Ticket {
  int index;
  int bin;
  int rank;  // Within the bin.
};

// One level of one side.
template <typename T>
struct Level {
  Clouds<T> clouds;
  int bits = bits_for(clouds.capacity);  // The stretches that it cuts have 2^bits positions.
  bool is_first = true;                  // Then `orders` is not yet written.
  int* orders = nullptr;                 // (B, N)
  Ticket* tickets = nullptr;             // (B, N)
  int* counts = nullptr;                 // (B, stretches, kBins), zeroed.

  POINTOPS_INLINE bool cuts() const { return bits > kChunkBits; }
  POINTOPS_INLINE int stretches() const { return ((clouds.capacity - 1) >> bits) + 1; }
  int64_t bins() const { return cuts() ? int64_t{clouds.count} * stretches() * kBins : 0; }

  void descend() {
    bits -= kBitsPerLevel;
    is_first = false;
  }

  __device__ int start_of(int position) const { return position >> bits << bits; }

  // The count of this thread's bin.
  __device__ int* own_count(int cloud, int position) const {
    return counts + (int64_t{cloud} * stretches() + (position >> bits)) * kBins + threadIdx.x;
  }
};

// The blocks of a stretch take the same samples, and so find the same cut.
template <typename T, int kDims>
__global__ void __launch_bounds__(kChunkThreads)
    draw_tickets(const __grid_constant__ Both<Level<T>> levels) {
  __shared__ Cut<T> cut;
  __shared__ int counts[kBins];
  wait_for_prior_grid();
  const Level<T>& level = levels[blockIdx.y];
  const Chunk<T, kDims> chunk(level.clouds, level.is_first ? nullptr : level.orders);
  if (!level.cuts() || chunk.first >= chunk.length) return;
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
  Ticket* tickets = level.tickets + level.clouds.slot(chunk.cloud, chunk.first);
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    drawn[i].rank += counts[drawn[i].bin];
    if (chunk.has(i)) tickets[chunk.place(i)] = drawn[i];
  }
}

template <typename T, int kDims>
__global__ void __launch_bounds__(kChunkThreads)
    redeem_tickets(const __grid_constant__ Both<Level<T>> levels) {
  __shared__ int starts[kBins];
  wait_for_prior_grid();
  const Level<T>& level = levels[blockIdx.y];
  const Chunk<T, kDims> chunk(level.clouds, nullptr);
  if (!level.cuts() || chunk.first >= chunk.length) return;
  const int64_t first_slot = level.clouds.slot(chunk.cloud, 0);
  const Ticket* tickets = level.tickets + first_slot + chunk.first;
  Ticket drawn[kPerThread];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) drawn[i] = chunk.has(i) ? tickets[chunk.place(i)] : Ticket{};
  starts[threadIdx.x] = level.start_of(chunk.first) +
                        block_exclusive_scan(*level.own_count(chunk.cloud, chunk.first)).before;
  __syncthreads();
  int* order = level.orders + first_slot;
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    if (chunk.has(i)) order[starts[drawn[i].bin] + drawn[i].rank] = drawn[i].index;
  }
}

// Returns the clouds' new orders, padding aside. A side whose clouds are single chunks gets null.
template <int kDims, typename T>
Both<int*> into_chunks(const Cuda& cuda, const Clouds<T>& x, const Clouds<T>& y) {
  Both<Level<T>> levels{Level<T>{x}, Level<T>{y}};
  int64_t bins = 0;
  for (Level<T>& level : levels.sides) {
    if (!level.cuts()) continue;
    level.orders = cuda.scratch.take<int>(level.clouds.slots());
    level.tickets = cuda.scratch.take<Ticket>(level.clouds.slots());
    for (Level<T> later = level; later.cuts(); later.descend()) bins += later.bins();
  }
  if (bins == 0) return {};
  int* counts = cuda.scratch.take<int>(bins);
  check_cuda(cudaMemsetAsync(counts, 0, bins * sizeof(int), cuda.stream));
  while (levels[0].cuts() || levels[1].cuts()) {
    for (Level<T>& level : levels.sides)
      level.counts = std::exchange(counts, counts + level.bins());
    launch(cuda, draw_tickets<T, kDims>, block_each_chunk(x, y), levels);
    launch(cuda, redeem_tickets<T, kDims>, block_each_chunk(x, y), levels);
    for (Level<T>& level : levels.sides) level.descend();
  }
  return {levels[0].orders, levels[1].orders};
}

}  // namespace pointops::partition
