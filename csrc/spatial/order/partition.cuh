// The upper levels of the k-d order: splits large clouds into eight segments, and each of those in
// turn, down to chunks.
//
// A level is a counting sort of all its segments, in two launches, with a block for each chunk. The
// first gives each point a bin and, by atomic counters, a rank in it. Once all are counted, the
// second turns bin and rank into a position. Points that share a bin land in any order.
#pragma once

#include "spatial/order/chunk.cuh"

namespace pointops::partition {

constexpr int kBitsPerLevel = 3;
constexpr int kBins = kChunkThreads;

struct BinRank {
  int index;
  int bin;
  int rank;
};

// The scratch arrays of one side, or nulls if its clouds are too small to split.
struct Arrays {
  int* orders;         // (slots,)
  BinRank* bin_ranks;  // (slots,)
  int* histograms;     // (levels, histogram_count, kBins), zeroed.
};

// A segment that is split is longer than a chunk. So no two of a level start in the same chunk of
// slots, and that chunk's number can name the segment's histogram.
template <typename T>
POINTOPS_INLINE int64_t histogram_count(const Clouds<T>& clouds) {
  return (clouds.slots() >> kChunkBits) + 1;
}

// The segment that holds a chunk, at some level of the splitting.
struct Segment {
  int start;
  int size;
  int* own_count;  // The segment's count for bin threadIdx.x.

  template <typename T, int kDims>
  __device__ Segment(const Clouds<T>& clouds, const Chunk<T, kDims>& chunk, int level,
                     int* histograms) {
    const int bits = max(ceil_log2(chunk.given.length) - level * kBitsPerLevel, 0);
    start = chunk.first >> bits << bits;
    size = chunk.first < chunk.given.length ? min(1U << bits, chunk.given.length - start) : 0;
    const int64_t histogram =
        level * histogram_count(clouds) + ((chunk.first_slot + start) >> kChunkBits);
    own_count = histograms + histogram * kBins + threadIdx.x;
  }

  __device__ bool is_split() const { return size > kChunkSize; }
};

// The blocks of a segment take the same samples, and so agree on its split.
template <typename T, int kDims>
__global__ void __launch_bounds__(kChunkThreads)
    rank_in_bins(const __grid_constant__ BuildInput<T> input,
                 const __grid_constant__ Both<Arrays> sides, int level) {
  __shared__ QuantileSplit<T> split;
  __shared__ int counts[kBins];
  wait_for_prior_grid();
  const Clouds<T>& clouds = input.clouds[blockIdx.y];
  const Arrays& arrays = sides[blockIdx.y];
  if (blockIdx.x >= clouds.tiles(kChunkBits)) return;
  const Chunk<T, kDims> chunk(clouds, clouds.tile(blockIdx.x, kChunkBits),
                              level == 0 ? nullptr : arrays.orders);
  const Segment segment(clouds, chunk, level, arrays.histograms);
  if (!segment.is_split()) return;

  const auto sample = chunk.at(warp_index() == 0 ? segment.start + sample_position(segment.size)
                                                 : chunk.given.length);
  BvhPoint<T, kDims> points[kChunkItems];
#pragma unroll
  for (int i = 0; i < kChunkItems; ++i) points[i] = chunk.at(chunk.first + chunk.place(i));
  if (uniform_warp_index() == 0) split.estimate(sample);
  int& count = counts[threadIdx.x];
  count = 0;
  __syncthreads();

  BinRank own[kChunkItems];
#pragma unroll
  for (int i = 0; i < kChunkItems; ++i) {
    own[i] = {points[i].index, split.template bin_of<kBins>(points[i])};
  }
#pragma unroll
  for (int i = 0; i < kChunkItems; ++i) {
    if (chunk.has(i)) own[i].rank = atomicAdd(counts + own[i].bin, 1);
  }
  __syncthreads();
  // From here on, a bin's count is how many points other blocks put into it first.
  if (count > 0) count = atomicAdd(segment.own_count, count);
  __syncthreads();
  BinRank* bin_ranks = arrays.bin_ranks + chunk.first_slot + chunk.first;
#pragma unroll
  for (int i = 0; i < kChunkItems; ++i) {
    own[i].rank += counts[own[i].bin];
    if (chunk.has(i)) bin_ranks[chunk.place(i)] = own[i];
  }
}

template <typename T, int kDims>
__global__ void __launch_bounds__(kChunkThreads)
    scatter_by_bin(const __grid_constant__ BuildInput<T> input,
                   const __grid_constant__ Both<Arrays> sides, int level) {
  __shared__ int starts[kBins];
  wait_for_prior_grid();
  const Clouds<T>& clouds = input.clouds[blockIdx.y];
  const Arrays& arrays = sides[blockIdx.y];
  if (blockIdx.x >= clouds.tiles(kChunkBits)) return;
  const Chunk<T, kDims> chunk(clouds, clouds.tile(blockIdx.x, kChunkBits), nullptr);
  const Segment segment(clouds, chunk, level, arrays.histograms);
  if (!segment.is_split()) return;

  const BinRank* bin_ranks = arrays.bin_ranks + chunk.first_slot + chunk.first;
  BinRank own[kChunkItems];
#pragma unroll
  for (int i = 0; i < kChunkItems; ++i) {
    own[i] = chunk.has(i) ? bin_ranks[chunk.place(i)] : BinRank{};
  }
  starts[threadIdx.x] = segment.start + block_exclusive_scan(*segment.own_count).before;
  __syncthreads();
  int* order = arrays.orders + chunk.first_slot;
#pragma unroll
  for (int i = 0; i < kChunkItems; ++i) {
    if (chunk.has(i)) order[starts[own[i].bin] + own[i].rank] = own[i].index;
  }
}

inline int levels_for(int capacity) {
  return ceil_div(larger(ceil_log2(capacity) - kChunkBits, 0), kBitsPerLevel);
}

// Returns each side's `orders`, as `Chunk` takes them.
template <int kDims, typename T>
Both<const int*> into_chunks(const Cuda& cuda, const BuildInput<T>& input) {
  const int levels = levels_for(input.largest_capacity());
  if (levels == 0) return {};

  int64_t ends[2] = {};
  int64_t bins = 0;
  for (int side = 0; side < input.sides; ++side) {
    const Clouds<T>& clouds = input.clouds[side];
    ends[side] = bins += levels_for(clouds.capacity) * histogram_count(clouds) * kBins;
  }
  int* histograms = cuda.scratch.take<int>(bins);
  check_cuda(cudaMemsetAsync(histograms, 0, bins * sizeof(int), cuda.stream));

  Both<Arrays> arrays{};
  for (int side = 0; side < input.sides; ++side) {
    const Clouds<T>& clouds = input.clouds[side];
    if (clouds.capacity <= kChunkSize) continue;
    arrays.sides[side] = {cuda.scratch.take<int>(clouds.slots()),
                          cuda.scratch.take<BinRank>(clouds.slots()),
                          histograms + (side == 0 ? 0 : ends[0])};
  }
  const Grid grid = input.block_per_tile(kChunkBits, kChunkThreads);
  for (int level = 0; level < levels; ++level) {
    launch(cuda, rank_in_bins<T, kDims>, grid, input, arrays, level);
    launch(cuda, scatter_by_bin<T, kDims>, grid, input, arrays, level);
  }
  return {arrays[0].orders, arrays[1].orders};
}

}  // namespace pointops::partition
