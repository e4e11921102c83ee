// The team that solves one pair on CUDA: a block or, where the GPU has room, a thread block
// cluster. transport.h lists what a team does. The state is in global memory.
//
// Every block works out a sum for itself, over all the terms. So the order of the additions, and
// with it the result, does not depend on the size of the cluster.
#pragma once

#include "core/cluster.cuh"
#include "ops/transport/search.cuh"

namespace pointops::transport {

struct Warp {
  __device__ static int size() { return kWarpSize; }
  __device__ static int lane() { return lane_index(); }
  __device__ static void sync() { __syncwarp(); }

  template <typename T>
  __device__ static T min(T value) {
    return warp_min(value);
  }
  template <typename T>
  __device__ static T max(T value) {
    return warp_max(value);
  }
  template <typename T>
  __device__ static T sum(T value) {
    return warp_sum(value);
  }
  template <typename T>
  __device__ static Scanned<T> scan(T value) {
    const T through = warp_inclusive_scan(value);
    return {through - value, shuffle(through, kWarpSize - 1)};
  }

  // A bitonic sort in the form whose comparisons all point one way, which takes any count.
  __device__ static void sort(int* values, int count) {
    for (int run = 1; run < count; run *= 2) {
      for (int stride = run; stride > 0; stride /= 2) {
        for (int i = lane(); i < count; i += kWarpSize) {
          const int partner = i ^ (stride == run ? 2 * run - 1 : stride);
          if (partner < i || partner >= count) continue;
          const int one = values[i];
          const int other = values[partner];
          values[i] = smaller(one, other);
          values[partner] = larger(one, other);
        }
        sync();
      }
    }
  }

  __device__ static double search(const Sites& sites, const Query& query) {
    return SiteSearch(sites, query).run();
  }
};

class ClusterTeam {
 public:
  __device__ explicit ClusterTeam(int blocks) : blocks_(blocks), rank_(blockIdx.x % blocks) {
    __shared__ Counts counters[3];
    if (threadIdx.x == 0) counters[0] = {};
    sync();
    counters_ = blocks > 1 ? map_shared(0, counters) : counters;
  }

  // No block may end while another can still read its shared memory.
  __device__ void sync() const { blocks_ > 1 ? cluster_sync() : __syncthreads(); }

  template <typename Body>
  __device__ Counts for_each(int count, Body body) {
#pragma unroll 1
    for (int i = rank_ * blockDim.x + threadIdx.x; i < count; i += blocks_ * blockDim.x) body(i);
    return end_step();
  }

  // Consecutive items go to different warps, so that even a few of them are spread out.
  template <typename Keep, typename Body>
  __device__ Counts for_each_group(int count, Keep keep, Body body) {
    const int warps = blocks_ * warp_count();
#pragma unroll 1
    for (int first = uniform_warp_index() * blocks_ + rank_; first < count;
         first += warps * kWarpSize) {
      const int own = first + lane_index() * warps;
      for (unsigned kept = ballot(own < count && keep(own)); kept != 0;) {
        body(Warp{}, first + pop_lane(kept) * warps);
        __syncwarp();
      }
    }
    return end_step();
  }

  template <typename Body>
  __device__ Counts for_each_group(int count, Body body) {
    return for_each_group(count, [](int /*i*/) { return true; }, body);
  }

  template <typename Term>
  __device__ auto sum(int count, Term term) const {
    return reduce(count, term, Plus{});
  }

  template <typename Term>
  __device__ auto max(int count, Term term) const {
    return reduce(count, term, Max{});
  }

  // Each thread takes a run of the items, and the first block writes.
  template <typename Term, typename Write>
  __device__ Mass prefix_sum(int count, Term term, Write write) const {
    const int per_thread = ceil_div(count, blockDim.x);
    const int begin = threadIdx.x * per_thread;
    const int end = smaller(begin + per_thread, count);
    Mass own = 0;
    for (int i = begin; i < end; ++i) own += term(i);
    const Scanned<Mass> in_warp = Warp::scan(own);
    const Scanned<Mass> warps = Warp::scan(of_each_warp(in_warp.total));
    Mass before = shuffle(warps.before, warp_index()) + in_warp.before;
    sync();
    for (int i = begin; i < end && rank_ == 0; ++i) {
      const Mass value = term(i);
      write(i, before);
      before += value;
    }
    sync();
    return warps.total;
  }

  __device__ int count(int counter) const {
    return atomicAdd(counters_[turn_].values + counter, 1);
  }

  __device__ static int atomic_add(int* address, int value) { return atomicAdd(address, value); }
  __device__ static int atomic_min(int* address, int value) { return atomicMin(address, value); }
  __device__ static Mass atomic_add(Mass* address, Mass value) {
    return atomicAdd(reinterpret_cast<unsigned long long*>(address), value);
  }

 private:
  template <typename Term, typename Combine>
  __device__ auto reduce(int count, Term term, Combine combine) const {
    decltype(term(0)) found = 0;
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += blockDim.x) found = combine(found, term(i));
    found = warp_reduce(of_each_warp(warp_reduce(found, combine)), combine);
    sync();
    return found;
  }

  // Lane i gets the value of warp i, or 0. A barrier must follow before the next call.
  template <typename T>
  __device__ static T of_each_warp(T value) {
    __shared__ T values[kWarpSize];
    if (lane_index() == 0) values[warp_index()] = value;
    __syncthreads();
    return lane_index() < warp_count() ? values[lane_index()] : 0;
  }

  // Steps rotate through three sets of counters, so that one barrier for each step is enough: while
  // a step counts in one, slow threads still read the previous one, and the next one is cleared.
  __device__ Counts end_step() {
    const int ended = turn_;
    turn_ = ended == 2 ? 0 : ended + 1;
    if (rank_ == 0 && threadIdx.x == 0) counters_[turn_] = {};
    sync();
    return counters_[ended];
  }

  const int blocks_;
  const int rank_;
  Counts* counters_;  // In the first block's shared memory.
  int turn_ = 0;
};

}  // namespace pointops::transport
