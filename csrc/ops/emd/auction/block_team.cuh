// The team that solves one pair on CUDA. assignment.h lists what a team does.
//
// It is one block or, where the GPU has room, a thread block cluster. Each block of a cluster keeps
// a full replica of the state and runs every step on it. The replicas stay equal because no step
// depends on timing. Only long lists of scans are distributed over the blocks, and their results
// are written to every replica.
#pragma once

#include "core/cluster.cuh"
#include "ops/emd/auction/scan.cuh"

namespace pointops::auction {

class BlockTeam {
  // Four lanes share a bidder's candidates: one lane would take long over them, and more lanes
  // would spend their time on shuffles.
  static constexpr int kLanesPerBidder = 4;
  static constexpr int kPerLane = kCandidates / kLanesPerBidder;

 public:
  // A round of few bidders leaves most threads idle, so augmenting paths take over early.
  static constexpr int kBiddersForPaths = 32;
  static constexpr int kRoundsBeforePaths = 64;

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

  // A thread tests four items at once, so that their loads overlap.
  template <typename Test, typename Body>
  __device__ int for_each_where(int count, Test test, Body body) {
#pragma unroll 1
    for (int first = threadIdx.x; first < count; first += 4 * blockDim.x) {
      unsigned passed = 0;
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const int i = first + k * blockDim.x;
        passed |= ((i < count) & test(i < count ? i : first)) << k;
      }
      while (passed != 0) body(first + pop_lane(passed) * blockDim.x);
    }
    return end_step();
  }

  template <typename Term>
  __device__ static double sum(int count, Term term) {
    double total = 0;
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += blockDim.x) total += term(i);
    // The shuffle shows the compiler that the sum is warp-uniform, so it can use uniform registers.
    return shuffle(block_sum(total), 0);
  }

  template <typename Term>
  __device__ static auto max(int count, Term term) {
    using R = decltype(term(0));
    __shared__ R of_warp[kWarpSize];
    R found = 0;
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += blockDim.x) found = ::max(found, term(i));
    found = warp_max_distance(found);
    __syncthreads();
    if (lane_index() == 0) of_warp[warp_index()] = found;
    __syncthreads();
    return warp_max_distance(lane_index() < warp_count() ? of_warp[lane_index()] : R{0});
  }

  template <typename R, int kDims, typename Body>
  __device__ int for_each_choice(const State<R, kDims, uint16_t>& state, const int* list, int count,
                                 Body body) {
    constexpr int kBiddersPerWarp = kWarpSize / kLanesPerBidder;
#pragma unroll 1
    for (int first = uniform_warp_index() * kBiddersPerWarp; first < count;
         first += warp_count() * kBiddersPerWarp) {
      // Lanes beyond the list repeat its last bidder, so that whole warps shuffle.
      const int i = first + lane_index() / kLanesPerBidder;
      const int bidder = list == nullptr ? min(i, count - 1) : list[min(i, count - 1)];
      int objects[kPerLane];
      R found[kPerLane];
      read_candidates(state, bidder, objects, found);
      Choice<R> choice{objects[0], found[0], kInfinity<R>};
#pragma unroll
      for (int k = 1; k < kPerLane; ++k) merge(choice, {objects[k], found[k], kInfinity<R>});
#pragma unroll
      for (int step = 1; step < kLanesPerBidder; step *= 2)
        merge(choice, shuffle_xor(choice, step));
      if (i < count && lane_index() % kLanesPerBidder == 0) body(bidder, choice);
    }
    return end_step();
  }

  template <typename R, int kDims, typename EdgesOf>
  __device__ static void relax(const State<R, kDims, uint16_t>& state, const int* list, int count,
                               EdgesOf edges_of) {
#pragma unroll 1
    for (int i = threadIdx.x / kLanesPerBidder; i < count; i += blockDim.x / kLanesPerBidder) {
      int objects[kPerLane];
      R found[kPerLane];
      read_candidates(state, list[i], objects, found);
      const auto edges = edges_of(list[i]);
      // All loads come before the first atomic, which they could not overtake.
      uint32_t keys[kPerLane];
#pragma unroll
      for (int k = 0; k < kPerLane; ++k) keys[k] = edges.key(objects[k], found[k]);
#pragma unroll
      for (int k = 0; k < kPerLane; ++k) {
        if ((keys[k] != 0) & (found[k] <= edges.limit))
          atomicMax(state.winners + objects[k], keys[k]);
      }
    }
    __syncthreads();
  }

  template <typename R, int kDims>
  __device__ void scan(const State<R, kDims, uint16_t>& state, const int* list, int count) const {
    constexpr int kTooFewToDistribute = 32;
    const bool distributed = blocks_ > 1 && count > kTooFewToDistribute;
    int first = uniform_warp_index();
    int step = warp_count();
    if (distributed) {
      cluster_sync();
      first = first * blocks_ + rank_in_cluster();
      step *= blocks_;
      // Replicas list the same bidders in different orders, so all blocks read the first one's.
      list = in_replica(list, 0);
    }
#pragma unroll 1
    for (int i = first; i < count; i += step) {
      const int bidder = list[i];
      const Scan<R> found(state, bidder);
      uint16_t* const candidates = state.candidates_of(bidder);
      __syncwarp();
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        const int slot = slot_of_candidate(bidder, found.ranks[k]);
        if (found.ranks[k] < kCandidates) candidates[slot] = found.objects[k];
      }
      if (lane_index() == 0) {
        state.floors[bidder] = found.floor;
        state.min_reduced_cost(bidder) = found.min_reduced_cost;
      }
      __syncwarp();
      // Lane i copies the results to replica i.
      if (distributed && lane_index() < blocks_ && lane_index() != rank_in_cluster()) {
        struct __align__(16) List {
          uint16_t objects[kCandidates];
        };
        auto* const own = reinterpret_cast<List*>(candidates);
        *in_replica(own, lane_index()) = *own;
        *in_replica(state.floors + bidder, lane_index()) = found.floor;
        *in_replica(&state.min_reduced_cost(bidder), lane_index()) = found.min_reduced_cost;
      }
    }
    distributed ? cluster_sync() : __syncthreads();
  }

  __device__ int count() { return atomicAdd(&counter(turn_), 1); }

  __device__ static void atomic_max(uint32_t* word, uint32_t value) { atomicMax(word, value); }

  __device__ static bool clear_if_equal(uint32_t* word, uint32_t value) {
    return atomicCAS(word, value, 0) == value;
  }

 private:
  // This lane's share of a bidder's candidates, and their reduced costs.
  template <typename R, int kDims>
  __device__ static void read_candidates(const State<R, kDims, uint16_t>& state, int bidder,
                                         int (&objects)[kPerLane], R (&found)[kPerLane]) {
    const ushort4 share = reinterpret_cast<const ushort4*>(
        state.candidates_of(bidder))[threadIdx.x % kLanesPerBidder];
    objects[0] = share.x, objects[1] = share.y, objects[2] = share.z, objects[3] = share.w;
    BidderCosts<R, kDims>(state, bidder)
        .of_objects({&state.objects(share.x, 0), &state.objects(share.y, 0),
                     &state.objects(share.z, 0), &state.objects(share.w, 0)},
                    found);
  }

  // A tie leaves the choice as it is.
  template <typename R>
  __device__ static void merge(Choice<R>& choice, Choice<R> other) {
    if (other.reduced_cost < choice.reduced_cost) choice.object = other.object;
    choice.second_best = min(min(choice.second_best, other.second_best),
                             ::max(choice.reduced_cost, other.reduced_cost));
    choice.reduced_cost = min(choice.reduced_cost, other.reduced_cost);
  }

  template <typename Value>
  __device__ Value* in_replica(Value* own, int block) const {
    if (__isShared(own)) return map_shared(block, own);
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
    return shuffle(counter(ended), 0);  // Shows the compiler that the count is warp-uniform.
  }

  const int blocks_;
  const int64_t replica_bytes_;
  int turn_ = 0;
};

}  // namespace pointops::auction
