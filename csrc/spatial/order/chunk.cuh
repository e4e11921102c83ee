// The lower levels of the k-d order: a block sorts a chunk of 2048 points in shared memory.
#pragma once

#include "core/launch.cuh"
#include "spatial/order/split.cuh"

namespace pointops {

constexpr int kChunkBits = 11;
constexpr int kChunkSize = 1 << kChunkBits;
constexpr int kChunkThreads = 512;
constexpr int kChunkItems = kChunkSize / kChunkThreads;  // Points for each thread.

// This block's chunk of a cloud.
template <typename T, int kDims>
class Chunk {
 public:
  using Point = BvhPoint<T, kDims>;

  // `orders` lists each cloud's indices as sorted so far, or is null before any sorting. Clouds of
  // one chunk are never listed.
  __device__ Chunk(const Clouds<T>& clouds, CloudTile tile, const int* orders)
      : cloud(tile.cloud),
        first(tile.first),
        given(clouds, cloud),
        first_slot(static_cast<int>(clouds.slot(cloud, 0))),
        order_(orders != nullptr && given.length > kChunkSize ? orders + first_slot : nullptr) {}

  // Where one of this thread's points lies in the chunk.
  __device__ static int place(int item) { return item * kChunkThreads + threadIdx.x; }

  // Whether an item is a point rather than padding. Padding never moves, so no split changes this.
  __device__ bool has(int item) const { return first + place(item) < given.length; }

  __device__ Point at(int position) const {
    return given[order_ != nullptr && position < given.length ? order_[position] : position];
  }

  // Splits the chunk in half, and each half in turn, down to leaves. Returns its indices in that
  // order, in shared memory. Each level is a counting sort of all its segments at once: a warp
  // estimates a segment's split, and each thread keeps its points and tracks where they now belong.
  __device__ const int* sort_into_leaves() const {
    constexpr int kMaxSegments = kChunkSize / kWarpSize / 2;
    constexpr int kBins = 2 * kWarpSize;
    __shared__ int indices[kChunkSize];
    __shared__ MedianSplit<T> splits[kMaxSegments];
    __shared__ __align__(8) int counts[kMaxSegments * kBins];
    int2* const own_two_counts = reinterpret_cast<int2*>(counts) + lane_index();

    Point points[kChunkItems];
    int places[kChunkItems];
#pragma unroll
    for (int i = 0; i < kChunkItems; ++i) {
      places[i] = place(i);
      points[i] = at(first + place(i));
      indices[place(i)] = points[i].index;
    }
    __syncthreads();

    const int warp = uniform_warp_index();
    const int size = min(given.length - first, kChunkSize);
    for (int bits = ceil_log2(size); bits > kWarpBits; --bits) {  // Segments of 2^bits points.
      for (int segment = warp; segment << bits < size; segment += warp_count()) {
        const int start = segment << bits;
        const int sample = indices[start + sample_position(min(1 << bits, size - start))];
        const auto split = MedianSplit<T>::estimate(given[sample]);
        if (lane_index() == 0) splits[segment] = split;
        own_two_counts[segment * kWarpSize] = {0, 0};
      }
      __syncthreads();
      int bins[kChunkItems];
#pragma unroll
      for (int i = 0; i < kChunkItems; ++i) {
        const int segment = min(places[i], size - 1) >> bits;
        const MedianSplit<T> split = splits[segment];
        bins[i] = segment * kBins + split.template bin_of<kBins>(points[i]);
      }
      int ranks[kChunkItems];
#pragma unroll
      for (int i = 0; i < kChunkItems; ++i) ranks[i] = has(i) ? atomicAdd(counts + bins[i], 1) : 0;
      __syncthreads();
      // Each count becomes its bin's first place.
      for (int segment = warp; segment << bits < size; segment += warp_count()) {
        const int2 two = own_two_counts[segment * kWarpSize];
        const int end = (segment << bits) + warp_inclusive_scan(two.x + two.y);
        own_two_counts[segment * kWarpSize] = {end - two.y - two.x, end - two.y};
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kChunkItems; ++i)
        places[i] = has(i) ? counts[bins[i]] + ranks[i] : place(i);
#pragma unroll
      for (int i = 0; i < kChunkItems; ++i) indices[places[i]] = points[i].index;
      __syncthreads();
    }
    return indices;
  }

  const int cloud;
  const int first;  // The chunk's first position in the cloud.
  const PointReader<T, kDims> given;
  const int first_slot;  // Where the cloud starts in the batch.

 private:
  const int* const order_;
};

// The batches of one build. A kernel picks its side by blockIdx.y.
template <typename T>
struct BuildInput {
  Both<Clouds<T>> clouds;
  int sides;

  // Gives each tile of 2^bits slots a block. The side with fewer tiles has blocks to spare.
  Grid block_per_tile(int bits, int threads) const {
    return Grid{larger(clouds[0].tiles(bits), clouds[sides - 1].tiles(bits)), threads, sides}
        .dependent();
  }

  int largest_capacity() const { return larger(clouds[0].capacity, clouds[sides - 1].capacity); }
};

}  // namespace pointops
