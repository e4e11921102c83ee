// The team that solves one pair on CUDA. assignment.h lists what a team does.
//
// It is one block or, where the GPU has room, a thread block cluster. Each block of a cluster keeps
// a full replica of the state and runs every step on it. The replicas stay equal because no step
// depends on timing. Only long lists of scans, which are most of the work, are distributed over the
// blocks, and their results are written to every replica.
#pragma once

#include "core/cluster.cuh"
#include "ops/emd/auction/scan.cuh"

namespace pointops::auction {

template <bool kInShared>
class BlockTeam {
 public:
  // Replicas in global memory lie `replica_bytes` apart.
  __device__ BlockTeam(int blocks, int64_t replica_bytes)
      : blocks_(blocks), replica_bytes_(replica_bytes) {
    if (threadIdx.x == 0) counter(0) = 0;
    __syncthreads();
  }

  template <typename Body>
  __device__ int for_each(int count, Body body) {
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += blockDim.x) body(i);
    return end_step();
  }

  template <typename Body>
  __device__ void for_each_bidder(const int* list, int count, Body body) {
    constexpr int kTooFewToDistribute = 32;
    distributed_ = blocks_ > 1 && count > kTooFewToDistribute;
    int first = uniform_warp_index();
    int step = warp_count();
    if (distributed_) {
      cluster_sync();
      first = first * blocks_ + rank_in_cluster();
      step *= blocks_;
      // Replicas list the same bidders in different orders, so all blocks read the first one's.
      if (list != nullptr) list = in_replica(list, 0);
    }
#pragma unroll 1
    for (int i = first; i < count; i += step) {
      body(list == nullptr ? i : list[i]);
      __syncwarp();  // Reconverges the writers and the other lanes before the next scan.
    }
    distributed_ ? cluster_sync() : __syncthreads();
    distributed_ = false;
  }

  template <typename Term>
  __device__ static double sum(int count, Term term) {
    double total = 0;
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += blockDim.x) total += term(i);
    // The shuffle shows the compiler that the sum is warp-uniform, so it can use uniform registers.
    return shuffle(block_sum(total), 0);
  }

  template <typename R, int kDims>
  __device__ static BestObject<R> find_best(const State<R, kDims>& state, int bidder,
                                            BidTolerance<R> tolerance) {
    return Scan<R, kDims>(state, bidder).find_best(tolerance);
  }

  template <typename R, int kDims, typename Visit>
  __device__ static void for_each_within(const State<R, kDims>& state, int bidder, R limit,
                                         Visit visit) {
    Scan<R, kDims>(state, bidder).for_each_within(limit, visit);
  }

  // Lane i writes to replica i. The barrier keeps it from overwriting what other lanes have yet
  // to read.
  __device__ bool is_writer() const {
    __syncwarp();
    return lane_index() < (distributed_ ? blocks_ : 1);
  }

  __device__ int count() { return atomicAdd(&counter(turn_), 1); }

  template <typename Value>
  __device__ void store(Value* address, Value value) const {
    if (distributed_) {
      *in_replica(address, lane_index()) = value;
    } else {
      *address = value;
    }
  }

  // Each writer lane updates its own replica.
  __device__ void store_max(uint32_t* word, uint32_t value) const {
    atomicMax(distributed_ ? in_replica(word, lane_index()) : word, value);
  }

  // One thread updates all replicas.
  __device__ void atomic_max(uint32_t* word, uint32_t value) const {
    // If the local word was already higher, the thread that wrote it updates the other replicas.
    if (atomicMax(word, value) >= value || !distributed_) return;
#pragma unroll 1
    for (int block = 0; block < blocks_; ++block) atomicMax(in_replica(word, block), value);
  }

  __device__ static bool clear_if_equal(uint32_t* word, uint32_t value) {
    return atomicCAS(word, value, 0) == value;
  }

 private:
  template <typename Value>
  __device__ Value* in_replica(Value* own, int block) const {
    if (kInShared) return map_shared(block, own);
    return own + (block - rank_in_cluster()) * (replica_bytes_ / int64_t{sizeof(Value)});
  }

  // Steps rotate through three counters, so that one barrier for each step is enough: while
  // a step counts in one, slow threads still read the previous one, and the next one is cleared.
  __device__ static int& counter(int turn) {
    __shared__ int counters[3];
    return counters[turn];
  }

  __device__ int end_step() {
    const int ended = turn_;
    turn_ = ended == 2 ? 0 : ended + 1;
    if (threadIdx.x == 0) counter(turn_) = 0;
    __syncthreads();
    return counter(ended);
  }

  const int blocks_;
  const int64_t replica_bytes_;
  bool distributed_ = false;
  int turn_ = 0;
};

}  // namespace pointops::auction
