// The weight's gradient in full float32 on Hopper. `wgmma` cannot transpose floats, so a block of
// one warpgroup does so itself, while it splits them: the gradient's rows go into its registers,
// and the source rows into panels. A block owns a share of the pairs and 64 x 64 entries of the
// weight.

#include "ops/voxel/convolution/stage_filler.cuh"
#include "ops/voxel/convolution/wgmma.cuh"

namespace pointops::sparse {
namespace {

constexpr int kChannels = 64;
constexpr int kPairs = kPanelChannels<float>;  // In a stage.
constexpr int kStages = 2;
constexpr int kBlocks = 3;  // On a multiprocessor.

using Filler = StageFiller<float, kChannels, kPairs>;
using Stage = Filler::Rows[kPairs];

struct Shared {
  Panel<kChannels> sources[2];  // The values and their remainders.
  Stage stages[kStages];
};

// The pair at entry i of a vector of the panels. In this order no read of a stage has a bank
// conflict.
__device__ int pair_at(int vector, int i) { return 4 * vector + (i ^ vector % 4); }

// The lane's two rows of the sums stand for two consecutive outs.
__device__ int first_own_out() { return 16 * warp_index() + 2 * lane_group(); }

__device__ FloatOperand read_grads(const Stage& stage) {
  FloatOperand grads;
#pragma unroll
  for (int vector = 0; vector < 8; ++vector) {
    const auto two = load_pack<2>(stage[pair_at(vector, lane_in_group())].grad + first_own_out());
    memcpy(&grads.words[vector / 2][vector % 2 * 2], &two, sizeof(two));
  }
  return grads;
}

// A thread transposes four ins of four pairs.
__device__ void transpose_sources(const Stage& stage, Panel<kChannels>* panels) {
  const int vector = threadIdx.x % 4 + threadIdx.x / 8 % 2 * 4;
  const int first_in = 4 * (threadIdx.x / 4 % 2 + threadIdx.x / 16 * 2);
  Words<4> pairs[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    pairs[i] = *reinterpret_cast<const Words<4>*>(stage[pair_at(vector, i)].source + first_in);
  }
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    const uint4 in{pairs[0].values[c], pairs[1].values[c], pairs[2].values[c], pairs[3].values[c]};
    panels[0].at(first_in + c, vector) = in;
    panels[1].at(first_in + c, vector) = {tf32_remainder(in.x), tf32_remainder(in.y),
                                          tf32_remainder(in.z), tf32_remainder(in.w)};
  }
}

__global__ void __launch_bounds__(kWarpgroupSize, kBlocks)
    sum_float_pairs(const __grid_constant__ PaddedPairs<float> job,
                    const PartialSums<float> partial) {
  extern __shared__ Panel<8> panels[];
  auto& shared = *reinterpret_cast<Shared*>(panels);
  wait_and_hold_next_grid();
  const TilePlace place = job.place_of(blockIdx.x, kChannels, kChannels);
  partial.shares.for_each_part(blockIdx.y, [&](int slot, int begin, int end) {
    Filler filler(job, place, Weave(partial.shares, blockIdx.y, slot), begin, end);
    WarpgroupSums<float, kChannels> sums;
    for (Stage& stage : shared.stages) filler.fill(stage);
    for (int stage = 0, at = filler.first_stage(begin); at < end; at += kPairs) {
      wait_for_copies<kStages - 1>();
      __syncthreads();
      transpose_sources(shared.stages[stage], shared.sources);
      const FloatOperand grads = read_grads(shared.stages[stage]);
      fence_shared_writes();
      __syncthreads();
      filler.fill(shared.stages[stage]);
      sums.add_product(grads, shared.sources);
      stage = (stage + 1) % kStages;
    }
    wait_for_copies<0>();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      store_partial_sums(job, partial, slot, place, first_own_out() + half, sums, half);
    }
  });
}

}  // namespace

PartialSums<float> sum_pairs_on_hopper(const Cuda& cuda, const PaddedPairs<float>& job) {
  const int64_t tiles = job.tiles(kChannels, kChannels);
  const auto partial = share_pairs(cuda, job, tiles, kBlocks * multiprocessor_count(cuda));
  const Grid grid{tiles, kWarpgroupSize, partial.shares.count, sizeof(Shared)};
  launch(cuda, sum_float_pairs, grid.dependent(), job, partial);
  return partial;
}

}  // namespace pointops::sparse
