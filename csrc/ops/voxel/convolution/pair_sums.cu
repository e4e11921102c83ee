// The weight's gradient on the tensor cores. For each offset it is a matrix product whose long axis
// is the offset's pairs: the gradient's rows, transposed, times the source rows.
//
// A block owns a share of the pairs and a square tile of the weight. It streams both rows of each
// pair through shared memory, in stages that are filled ahead. Its four warps divide a large tile
// two by two; with a small one they divide the pairs, and add up at the end.

#include "ops/voxel/convolution/mma.cuh"
#include "ops/voxel/convolution/padded.cuh"

namespace pointops::sparse {
namespace {

constexpr int kStages = 3;
constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;

template <typename MathType, int kWarpChannels, int kWarpsAcross, int kMmaSteps>
struct Shape {
  using Math = MathType;
  using F = Stored<Math>;
  static constexpr int kAcross = kWarpsAcross;
  static constexpr int kSlices = kWarps / (kAcross * kAcross);  // Warps that share a tile.
  static constexpr int kSpan = kWarpChannels / 8;               // A lane's channels of a row.
  static constexpr int kChannels = kWarpChannels * kAcross;
  static constexpr int kMmaPairs = 32 / sizeof(F);
  static constexpr int kPairs = kMmaPairs * kMmaSteps;  // In a stage.
  static constexpr int kVectors = kChannels / kVector<F>;
  static constexpr int kCopies = kPairs * kVectors / kThreads;

  // The padding puts four consecutive pairs, which a warp reads together, in different banks.
  struct Rows {
    F grad[kChannels], source[kChannels], padding[32 / sizeof(F)];
  };

  union Shared {
    Rows stages[kStages][kPairs];
    float sums[kSlices][kSlices > 1 ? kChannels * kChannels : 1];
  };
};

// A lane's operands for one `mma` step: two words for each of its channels.
template <typename S>
struct Operands {
  uint32_t words[S::kSpan][2];

  // `first` is this lane's span in the step's first pair. Halves are interleaved, since a word
  // must hold one channel of two pairs.
  __device__ explicit Operands(const typename S::F* first) {
    constexpr int kPerWord = 4 / sizeof(typename S::F);
    using Span = Words<S::kSpan / kPerWord>;
    const auto read = [&](int i) {
      const size_t bytes = (lane_in_group() + 4 * i) * sizeof(typename S::Rows);
      return *reinterpret_cast<const Span*>(reinterpret_cast<const char*>(first) + bytes);
    };
#pragma unroll
    for (int w = 0; w < 2; ++w) {
      const Span low = read(w * kPerWord);
      const Span high = read(w * kPerWord + kPerWord - 1);
#pragma unroll
      for (int c = 0; c < S::kSpan; ++c) {
        const int word = c / kPerWord;
        words[c][w] = kPerWord == 1 ? low.values[c / kPerWord]
                                    : __byte_perm(low.values[word], high.values[word],
                                                  c % 2 == 0 ? 0x5410 : 0x7632);
      }
    }
  }
};

// Where a block's tile lies in the weight.
struct TilePlace {
  int group, first_out, first_in;
};

// Fills the stages, one after the other. A thread copies one vector of both rows of a few pairs,
// and reads those pairs a stage before it needs them.
template <typename S>
class StageFiller {
  using F = typename S::F;

 public:
  __device__ StageFiller(const PaddedPairs<F>& job, TilePlace place, int begin, int end)
      : job_(job), next_(begin + threadIdx.x / S::kVectors), end_(end) {
    has_out_ = place.first_out + channel() < job.outs;
    has_in_ = place.first_in + channel() < job.ins;
    grad_ = job.grad + (has_out_ ? place.group * job.outs + place.first_out + channel() : 0);
    source_ = job.source + (has_in_ ? place.group * job.ins + place.first_in + channel() : 0);
    read_pairs();
  }

  __device__ void fill(typename S::Rows* stage) {
    const uint64_t grad_stride = unsigned(job_.groups * job_.outs);
    const uint64_t source_stride = unsigned(job_.groups * job_.ins);
#pragma unroll
    for (int i = 0; i < S::kCopies; ++i) {
      auto& rows = stage[threadIdx.x / S::kVectors + i * kPairsAtOnce];
      const bool exists = next_ + i * kPairsAtOnce < end_;
      copy_async(rows.grad + channel(), grad_ + grad_stride * unsigned(pairs_[i].row),
                 exists && has_out_);
      copy_async(rows.source + channel(), source_ + source_stride * unsigned(pairs_[i].source),
                 exists && has_in_);
    }
    commit_copies();
    next_ += S::kPairs;
    read_pairs();
  }

 private:
  static constexpr int kPairsAtOnce = kThreads / S::kVectors;

  __device__ static int channel() { return threadIdx.x % S::kVectors * kVector<F>; }

  __device__ void read_pairs() {
#pragma unroll
    for (int i = 0; i < S::kCopies; ++i) {
      pairs_[i] = job_.plan.pairs[smaller(next_ + i * kPairsAtOnce, end_ - 1)];
    }
    // Later pairs would otherwise come from device memory, and each stage would wait for them.
    const int later = next_ + 4 * S::kPairs + threadIdx.x % S::kVectors * kPairsAtOnce;
    if (threadIdx.x % S::kVectors < S::kCopies && later < end_) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(job_.plan.pairs + later));
    }
  }

  const PaddedPairs<F>& job_;
  const F* grad_;
  const F* source_;
  bool has_out_, has_in_;
  int next_;
  const int end_;
  Pair pairs_[S::kCopies];
};

// A warp's sums. Lane 4 * g + t has `kSpan` outs from g * kSpan, and twice as many ins.
template <typename S>
struct WarpSums {
  float values[S::kSpan / 2][S::kSpan][4] = {};

  __device__ static int slice() { return S::kSlices > 1 ? warp_index() : 0; }
  __device__ static int first_out() {
    return (warp_index() / S::kAcross % S::kAcross * 8 + lane_group()) * S::kSpan;
  }
  __device__ static int warp_in() { return warp_index() % S::kAcross * 8 * S::kSpan; }

  __device__ void accumulate(const typename S::Rows* stage) {
#pragma unroll
    for (int step = 0; step < S::kPairs; step += S::kSlices * S::kMmaPairs) {
      const auto& first = stage[step + slice() * S::kMmaPairs];
      const Operands<S> a(first.grad + first_out());
      const Operands<S> b(first.source + warp_in() + lane_group() * S::kSpan);
#pragma unroll
      for (int m = 0; m < S::kSpan / 2; ++m) {
        const uint32_t* upper = a.words[2 * m];
        const uint32_t* lower = a.words[2 * m + 1];
#pragma unroll
        for (int j = 0; j < S::kSpan; ++j) {
          mma<typename S::Math>(values[m][j], {upper[0], lower[0], upper[1], lower[1]},
                                b.words[j][0], b.words[j][1]);
        }
      }
    }
  }

  // Calls `visit(out, in, sums)` for each four consecutive ins, counted within the block's tile.
  template <typename Visit>
  __device__ void for_each_four(Visit visit) const {
#pragma unroll
    for (int out = 0; out < S::kSpan; ++out) {
#pragma unroll
      for (int in = 0; in < 2 * S::kSpan; in += 4) {
        Pack<float, 4> four;
#pragma unroll
        for (int c = 0; c < 4; ++c) {
          four.values[c] = values[out / 2][(in + c) % S::kSpan][out % 2 * 2 + (in + c) / S::kSpan];
        }
        visit(first_out() + out, warp_in() + 2 * lane_in_group() * S::kSpan + in, four);
      }
    }
  }
};

template <typename S>
__global__ void __launch_bounds__(kThreads)
    sum_pairs(const __grid_constant__ PaddedPairs<typename S::F> job,
              const PartialSums<typename S::F> partial) {
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<typename S::Shared*>(memory);
  wait_and_hold_next_grid();
  const int in_tiles = ceil_div(job.ins, S::kChannels);
  const int out_tiles = ceil_div(job.outs, S::kChannels);
  const int tile = blockIdx.x;
  const TilePlace place{tile / in_tiles / out_tiles, tile / in_tiles % out_tiles * S::kChannels,
                        tile % in_tiles * S::kChannels};

  partial.shares.for_each_part(blockIdx.y, [&](int slot, int begin, int end) {
    StageFiller<S> filler(job, place, begin, end);
    WarpSums<S> sums;
#pragma unroll
    for (int stage = 0; stage < kStages - 1; ++stage) filler.fill(shared.stages[stage]);
    for (int stage = 0; begin < end; begin += S::kPairs) {
      wait_for_copies<kStages - 2>();
      __syncthreads();
      filler.fill(shared.stages[stage == 0 ? kStages - 1 : stage - 1]);
      sums.accumulate(shared.stages[stage]);
      stage = stage == kStages - 1 ? 0 : stage + 1;
    }
    wait_for_copies<0>();
    __syncthreads();

    const auto store = [&](int out, int in, const Pack<float, 4>& four) {
      if (place.first_out + out >= job.outs || place.first_in + in >= job.ins) return;
      const int64_t row = (int64_t{slot} * job.groups + place.group) * job.outs + place.first_out;
      store_pack(partial.values + (row + out) * job.ins + place.first_in + in, four);
    };
    if constexpr (S::kSlices == 1) {
      sums.for_each_four(store);
    } else {
      sums.for_each_four([&](int out, int in, const Pack<float, 4>& four) {
        store_pack(shared.sums[warp_index()] + out * S::kChannels + in, four);
      });
      __syncthreads();
      for (int at = 4 * threadIdx.x; at < S::kChannels * S::kChannels; at += 4 * kThreads) {
        Pack<float, 4> four = {};
#pragma unroll
        for (const auto& slice : shared.sums) four.add(load_pack<4>(slice + at));
        store(at / S::kChannels, at % S::kChannels, four);
      }
      __syncthreads();
    }
  });
}

template <typename S, typename F>
PartialSums<F> run(const Cuda& cuda, const PaddedPairs<F>& job, int blocks_per_multiprocessor) {
  const int64_t tiles =
      int64_t{job.groups} * ceil_div(job.outs, S::kChannels) * ceil_div(job.ins, S::kChannels);
  const int64_t most_pairs = int64_t{job.table.rows} * job.table.volume;
  // Whole waves of blocks, with shares long enough to pay for their partial sums, and short enough
  // to keep those precise.
  constexpr int kShortest = 1 << 9;
  constexpr int kLongest = 1 << 18;
  const int64_t wave =
      larger<int64_t>(blocks_per_multiprocessor * multiprocessor_count(cuda) / tiles, 1);
  const int64_t count = smaller(wave * ceil_div(ceil_div(most_pairs, kLongest), wave),
                                ceil_div(most_pairs, kShortest));
  const Shares shares{job.plan.starts, job.table.volume, static_cast<int>(count)};
  const int64_t size = int64_t{job.groups} * job.outs * job.ins;
  const PartialSums<F> partial{shares, cuda.scratch.take<float>(shares.slots() * size)};
  launch(cuda, sum_pairs<S>,
         Grid{tiles, kThreads, shares.count, sizeof(typename S::Shared)}.dependent(), job, partial);
  return partial;
}

}  // namespace

template <typename Math, typename F>
PartialSums<F> sum_pairs_on_tensor_cores(const Cuda& cuda, const PaddedPairs<F>& job) {
  const int channels = larger(job.ins, job.outs);
  if (channels <= 16) return run<Shape<Math, 16, 1, 8>>(cuda, job, 5);
  if (channels <= 32) return run<Shape<Math, 32, 1, 4>>(cuda, job, 5);
  // Full float32 has no registers to spare for the widest tile.
  if constexpr (!std::is_same_v<Math, float>) {
    const auto area = [&](int side) {
      return int64_t{round_up(job.ins, side)} * round_up(job.outs, side);
    };
    if (2 * area(128) <= 3 * area(64)) return run<Shape<Math, 64, 2, 2>>(cuda, job, 2);
  }
  return run<Shape<Math, 32, 2, sizeof(F) == 2 ? 4 : 2>>(cuda, job, 4);
}

#define INSTANTIATE(Math)                                             \
  template PartialSums<Stored<Math>> sum_pairs_on_tensor_cores<Math>( \
      const Cuda&, const PaddedPairs<Stored<Math>>&);
INSTANTIATE(c10::Half) INSTANTIATE(c10::BFloat16) INSTANTIATE(Tf32) INSTANTIATE(float)

}  // namespace pointops::sparse
