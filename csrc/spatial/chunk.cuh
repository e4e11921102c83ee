// A block's share of a cloud while its tree is built, and the cuts that turn it into leaves.
#pragma once

#include "core/launch.cuh"
#include "spatial/cut.cuh"

namespace pointops {

constexpr int kChunkBits = 11;
constexpr int kChunk = 1 << kChunkBits;
constexpr int kChunkThreads = 512;
constexpr int kPerThread = kChunk / kChunkThreads;

POINTOPS_INLINE int chunks_in(int capacity) { return larger(ceil_div(capacity, kChunk), 1); }

// A block for each chunk, and a layer for each side.
template <typename T>
Grid block_each_chunk(const Clouds<T>& x, const Clouds<T>& y) {
  const int64_t blocks =
      larger(int64_t{x.count} * chunks_in(x.capacity), int64_t{y.count} * chunks_in(y.capacity));
  return Grid{blocks, kChunkThreads, 2}.dependent();
}

template <typename T, int kDims>
class Chunk {
 public:
  using Point = TreePoint<T, kDims>;

  // `clouds` has no picks, and a null `orders` leaves them as given. A block beyond the last cloud
  // finds an empty one.
  __device__ Chunk(const Clouds<T>& clouds, const int* orders)
      : cloud(blockIdx.x / chunks_in(clouds.capacity)),
        first(blockIdx.x % chunks_in(clouds.capacity) * kChunk),
        length(cloud < clouds.count ? clouds.length(cloud) : 0),
        points_(clouds.points + clouds.slot(cloud, 0) * kDims),
        order_(orders == nullptr ? nullptr : orders + clouds.slot(cloud, 0)) {}

  // Where one of this thread's points lies in the chunk.
  __device__ static int place(int item) { return item * kChunkThreads + threadIdx.x; }

  // Padding never moves, so this holds through all cuts.
  __device__ bool has(int item) const { return first + place(item) < length; }

  __device__ Point at(int position) const {
    return numbered(order_ != nullptr && position < length ? order_[position] : position);
  }

  __device__ Point numbered(int index) const {
    Point point{{}, index};
    const T* given = points_ + int64_t{index} * kDims;
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis)
      point.at[axis] = index < length ? __ldg(given + axis) : kNaN<T>;
    const bool finite = is_finite(point.at, kDims);
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) point.at[axis] = finite ? point.at[axis] : kNaN<T>;
    return point;
  }

  // Cuts the chunk in half, and each half in turn, down to leaves. Returns its indices in that
  // order, in shared memory. A warp plans each cut; a point stays with its thread.
  __device__ const int* cut_into_leaves() const {
    constexpr int kLeafBits = bits_for(kWarpSize);
    constexpr int kMostStretches = kChunk / kWarpSize / 2;
    constexpr int kBins = 2 * kWarpSize;
    __shared__ int indices[kChunk];
    __shared__ Cut<T> cuts[kMostStretches];
    __shared__ __align__(8) int counts[kMostStretches * kBins];
    int2* const two_bins_a_lane = reinterpret_cast<int2*>(counts) + lane_index();

    Point points[kPerThread];
    int places[kPerThread];
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      places[i] = place(i);
      points[i] = at(first + place(i));
      indices[place(i)] = points[i].index;
    }
    __syncthreads();

    const int warp = uniform_warp_index();
    const int size = min(length - first, kChunk);
    for (int bits = bits_for(size); bits > kLeafBits; --bits) {
      for (int stretch = warp; stretch << bits < size; stretch += warp_count()) {
        const int start = stretch << bits;
        const int sample = indices[start + sample_among(min(1 << bits, size - start))];
        const auto cut = Cut<T>::through(numbered(sample));
        if (lane_index() == 0) cuts[stretch] = cut;
        two_bins_a_lane[stretch * kWarpSize] = {0, 0};
      }
      __syncthreads();
      int bins[kPerThread];
#pragma unroll
      for (int i = 0; i < kPerThread; ++i) {
        const int stretch = min(places[i], size - 1) >> bits;
        const Cut<T> cut = cuts[stretch];
        bins[i] = stretch * kBins + cut.template bin_of<kBins>(points[i]);
      }
      int ranks[kPerThread];
#pragma unroll
      for (int i = 0; i < kPerThread; ++i) ranks[i] = has(i) ? atomicAdd(counts + bins[i], 1) : 0;
      __syncthreads();
      for (int stretch = warp; stretch << bits < size; stretch += warp_count()) {
        const int2 two = two_bins_a_lane[stretch * kWarpSize];
        const int end = (stretch << bits) + warp_inclusive_scan(two.x + two.y);
        two_bins_a_lane[stretch * kWarpSize] = {end - two.y - two.x, end - two.y};
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kPerThread; ++i)
        places[i] = has(i) ? counts[bins[i]] + ranks[i] : place(i);
#pragma unroll
      for (int i = 0; i < kPerThread; ++i) indices[places[i]] = points[i].index;
      __syncthreads();
    }
    return indices;
  }

  const int cloud;
  const int first;
  const int length;  // Of the whole cloud.

 private:
  const T* const points_;
  const int* const order_;
};

}  // namespace pointops
