// The team for one pair: a block, in which a warp makes a scan.
//
// Where the GPU has room, a cluster of blocks takes the pair. Each keeps a whole copy of the market
// and takes every step on it, and the copies stay equal as no step depends on timing. Only long
// lists of scans, which are most of the work, are shared out; those write to every copy.
#pragma once

#include "core/cluster.cuh"
#include "ops/certified_emd/scan.cuh"

namespace pointops::certified {

template <bool kInShared>
class Blocks {
 public:
  // In global memory, the copies lie `copy_bytes` apart.
  __device__ Blocks(int count, int64_t copy_bytes) : count_(count), copy_bytes_(copy_bytes) {
    if (threadIdx.x == 0) pushed(0) = 0;
    __syncthreads();
  }

  template <typename Body>
  __device__ int each(int count, Body body) {
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += blockDim.x) body(i);
    return end_step();
  }

  template <typename Body>
  __device__ void each_scan(const int* list, int count, Body body) {
    constexpr int kTooFewToShare = 32;
    sharing_ = count_ > 1 && count > kTooFewToShare;
    int first = uniform_warp_index();
    int step = warp_count();
    if (sharing_) {
      cluster_sync();
      first = first * count_ + rank_in_cluster();
      step *= count_;
      if (list != nullptr) list = in_copy(list, 0);  // Each block has its list in another order.
    }
#pragma unroll 1
    for (int i = first; i < count; i += step) {
      body(list == nullptr ? i : list[i]);
      __syncwarp();  // Or the lanes that do not lead would start the next scan on their own.
    }
    sharing_ ? cluster_sync() : __syncthreads();
    sharing_ = false;
  }

  template <typename Term>
  __device__ static double sum(int count, Term term) {
    double total = 0;
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += blockDim.x) total += term(i);
    return shuffle(block_sum(total), 0);  // Lets what follows from it stay in uniform registers.
  }

  template <typename R, int kDims>
  __device__ static Choice<R> choose(const Market<R, kDims>& market, int bidder, Taste<R> taste) {
    return Scan<R, kDims>(market, bidder).choose(taste);
  }

  template <typename R, int kDims, typename Visit>
  __device__ static void within(const Market<R, kDims>& market, int bidder, R limit, Visit visit) {
    Scan<R, kDims>(market, bidder).within(limit, visit);
  }

  // A lane leads for each copy that is written. It may overwrite what the others have just read.
  __device__ bool leads() const {
    __syncwarp();
    return lane_index() < (sharing_ ? count_ : 1);
  }

  __device__ void push(int* list, int item) { list[atomicAdd(&pushed(turn_), 1)] = item; }

  template <typename Value>
  __device__ void put(Value* place, Value value) const {
    if (sharing_) {
      *in_copy(place, lane_index()) = value;
    } else {
      *place = value;
    }
  }

  __device__ void put_claim(uint32_t* word, uint32_t value) const {
    atomicMax(sharing_ ? in_copy(word, lane_index()) : word, value);
  }

  __device__ void claim(uint32_t* word, uint32_t value) const {
    // Whoever made a stronger claim here is passing it on.
    if (atomicMax(word, value) >= value || !sharing_) return;
#pragma unroll 1
    for (int block = 0; block < count_; ++block) atomicMax(in_copy(word, block), value);
  }

  __device__ static bool collect(uint32_t* word, uint32_t value) {
    return atomicCAS(word, value, 0) == value;
  }

 private:
  template <typename Value>
  __device__ Value* in_copy(Value* own, int block) const {
    if (kInShared) return map_shared(block, own);
    return own + (block - rank_in_cluster()) * (copy_bytes_ / int64_t{sizeof(Value)});
  }

  // Three counters take turns, so that one barrier lets a step's be read and the next one cleared.
  __device__ static int& pushed(int turn) {
    __shared__ int counters[3];
    return counters[turn];
  }

  __device__ int end_step() {
    const int ended = turn_;
    turn_ = ended == 2 ? 0 : ended + 1;
    if (threadIdx.x == 0) pushed(turn_) = 0;
    __syncthreads();
    return pushed(ended);
  }

  const int count_;
  const int64_t copy_bytes_;
  bool sharing_ = false;
  int turn_ = 0;
};

}  // namespace pointops::certified
