// The weight's gradient on the tensor cores. For each offset it is a matrix product whose long axis
// is the offset's pairs: the gradient's rows, transposed, times the source rows.
//
// A block owns a share of the pairs and a square tile of the weight. It streams both rows of each
// pair through shared memory, in stages that are filled ahead. Its four warps divide a large tile
// two by two; with a small one they divide the pairs, and add up at the end.

#include "ops/voxel/convolution/stage_filler.cuh"

namespace pointops::sparse {
namespace {

constexpr int kStages = 3;
constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;

template <typename MathType, int kWarpChannels, int kWarpsAcross, int kMmaSteps, int kResident>
struct Shape {
  using Math = MathType;
  using F = Stored<Math>;
  static constexpr int kBlocks = kResident;  // On a multiprocessor.
  static constexpr int kAcross = kWarpsAcross;
  static constexpr int kSlices = kWarps / (kAcross * kAcross);  // Warps that share a tile.
  static constexpr int kSpan = kWarpChannels / 8;               // A lane's channels of a row.
  static constexpr int kChannels = kWarpChannels * kAcross;
  static constexpr int kMmaPairs = 32 / sizeof(F);
  static constexpr int kPairs = kMmaPairs * kMmaSteps;  // In a stage.

  using Filler = StageFiller<F, kChannels, kPairs>;
  using Rows = typename Filler::Rows;
  static_assert(Filler::kThreads == kThreads);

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
__global__ void __launch_bounds__(kThreads, S::kBlocks)
    sum_pairs(const __grid_constant__ PaddedPairs<typename S::F> job,
              const PartialSums<typename S::F> partial) {
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<typename S::Shared*>(memory);
  wait_and_hold_next_grid();
  const TilePlace place = job.place_of(blockIdx.x, S::kChannels, S::kChannels);

  partial.shares.for_each_part(blockIdx.y, [&](int slot, int begin, int end) {
    typename S::Filler filler(job, place, Weave(partial.shares, blockIdx.y, slot), begin, end);
    WarpSums<S> sums;
#pragma unroll
    for (int stage = 0; stage < kStages - 1; ++stage) filler.fill(shared.stages[stage]);
    for (int stage = 0, at = filler.first_stage(begin); at < end; at += S::kPairs) {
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
PartialSums<F> run(const Cuda& cuda, const PaddedPairs<F>& job) {
  const int64_t tiles = job.tiles(S::kChannels, S::kChannels);
  const auto partial = share_pairs(cuda, job, tiles, S::kBlocks * multiprocessor_count(cuda));
  launch(cuda, sum_pairs<S>,
         Grid{tiles, kThreads, partial.shares.count, sizeof(typename S::Shared)}.dependent(), job,
         partial);
  return partial;
}

}  // namespace

template <typename Math, typename F>
PartialSums<F> sum_pairs_on_tensor_cores(const Cuda& cuda, const PaddedPairs<F>& job) {
  const int channels = larger(job.ins, job.outs);
  constexpr bool kIsFull = std::is_same_v<Math, float>;
  if (channels <= 16) return run<Shape<Math, 16, 1, 8, 5>>(cuda, job);
  if (channels <= 32) return run<Shape<Math, 32, 1, 4, kIsFull ? 4 : 5>>(cuda, job);
  // Full float32 has no registers to spare for the widest tile.
  if constexpr (!kIsFull) {
    const auto area = [&](int side) {
      return int64_t{round_up(job.ins, side)} * round_up(job.outs, side);
    };
    if (2 * area(128) <= 3 * area(64)) return run<Shape<Math, 64, 2, 2, 2>>(cuda, job);
  }
  return run<Shape<Math, 32, 2, 4, kIsFull ? 3 : 4>>(cuda, job);
}

#define INSTANTIATE(Math)                                             \
  template PartialSums<Stored<Math>> sum_pairs_on_tensor_cores<Math>( \
      const Cuda&, const PaddedPairs<Stored<Math>>&);
INSTANTIATE(c10::Half) INSTANTIATE(c10::BFloat16) INSTANTIATE(Tf32) INSTANTIATE(float)

}  // namespace pointops::sparse
