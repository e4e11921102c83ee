// Hilbert order on CUDA. A cloud that fits a block gets its keys and is sorted there, in one
// launch. Larger ones share one device-wide sort, with the cloud's number in the leading bits of
// each key.

#include <algorithm>
#include <cub/block/block_radix_sort.cuh>
#include <cub/device/device_radix_sort.cuh>

#include "core/cub.cuh"
#include "core/warp.cuh"
#include "spatial/order/hilbert.h"

namespace pointops {
namespace {

constexpr int kThreads = 512;
constexpr int kKeysPerThread = 4;

static_assert(kCurveSamples == kWarpSize, "a lane holds a sample");

// The value at position `rank` among the lanes' sorted values, ignoring NaN, or 1 if there are too
// few.
template <typename T>
__device__ T warp_kth_smallest(T value, int rank) {
  int not_above = 0;
#pragma unroll
  for (int lane = 0; lane < kWarpSize; ++lane) not_above += shuffle(value, lane) <= value;
  const T found = warp_min(not_above > rank ? value : kNaN<T>);
  return isnan(found) ? T{1} : found;
}

// Each of the first warps finds the median of one axis; then the first finds the radius.
template <int kDims, typename T>
__device__ Curve<T, kDims> fit_curve(const Clouds<T>& clouds, int cloud, int length) {
  __shared__ Curve<T, kDims> curve;
  const T* sample = clouds.point(cloud, sample_index(lane_index(), length));
  const bool usable = warp_index() < kDims && length > 0 && is_finite(sample, kDims);
  const int count = __popc(ballot(usable));
  if (warp_index() < kDims) {
    const T median = warp_kth_smallest(usable ? sample[warp_index()] : kNaN<T>, count / 2);
    if (lane_index() == 0) curve.centre[warp_index()] = median;
  }
  __syncthreads();
  if (warp_index() == 0) {
    T max_norm = kNaN<T>;
    for (int axis = 0; usable && axis < kDims; ++axis) {
      max_norm = max(max_norm, abs(sample[axis] - curve.centre[axis]));
    }
    const T radius = warp_kth_smallest(max_norm, radius_rank(count, __popc(ballot(max_norm == 0))));
    if (lane_index() == 0) curve.inverse_radius = 1 / radius;
  }
  __syncthreads();
  return curve;
}

// The leading `bits` of a point's key. Padding gets the largest key.
template <typename T, int kDims>
__device__ uint32_t key_of(const Curve<T, kDims>& curve, const Clouds<T>& clouds, int cloud,
                           int index, int length, int bits) {
  if (index >= length) return (1U << bits) - 1;
  return curve.key(clouds.point(cloud, index)) >> (kCurveBits - bits);
}

template <typename T, int kDims, int kItems>
__global__ void __launch_bounds__(kThreads)
    sort_in_block(const __grid_constant__ Both<Clouds<T>> both, int* order) {
  // The index is packed into the low bits of the key, so the sort moves only one word.
  constexpr int kIndexBits = bits_for(kThreads * kItems);
  constexpr int kDigitBits = 4;
  using Sort = cub::BlockRadixSort<uint32_t, kThreads, kItems, cub::NullType, kDigitBits>;
  __shared__ typename Sort::TempStorage storage;

  const Clouds<T>& clouds = both[blockIdx.y];
  const int cloud = blockIdx.x;
  if (cloud >= clouds.count) return;
  const int length = clouds.length(cloud);
  const int bits = min(round_up(curve_bits_for(length), kDigitBits), 32 - kIndexBits);
  const auto curve = fit_curve<kDims>(clouds, cloud, length);
  uint32_t keys[kItems];
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    const int index = threadIdx.x * kItems + item;
    keys[item] = key_of(curve, clouds, cloud, index, length, bits) << kIndexBits | index;
  }
  Sort(storage).SortBlockedToStriped(keys, kIndexBits, kIndexBits + bits);

  order += blockIdx.y * both[0].slots() + clouds.padded_slot(cloud, 0);
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    const int position = item * kThreads + threadIdx.x;
    if (position < clouds.capacity) order[position] = keys[item] & ((1 << kIndexBits) - 1);
  }
}

template <typename T, int kDims>
__global__ void __launch_bounds__(kThreads)
    write_keys(const __grid_constant__ Both<Clouds<T>> both, int tiles, int bits, uint32_t* keys,
               int* indices) {
  const Clouds<T>& clouds = both[blockIdx.y];
  const int cloud = blockIdx.x / tiles;
  const int first = blockIdx.x % tiles * kThreads * kKeysPerThread;
  if (cloud >= clouds.count || first >= clouds.capacity) return;

  const int length = clouds.length(cloud);
  const auto curve = fit_curve<kDims>(clouds, cloud, length);
  const uint32_t prefix = (blockIdx.y * both[0].count + cloud) << bits;
#pragma unroll
  for (int item = 0; item < kKeysPerThread; ++item) {
    const int index = first + item * kThreads + threadIdx.x;
    if (index >= clouds.capacity) return;
    const int64_t slot = blockIdx.y * both[0].slots() + clouds.padded_slot(cloud, index);
    keys[slot] = prefix | key_of(curve, clouds, cloud, index, length, bits);
    indices[slot] = index;
  }
}

template <typename T, int kDims>
const int* sort_on_device(const Cuda& cuda, const Both<Clouds<T>>& both, int capacity, int slots) {
  const int cloud_bits = bits_for(int64_t{both[0].count} + both[1].count);
  // The sort takes eight bits in a pass, so rounding up to a multiple of eight costs nothing.
  const int key_bits = std::min(round_up(cloud_bits + curve_bits_for(capacity), 8), 32);
  const int bits = std::min(key_bits - cloud_bits, kCurveBits);
  cub::DoubleBuffer<uint32_t> keys(cuda.scratch.take<uint32_t>(slots),
                                   cuda.scratch.take<uint32_t>(slots));
  cub::DoubleBuffer<int> order(cuda.scratch.take<int>(slots), cuda.scratch.take<int>(slots));
  const int tiles = ceil_div(capacity, kThreads * kKeysPerThread);
  const int64_t count = std::max(both[0].count, both[1].count);
  launch(cuda, write_keys<T, kDims>, {count * tiles, kThreads, 2}, both, tiles, bits,
         keys.Current(), order.Current());

  run_cub(cuda, [&](void* storage, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(storage, bytes, keys, order, slots, 0, cloud_bits + bits,
                                           cuda.stream);
  });
  return order.Current();
}

}  // namespace

template <typename T>
Both<const int*> hilbert_order(const Cuda& cuda, const Clouds<T>& x, const Clouds<T>& y) {
  if (!has_static_dims(x.dims)) return {};
  const Both<Clouds<T>> both{x, y};
  const int capacity = std::max(x.capacity, y.capacity);
  const int slots = x.slots() + y.slots();
  const int* sorted = nullptr;
  with_static_dims(x.dims, [&](auto dims) {
    constexpr int kDims = decltype(dims)::value;
    if (capacity > 8 * kThreads) {
      sorted = sort_on_device<T, kDims>(cuda, both, capacity, slots);
      return;
    }
    int* order = cuda.scratch.take<int>(slots);
    launch(cuda, capacity > 4 * kThreads ? sort_in_block<T, kDims, 8> : sort_in_block<T, kDims, 4>,
           {std::max(x.count, y.count), kThreads, 2}, both, order);
    sorted = order;
  });
  return {sorted, sorted + x.slots()};
}

template Both<const int*> hilbert_order(const Cuda&, const Clouds<float>&, const Clouds<float>&);
template Both<const int*> hilbert_order(const Cuda&, const Clouds<double>&, const Clouds<double>&);

}  // namespace pointops
