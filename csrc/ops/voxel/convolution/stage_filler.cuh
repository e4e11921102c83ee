// Streams both rows of some pairs through stages in shared memory, for the weight's gradient.
#pragma once

#include "core/mma.cuh"
#include "ops/voxel/convolution/padded.cuh"
#include "ops/voxel/convolution/weave.cuh"

namespace pointops::sparse {

// A thread copies one vector of both rows of a few pairs,
// and reads those pairs a stage before it needs them.
template <typename F, int kChannels, int kPairs>
class StageFiller {
 public:
  static constexpr int kThreads = 128;

  // The padding puts four consecutive pairs, which a warp reads together, in different banks.
  struct Rows {
    F grad[kChannels], source[kChannels], padding[32 / sizeof(F)];
  };

  __device__ StageFiller(const PaddedPairs<F>& job, TilePlace place, const Weave& weave, int begin,
                         int end)
      : job_(job), weave_(weave), next_(first_stage(begin)), begin_(begin), end_(end) {
    has_out_ = place.first_out + channel() < job.outs;
    has_in_ = place.first_in + channel() < job.ins;
    grad_ = job.grad + (has_out_ ? place.group * job.outs + place.first_out + channel() : 0);
    source_ = job.source + (has_in_ ? place.group * job.ins + place.first_in + channel() : 0);
    read_pairs();
  }

  // Stages start at round numbers, so that the weave moves their pairs together.
  __device__ static int first_stage(int begin) { return begin / kWoven * kWoven; }

  __device__ void fill(Rows* stage) {
    const uint64_t grad_stride = unsigned(job_.groups * job_.outs);
    const uint64_t source_stride = unsigned(job_.groups * job_.ins);
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      auto& rows = stage[threadIdx.x / kVectors + i * kPairsAtOnce];
      const bool exists = pairs_[i].row >= 0;
      copy_async(shared_address(rows.grad + channel()),
                 grad_ + grad_stride * unsigned(pairs_[i].row), exists && has_out_);
      copy_async(shared_address(rows.source + channel()),
                 source_ + source_stride * unsigned(pairs_[i].source), exists && has_in_);
    }
    commit_copies();
    next_ += kPairs;
    read_pairs();
  }

 private:
  static constexpr int kVectors = kChannels / kVector<F>;
  static constexpr int kCopies = kPairs * kVectors / kThreads;
  static constexpr int kPairsAtOnce = kThreads / kVectors;
  static constexpr int kWoven = smaller(kPairs, Weave::kGranule);

  __device__ static int channel() { return threadIdx.x % kVectors * kVector<F>; }

  __device__ void read_pairs() {
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const int first = next_ + i * kPairsAtOnce / kWoven * kWoven;
      const int within = i * kPairsAtOnce % kWoven + threadIdx.x / kVectors;
      const Pair* pair = job_.plan.pairs + (weave_(first) + within);
      pairs_[i] = begin_ <= first + within && first + within < end_ ? *pair : Pair{-1, -1};
    }
    // Later pairs would otherwise come from device memory, and each stage would wait for them.
    const int later = next_ + 4 * kPairs + 4 * threadIdx.x;
    if (4 * threadIdx.x < kPairs && later < end_) prefetch(job_.plan.pairs + weave_(later));
  }

  const PaddedPairs<F>& job_;
  const Weave weave_;
  const F* grad_;
  const F* source_;
  bool has_out_, has_in_;
  int next_;
  const int begin_, end_;
  Pair pairs_[kCopies];
};

}  // namespace pointops::sparse
