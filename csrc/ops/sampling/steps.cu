// Sampling one pick a step, for clouds that fit a block's registers.
//
// The slowest part of a step would be the argmax over the block, which needs a barrier. So the
// block makes a shortlist only every few steps: for each lane number, the point that ranks
// first in that lane of all warps. The largest distance among all other points is the threshold.
// Distances only fall, so while the best of the shortlist stays above the threshold, it is the best
// of the cloud. Every warp takes those steps on its own copy of the shortlist, with no barrier.
//
// Point i lies in lane i % 32, so that neighbours in a scan's order do not compete for a lane.

#include "ops/sampling/sampling.cuh"
#include "spatial/tree/bvh.cuh"

namespace pointops::sampling {
namespace {

constexpr int kMaxWarps = 8;
constexpr int kMaxThreads = kMaxWarps * kWarpSize;
constexpr int kMinPerThread = 4;

// A point takes a register for each word of its coordinates and of its distance.
template <typename T, int kDims>
constexpr int kMaxPerThread = 1 << (bits_for(160 / ((kDims + 1) * sizeof(T) / 4) + 1) - 1);

// The point that ranks first among some, and the largest distance of the others.
template <typename T>
struct TopTwo {
  Rank<T> first;
  T second;

  // Points must be added by rising index, so that the lowest wins a tie.
  __device__ void add(Rank<T> later) {
    second = max(second, min(first.distance, later.distance));
    first.index = later.distance > first.distance ? later.index : first.index;
    first.distance = max(first.distance, later.distance);
  }
};

// A thread's points. A warp's are consecutive. Those that were picked, or are not valid, have
// distance 0.
template <typename T, int kDims, int kCount>
class OwnPoints {
  using Point = BvhPoint<T, kDims>;

 public:
  __device__ explicit OwnPoints(const PointReader<T, kDims>& given)
      : first_(warp_index() * kCount * kWarpSize + lane_index()) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      points_[i] = given[first_ + i * kWarpSize];
      distances_[i] = points_[i].is_valid() ? kInfinity<T> : 0;
      unpicked_ |= unsigned{points_[i].is_valid()} << i;
    }
  }

  __device__ void lower_distances(const Point& pick) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      distances_[i] = min(distances_[i], distance(points_[i].at, pick.at, kDims));
    }
  }

  // Does nothing for another thread's point.
  __device__ void mark_picked(int index) {
    const unsigned offset = index - first_;
    if (offset < kCount * kWarpSize && offset % kWarpSize == 0) {
      unpicked_ &= ~(1U << offset / kWarpSize);
    }
  }

  __device__ TopTwo<T> top_two() const {
    TopTwo<T> top{{distances_[0], 0}, 0};
#pragma unroll
    for (int i = 1; i < kCount; ++i) top.add({distances_[i], i * kWarpSize});
    top.first.index += first_;
    return top;
  }

  // Once every distance is 0, the points that remain come in the order of their indices.
  __device__ void store_rest(const Sample<T>& sample, int step, int count) const {
    const BlockScan scan = block_exclusive_scan(__popc(unpicked_));
    int next = step + shuffle(scan.before, 0);
    for (int i = 0; i < kCount; ++i) {
      const bool remains = unpicked_ >> i & 1;
      const unsigned lanes = ballot(remains);
      const int own = next + rank_among(lanes);
      if (remains && own < count) sample.store(own, first_ + i * kWarpSize, 0);
      next += __popc(lanes);
    }
    for (unsigned unused = step + scan.total + threadIdx.x; unused < count; unused += blockDim.x) {
      sample.store(unused, -1, 0);
    }
  }

 private:
  const int first_;
  Point points_[kCount];
  T distances_[kCount];
  unsigned unpicked_ = 0;  // A bit for each valid point.
};

// Returns this lane's entry of the shortlist as `first`, and the threshold as `second`. Calls
// alternate in `parity`, so that a warp can begin the next while others still read this one's.
template <typename T>
__device__ TopTwo<T> shortlist(const TopTwo<T>& own, int parity) {
  __shared__ Rank<T> firsts[2][kMaxWarps][kWarpSize];
  __shared__ T seconds[2][kMaxWarps];
  firsts[parity][warp_index()][lane_index()] = own.first;
  const T of_warp = warp_max_distance(own.second);
  if (lane_index() == 0) seconds[parity][warp_index()] = of_warp;
  __syncthreads();
  TopTwo<T> top{firsts[parity][0][lane_index()],
                lane_index() < warp_count() ? seconds[parity][lane_index()] : 0};
#pragma unroll
  for (int warp = 1; warp < kMaxWarps; ++warp) {
    top.add(warp < warp_count() ? firsts[parity][warp][lane_index()] : Rank<T>{0, 0});
  }
  return {top.first, warp_max_distance(top.second)};
}

template <typename T, int kDims, int kPerThread>
__device__ void take_steps(const PointReader<T, kDims>& given, const Sample<T>& sample, int start,
                           int count) {
  // The launch has room for the longest cloud. A shorter one uses fewer of the registers.
  if constexpr (kPerThread > kMinPerThread) {
    if (given.length <= kPerThread / 2 * blockDim.x) {
      return take_steps<T, kDims, kPerThread / 2>(given, sample, start, count);
    }
  }
  OwnPoints<T, kDims, kPerThread> own(given);
  int step = 0;
  if (start >= 0) {
    own.lower_distances(given.unchecked(start));
    own.mark_picked(start);
    if (threadIdx.x == 0) sample.store(0, start, kInfinity<T>);
    ++step;
  }
  for (int parity = 0; step < count; parity ^= 1) {
    auto [entry, threshold] = shortlist(own.top_two(), parity);
    T largest = warp_max_distance(entry.distance);
    if (largest == 0) return own.store_rest(sample, step, count);
    const auto point = given.unchecked(min(entry.index, given.length - 1));

    int entry_step = -1;  // When this lane's entry was picked, and at what distance.
    T entry_distance = 0;
    do {
      const int index = warp_min(entry.distance == largest ? entry.index : kNotFound);
      if (index == entry.index) entry_step = step, entry_distance = largest;
      const auto pick = shuffle(point, index);
      entry.distance = min(entry.distance, distance(point.at, pick.at, kDims));
      largest = warp_max_distance(entry.distance);
      own.lower_distances(pick);
    } while ((++step < count) & (largest > threshold));

    if (entry_step < 0) continue;
    own.mark_picked(entry.index);
    if (warp_index() == 0) sample.store(entry_step, entry.index, entry_distance);
  }
}

// A block samples one cloud.
template <typename T, int kDims, int kPerThread>
__global__ void __launch_bounds__(kMaxThreads, 1)
    sample_cloud(const __grid_constant__ Sampling<T> sampling, int max_length) {
  const int cloud = blockIdx.x;
  const PointReader<T, kDims> given(sampling.clouds, cloud);
  const int count = sampling.count(cloud);
  if (given.length > max_length || count == 0) return;
  take_steps<T, kDims, kPerThread>(given, sampling.sample(cloud), sampling.start(cloud), count);
}

}  // namespace

template <typename T>
int longest_for_steps(int dims) {
  int per_thread = 0;
  with_low_bvh_dims<T>(dims, [&](auto padded) { per_thread = kMaxPerThread<T, padded()>; });
  return per_thread * kMaxThreads;
}

template <typename T>
void sample_in_steps(const Cuda& cuda, const Sampling<T>& sampling, int max_length) {
  with_low_bvh_dims<T>(sampling.clouds.dims, [&](auto dims) {
    constexpr int kDims = decltype(dims)::value;
    // Every warp repeats the steps, so one for each of the four schedulers is best.
    constexpr int kUsualThreads = 4 * kWarpSize;
    const int threads =
        max_length > kUsualThreads * kMaxPerThread<T, kDims>
            ? kMaxThreads
            : smaller(threads_for(ceil_div(max_length, kMinPerThread)), kUsualThreads);
    // Fewer registers let more clouds share a multiprocessor.
    constexpr int kFew = 8;
    const int needed = larger(ceil_div(max_length, threads), kFew);
    with_constant<kFew, kMaxPerThread<T, kDims>>(needed, [&](auto per_thread) {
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
