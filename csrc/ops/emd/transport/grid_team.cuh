// The team that solves one pair on CUDA: one block or, where the GPU has room, several blocks of a
// cooperative launch. transport.h lists what a team does. The state is in global memory.
#pragma once

#include <cooperative_groups.h>

#include <cuda/atomic>

#include "ops/emd/transport/warp_group.cuh"

namespace pointops::transport {

// The barrier, counters and partial sums of a team. They start as zeros.
struct TeamMemory {
  // Steps rotate through three sets of them, or turns, so that one barrier for each step is enough:
  // while a step writes to one, slow threads still read the previous one, and the next one is
  // cleared.
  static constexpr int kTurns = 3;
  static constexpr int kMaxParts = 256;

  alignas(128) unsigned arrivals;  // At all barriers so far.
  alignas(128) Counts counts[kTurns];
  alignas(128) int64_t parts[kTurns][kMaxParts];  // Of a sum.
};

class GridTeam {
 public:
  // A team of one block ignores `memory`, and uses shared memory.
  __device__ GridTeam(int blocks, TeamMemory* memory)
      : blocks_(blocks), rank_(blockIdx.x % blocks), memory_(memory) {
    __shared__ TeamMemory own;
    if (blocks > 1) return;
    memory_ = &own;
    if (threadIdx.x == 0) own.counts[0] = {};
    __syncthreads();
  }

  __device__ int warps() const { return blocks_ * warp_count(); }
  // Consecutive warps lie in different blocks, so that even a few items are spread out.
  __device__ int warp() const { return uniform_warp_index() * blocks_ + rank_; }

  template <typename Body>
  __device__ int for_each(int count, Body body) {
#pragma unroll 1
    for (int i = warp() * kWarpSize + lane_index(); i < count; i += warps() * kWarpSize) body(i);
    return end_counting_step()[0];
  }

  template <typename Body>
  __device__ int for_each_group(int count, Body body) {
#pragma unroll 1
    for (int i = warp(); i < count; i += warps()) {
      body(Warp{}, i);
      __syncwarp();
    }
    return end_counting_step()[0];
  }

  template <typename Term>
  __device__ auto sum(int count, Term term) {
    return combine_parts(reduce_parts(count, term, Plus{}), part_count(count), Plus{});
  }

  template <typename Term>
  __device__ auto max(int count, Term term) {
    return combine_parts(reduce_parts(count, term, Max{}), part_count(count), Max{});
  }

  template <typename Term, typename Write>
  __device__ Mass prefix_sum(int count, Term term, Write write) {
    const Mass* const sums = reduce_parts(count, term, Plus{});
    const int length = part_length(count);
    for (int part = warp(); part < part_count(count); part += warps()) {
      Mass before = combine_parts(sums, part, Plus{});
      const int end = smaller((part + 1) * length, count);
#pragma unroll 1
      for (int i = part * length + lane_index(); i - lane_index() < end; i += kWarpSize) {
        const Scanned<Mass> scanned = Warp::scan(i < end ? Mass{term(i)} : 0);
        if (i < end) write(i, before + scanned.before);
        before += scanned.total;
      }
    }
    const Mass total = combine_parts(sums, part_count(count), Plus{});
    end_step();
    return total;
  }

  // A few items go to the first block alone, since its barrier is far quicker than that of several
  // blocks, and does not flush the L1 cache.
  template <typename Body>
  __device__ Counts sized_for(int nodes, Body body) {
    const bool is_few = blocks_ > 1 && nodes <= 2 * warp_count();
    if (is_few && rank_ > 0) return end_counting_step();
    GridTeam team = is_few ? GridTeam(1, nullptr) : *this;  // A copy stays in registers.
    const Counts counts = body(team);
    if (!is_few) {
      *this = team;
      return counts;
    }
    if (threadIdx.x == 0) memory_->counts[turn_] = counts;
    return end_counting_step();
  }

  // The lanes that arrive together share one atomic.
  __device__ int count() const {
    const auto lanes = cooperative_groups::coalesced_threads();
    int first = 0;
    if (lanes.thread_rank() == 0) first = atomicAdd(address_of(0), lanes.size());
    return lanes.shfl(first, 0) + lanes.thread_rank();
  }

  // Ends a step that the caller ran itself, and reduces the counters of all threads: the first
  // three by their sum, and the last by its maximum.
  __device__ Counts combine(Counts own) {
    __shared__ Counts of_warps[kWarpSize];
    const auto in_warp = [](Counts counts) {
      return Counts{
          {warp_sum(counts[0]), warp_sum(counts[1]), warp_sum(counts[2]), warp_max(counts[3])}};
    };
    own = in_warp(own);
    if (lane_index() == 0) of_warps[warp_index()] = own;
    __syncthreads();
    own = in_warp(lane_index() < warp_count() ? of_warps[lane_index()] : Counts{});
    if (threadIdx.x == 0) {
      for (int counter = 0; counter < 3; ++counter) atomicAdd(address_of(counter), own[counter]);
      atomicMax(address_of(3), own[3]);
    }
    return end_counting_step();
  }

  template <typename T>
  __device__ static T atomic_add(T* address, T value) {
    __builtin_assume(__isGlobal(address));
    if constexpr (std::is_same_v<T, int>) {
      return atomicAdd(address, value);
    } else {
      return atomicAdd(reinterpret_cast<unsigned long long*>(address), value);
    }
  }

  __device__ Counts end_counting_step() {
    const int ended = turn_;
    end_step();
    return memory_->counts[ended];
  }

 private:
  __device__ int* address_of(int counter) const { return memory_->counts[turn_].values + counter; }

  // A sum is cut into parts that depend on its length alone. So the order of the additions, and
  // with it the result, does not depend on the size of the team.
  __device__ static int part_length(int count) {
    return round_up(count / TeamMemory::kMaxParts + 1, kWarpSize);
  }
  __device__ static int part_count(int count) { return ceil_div(count, part_length(count)); }

  // A step in which a warp takes each part. Returns their results.
  template <typename Term, typename Combine>
  __device__ auto reduce_parts(int count, Term term, Combine combine) {
    using T = std::conditional_t<std::is_floating_point_v<decltype(term(0))>, double, int64_t>;
    T* const parts = reinterpret_cast<T*>(memory_->parts[turn_]);
    const int length = part_length(count);
    for (int part = warp(); part < part_count(count); part += warps()) {
      T found = 0;
      const int end = smaller((part + 1) * length, count);
#pragma unroll 1
      for (int i = part * length + lane_index(); i < end; i += kWarpSize) {
        found = combine(found, static_cast<T>(term(i)));
      }
      found = warp_reduce(found, combine);
      if (lane_index() == 0) parts[part] = found;
    }
    end_step();
    return parts;
  }

  template <typename T, typename Combine>
  __device__ static T combine_parts(const T* parts, int count, Combine combine) {
    T found = 0;
    for (int i = lane_index(); i < count; i += kWarpSize) found = combine(found, parts[i]);
    return warp_reduce(found, combine);
  }

  __device__ void end_step() {
    turn_ = turn_ == TeamMemory::kTurns - 1 ? 0 : turn_ + 1;
    if (rank_ == 0 && threadIdx.x == 0) memory_->counts[turn_] = {};
    __syncthreads();
    if (blocks_ == 1) return;
    expected_arrivals_ += blocks_;
    if (threadIdx.x == 0) {
      const cuda::atomic_ref<unsigned, cuda::thread_scope_device> arrivals(memory_->arrivals);
      arrivals.fetch_add(1, cuda::memory_order_release);
      // The difference is right even when the count wraps around.
      while (static_cast<int>(arrivals.load(cuda::memory_order_acquire) - expected_arrivals_) < 0) {
      }
    }
    __syncthreads();
  }

  int blocks_;
  int rank_;
  TeamMemory* memory_;
  int turn_ = 0;
  unsigned expected_arrivals_ = 0;
};

}  // namespace pointops::transport
