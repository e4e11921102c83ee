// A ring of stages in shared memory, for Hopper's kernels. A block has two warpgroups of consumers,
// which multiply, and then one or two of producers, which gather the operands several stages ahead.
#pragma once

#include "ops/voxel/convolution/wgmma.cuh"

namespace pointops::sparse {

constexpr int kConsumers = 2;  // Warpgroups.
constexpr int kConsumerThreads = kConsumers * kWarpgroupSize;
constexpr int kSharedBytes = 227 * 1024;

// Calls `consume(consumer)` or `produce(warp)`. Two warpgroups of producers would leave too few
// registers for the sums, so they give some up.
template <int kProducerThreads, typename Consume, typename Produce>
__device__ void take_roles(Consume consume, Produce produce) {
  constexpr bool kTrades = kProducerThreads > kWarpgroupSize;
  const int warp = shuffle(warp_index(), 0);  // This tells the compiler that all lanes agree.
  if (warp < 4 * kConsumers) {
    if constexpr (kTrades) asm volatile("setmaxnreg.inc.sync.aligned.u32 168;");
    consume(warp / 4);
  } else {
    if constexpr (kTrades) asm volatile("setmaxnreg.dec.sync.aligned.u32 88;");
    produce(warp - 4 * kConsumers);
    commit_copies();
    wait_for_copies<0>();
  }
}

// An `mbarrier`. A phase ends when all its arrivals, and all the bytes that it expects, have come.
class Barrier {
 public:
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  // Arrives when this thread's `copy_async`s so far are done.
  __device__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address()) : "memory");
  }

  // Arrives, and holds the phase open until the copy engine has moved `from` to `to`.
  template <typename T>
  __device__ void arrive_with_copy(T& to, const T& from) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %3;"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2], %3, [%0];" ::
            "r"(address()),
        "r"(shared_address(&to)), "l"(&from), "n"(sizeof(T))
        : "memory");
  }

  // Waits for the end of a phase, counted from 0. It must be the current one or the one before.
  __device__ void wait(int phase) {
    asm volatile(
        "{ .reg .pred done; retry: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;"
        "@!done bra retry; }" ::"r"(address()),
        "r"(phase & 1)
        : "memory");
  }

 private:
  __device__ unsigned address() const { return shared_address(&state_); }

  uint64_t state_;
};

// Both sides number their steps from 0, and step s uses stage s modulo kStages.
template <typename Stage, int kStages>
struct Pipeline {
  Stage stages[kStages];
  Barrier filled[kStages], emptied[kStages];

  // The whole block must call it. `arrivals` of the producers fill a stage.
  __device__ void init(int arrivals) {
    if (threadIdx.x < kStages) {
      filled[threadIdx.x].init(arrivals);
      emptied[threadIdx.x].init(kConsumerThreads);
    }
    fence_shared_writes();
    __syncthreads();
  }

  // These two wait for a step's stage, and return its number.
  __device__ int wait_for_room(unsigned step) {
    emptied[step % kStages].wait(step / kStages - 1);
    return step % kStages;
  }

  __device__ int wait_for_operands(unsigned step) {
    filled[step % kStages].wait(step / kStages);
    fence_shared_writes();
    return step % kStages;
  }

  __device__ void release(int stage) { emptied[stage].arrive(); }
};

}  // namespace pointops::sparse
