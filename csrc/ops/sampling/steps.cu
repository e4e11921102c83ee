// Sampling one pick a step, for clouds that fit a block's registers.
//
// A step is a chain of latencies, so this keeps the chain short: one warp reduction and one
// barrier. Threads own consecutive indices, so of two equal distances the earlier thread's always
// wins, and no reduction has to compare indices.

#include "ops/sampling/sampling.cuh"
#include "spatial/bvh.cuh"

namespace pointops::sampling {
namespace {

constexpr int kMostWarps = 8;
constexpr int kMostThreads = kMostWarps * kWarpSize;
constexpr int kPointsAtOnce = 4;

// A point takes a register for each word of its coordinates and of its distance.
template <typename T, int kDims>
constexpr int kMostPerThread = 1 << (bits_for(160 / ((kDims + 1) * sizeof(T) / 4) + 1) - 1);

// `later` has the higher index.
template <typename T>
__device__ Rank<T> first_of(Rank<T> earlier, Rank<T> later) {
  return later.distance > earlier.distance ? later : earlier;
}

template <int kCount, typename T>
__device__ Rank<T> first_of(const Rank<T>* ranks) {
  if constexpr (kCount == 1) {
    return ranks[0];
  } else {
    return first_of(first_of<kCount / 2>(ranks), first_of<kCount / 2>(ranks + kCount / 2));
  }
}

// A thread's points. Those that were picked, or are not valid, have distance 0.
template <typename T, int kDims, int kCapacity>
class OwnPoints {
  using Point = BvhPoint<T, kDims>;

 public:
  __device__ explicit OwnPoints(const PointReader<T, kDims>& given)
      : count_(round_up(ceil_div(given.length, blockDim.x), kPointsAtOnce)),
        first_(threadIdx.x * count_) {
#pragma unroll
    for (int i = 0; i < kCapacity; ++i) {
      points_[i] = given[i < count_ ? first_ + i : given.length];
      distances_[i] = points_[i].is_valid() ? kInfinity<T> : 0;
      unpicked_ |= unsigned{points_[i].is_valid()} << i;
    }
  }

  // Lowers the distances by a pick, and returns the first of the points. An invalid pick lowers
  // none.
  __device__ Rank<T> update(const Point& pick) {
    if (unsigned(pick.index - first_) < kCapacity) unpicked_ &= ~(1U << (pick.index - first_));
    Rank<T> best{0, 0};
#pragma unroll
    for (int start = 0; start < kCapacity; start += kPointsAtOnce) {
      if (start > 0 && start >= count_) break;
      Rank<T> ranks[kPointsAtOnce];
#pragma unroll
      for (int i = start; i < start + kPointsAtOnce; ++i) {
        distances_[i] = min(distances_[i], distance(points_[i].at, pick.at, kDims));
        ranks[i - start] = {distances_[i], i};
      }
      best = start == 0 ? first_of<kPointsAtOnce>(ranks)
                        : first_of(best, first_of<kPointsAtOnce>(ranks));
    }
    return {best.distance, first_ + best.index};
  }

  // Once every distance is 0, the points that remain come in the order of their indices.
  __device__ void store_rest(const Sample<T>& sample, int step, int count) {
    const BlockScan scan = block_exclusive_scan(__popc(unpicked_));
    for (int own = step + scan.before; unpicked_ != 0 && own < count; ++own) {
      sample.store(own, first_ + pop_lane(unpicked_), 0);
    }
    for (unsigned unused = step + scan.total + threadIdx.x; unused < count; unused += blockDim.x) {
      sample.store(unused, -1, 0);
    }
  }

 private:
  const int count_;
  const int first_;
  Point points_[kCapacity];
  T distances_[kCapacity];
  unsigned unpicked_ = 0;  // A bit for each valid point.
};

// A block samples one cloud.
template <typename T, int kDims, int kPerThread>
__global__ void __launch_bounds__(kMostThreads)
    sample_cloud(const __grid_constant__ Sampling<T> sampling, int max_length) {
  // With two sets, a warp can write the next step's while others still read this one's.
  __shared__ alignas(16) Rank<T> of_warps[2][kMostWarps];
  const int cloud = blockIdx.x;
  const PointReader<T, kDims> given(sampling.clouds, cloud);
  const int count = sampling.count(cloud);
  if (given.length > max_length || count == 0) return;
  const Sample<T> sample = sampling.sample(cloud);
  OwnPoints<T, kDims, kPerThread> own(given);
  if (threadIdx.x < kMostWarps) of_warps[0][threadIdx.x] = of_warps[1][threadIdx.x] = {0, 0};
  __syncthreads();

  const int start = sampling.start(cloud);
  auto pick = start < 0 ? BvhPoint<T, kDims>::invalid(-1) : given.unchecked(start);
  if (start >= 0 && threadIdx.x == 0) sample.store(0, start, kInfinity<T>);
  for (int step = start >= 0; step < count; ++step) {
    const Rank<T> of_thread = own.update(pick);
    const bool is_largest = of_thread.distance == warp_max_distance(of_thread.distance);
    const bool is_first = rank_among(ballot(is_largest)) == 0;
    if (is_largest && is_first) of_warps[step % 2][warp_index()] = of_thread;
    __syncthreads();
    const Rank<T> best = first_of<kMostWarps>(of_warps[step % 2]);
    if (best.distance == 0) return own.store_rest(sample, step, count);
    pick = given.unchecked(best.index);
    if (threadIdx.x == 0) sample.store(step, best.index, best.distance);
  }
}

}  // namespace

template <typename T>
int longest_for_steps(int dims) {
  int per_thread = 0;
  with_bvh_dims<T>(dims, [&](auto padded) { per_thread = kMostPerThread<T, padded()>; });
  return per_thread * kMostThreads;
}

template <typename T>
void sample_in_steps(const Cuda& cuda, const Sampling<T>& sampling, int max_length) {
  const int threads = smaller(threads_for(ceil_div(max_length, kPointsAtOnce)), kMostThreads);
  with_bvh_dims<T>(sampling.clouds.dims, [&](auto dims) {
    constexpr int kDims = decltype(dims)::value;
    const int needed = larger(1 << ceil_log2(ceil_div(max_length, threads)), kPointsAtOnce);
    with_constant<kPointsAtOnce, 8, kMostPerThread<T, kDims>>(needed, [&](auto per_thread) {
      launch(cuda, sample_cloud<T, kDims, decltype(per_thread)::value>,
             Grid{sampling.clouds.count, threads}, sampling, max_length);
    });
  });
}

template int longest_for_steps<float>(int);
template int longest_for_steps<double>(int);
template void sample_in_steps(const Cuda&, const Sampling<float>&, int);
template void sample_in_steps(const Cuda&, const Sampling<double>&, int);

}  // namespace pointops::sampling
