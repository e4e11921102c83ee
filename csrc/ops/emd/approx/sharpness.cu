// The sizes of sharpness.h on CUDA.

#include <cstring>

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/emd/approx/sharpness.h"

namespace pointops::emd {
namespace {

// Unsigned integers that sort as the floating-point numbers that they stand for.
template <typename T>
using Key = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

template <typename T>
constexpr Key<T> kSignBit = Key<T>{1} << (8 * sizeof(T) - 1);

template <typename T>
__device__ Key<T> to_key(T value) {
  Key<T> bits;
  memcpy(&bits, &value, sizeof(T));
  return (bits & kSignBit<T>) != 0 ? ~bits : bits ^ kSignBit<T>;
}

template <typename T>
__device__ T from_key(Key<T> key) {
  const Key<T> bits = (key & kSignBit<T>) != 0 ? key ^ kSignBit<T> : ~key;
  T value;
  memcpy(&value, &bits, sizeof(T));
  return value;
}

// A radix select in shared memory: it finds the key of some rank, one byte at a time.
template <typename T>
struct Selection {
  static constexpr int kBinsPerLane = 256 / kWarpSize;

  int histogram[256];
  Key<T> prefix;  // The bytes found so far.
  int rank;       // Among the keys that start with them.

  __device__ void add(Key<T> key, int shift) {
    if ((key ^ prefix) >> shift <= 255) atomicAdd(histogram + (key >> shift & 255), 1);
  }

  // One warp finds the bin that holds the rank, and clears the histogram.
  __device__ void choose_byte(int shift) {
    int* const bins = histogram + lane_index() * kBinsPerLane;
    int own = 0;
    for (int i = 0; i < kBinsPerLane; ++i) own += bins[i];
    int left = rank - (warp_inclusive_scan(own) - own);
    __syncwarp();
    for (int i = 0; i < kBinsPerLane; ++i) {
      if (0 <= left && left < bins[i]) {
        prefix |= Key<T>(lane_index() * kBinsPerLane + i) << shift;
        rank = left;
      }
      left -= bins[i];
      bins[i] = 0;
    }
  }
};

// A block takes one axis of one cloud. The second selection inverts the keys, to find the high end.
template <typename T>
__global__ void __launch_bounds__(1024)
    measure_extents(const __grid_constant__ Both<Clouds<T>> both, double* extents) {
  __shared__ Selection<T> ends[2];
  wait_for_prior_grid();
  const Clouds<T>& clouds = both[blockIdx.y];
  const int cloud = blockIdx.x / clouds.dims;
  const int length = clouds.length(cloud);
  const T* first = clouds.point(cloud, 0) + blockIdx.x % clouds.dims;
  for (Selection<T>& end : ends) {
    for (int bin = threadIdx.x; bin < 256; bin += blockDim.x) end.histogram[bin] = 0;
    if (threadIdx.x > 0) continue;
    end.prefix = 0;
    end.rank = trimmed_count(length);
  }
  __syncthreads();

#pragma unroll 1
  for (int shift = 8 * (sizeof(T) - 1); shift >= 0; shift -= 8) {
#pragma unroll 2
    for (int64_t i = threadIdx.x; i < length; i += blockDim.x) {
      const Key<T> key = to_key(first[i * clouds.dims]);
      ends[0].add(key, shift);
      ends[1].add(~key, shift);
    }
    __syncthreads();
    if (warp_index() < 2) ends[warp_index()].choose_byte(shift);
    __syncthreads();
  }
  if (threadIdx.x > 0) return;
  extents[int64_t{blockIdx.x} * 2 + blockIdx.y] =
      double{from_key<T>(~ends[1].prefix)} - from_key<T>(ends[0].prefix);
}

// A warp takes a pair. An empty cloud's extents are NaN, which `max` ignores.
template <typename T>
__global__ void write_sharpness(const double* extents, int64_t per_pair, T* sharpness) {
  wait_for_prior_grid();
  double size = 0;
  for (int64_t i = lane_index(); i < per_pair; i += kWarpSize) {
    size = max(size, extents[blockIdx.x * per_pair + i]);
  }
  size = warp_max(size);
  if (lane_index() == 0) sharpness[blockIdx.x] = sharpness_for<T>(size);
}

}  // namespace

template <typename T>
const T* find_sharpness(const Cuda& cuda, const Clouds<T>& x, const Clouds<T>& y) {
  const int64_t axes = int64_t{x.count} * x.dims;
  double* extents = cuda.scratch.take<double>(2 * axes);
  T* sharpness = cuda.scratch.take<T>(x.count);
  const int threads = threads_for(larger(larger(x.capacity, y.capacity) / 2, 2 * kWarpSize));
  launch(cuda, measure_extents<T>, Grid{axes, threads, 2}.dependent(), Both<Clouds<T>>{x, y},
         extents);
  launch(cuda, write_sharpness<T>, Grid{x.count, kWarpSize}.dependent(), extents,
         int64_t{2} * x.dims, sharpness);
  return sharpness;
}

template const float* find_sharpness(const Cuda&, const Clouds<float>&, const Clouds<float>&);
template const double* find_sharpness(const Cuda&, const Clouds<double>&, const Clouds<double>&);

}  // namespace pointops::emd
