// The weight's gradient of wide layers on Hopper: the product of pair_sums.cu, with `wgmma`. A
// block owns a share of the pairs and a tile of the weight, of which each consumer has 64 outs. A
// step of its pipeline is 64 pairs.

#include "ops/voxel/convolution/padded.cuh"
#include "ops/voxel/convolution/pipeline.cuh"
#include "ops/voxel/convolution/weave.cuh"

namespace pointops::sparse {
namespace {

constexpr int kPairs = 64;
constexpr int kPanelHalves = kPanelChannels<c10::Half>;
constexpr int kOuts = kConsumers * kPanelHalves;

template <int kIns>
struct Stage {
  Panel<kPairs> grads[kConsumers], sources[kIns / kPanelHalves];
};

template <int kIns>
using Shared = Pipeline<Stage<kIns>, 4>;

// Teams of two warps fill the steps in turn, and read their pairs during the others' turns.
template <int kIns, typename F>
__device__ void produce(const PaddedPairs<F>& job, const PartialSums<F>& partial, TilePlace place,
                        Shared<kIns>& pipeline, int warp) {
  constexpr int kTeams = 2;
  const int share = blockIdx.y;
  const int first_row = warp % 2 * kWarpSize;
  const F* grad = job.grad + place.group * job.outs + place.first_out;
  const F* source = job.source + place.group * job.ins + place.first_in;
  unsigned first_step = 0;
  partial.shares.for_each_part(share, [&](int slot, int begin, int end) {
    const Weave weave(partial.shares, share, slot);
    const auto pair_of = [&](int step) {
      const int at = step * kPairs + first_row + lane_index();
      return at < end - begin ? job.plan.pairs[weave(begin + at)] : Pair{-1, -1};
    };
    const int steps = ceil_div(end - begin, kPairs);
    int step = (warp / 2 - first_step) % kTeams;
    for (Pair pair = pair_of(step); step < steps; step += kTeams) {
      Pack<int, 8> rows, sources;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        rows.values[i] = shuffle(pair.row, lane_index() / 8 * 8 + i);
        sources.values[i] = shuffle(pair.source, lane_index() / 8 * 8 + i);
      }
      pair = pair_of(step + kTeams);
      const int stage = pipeline.wait_for_room(first_step + step);
      gather_rows<kConsumers>(pipeline.stages[stage].grads, first_row, grad,
                              job.groups * job.outs * sizeof(F), job.outs - place.first_out, rows);
      gather_rows<kIns / kPanelHalves>(pipeline.stages[stage].sources, first_row, source,
                                       job.groups * job.ins * sizeof(F), job.ins - place.first_in,
                                       sources);
      pipeline.filled[stage].arrive_after_copies();
    }
    first_step += steps;
  });
}

template <int kIns, typename F>
__device__ void consume(const PaddedPairs<F>& job, const PartialSums<F>& partial, TilePlace place,
                        Shared<kIns>& pipeline, int consumer) {
  unsigned step = 0;
  partial.shares.for_each_part(blockIdx.y, [&](int slot, int begin, int end) {
    WarpgroupSums<F, kIns> sums;
    for (int left = end - begin; left > 0; left -= kPairs) {
      const int stage = pipeline.wait_for_operands(step++);
      sums.add_transposed_product(pipeline.stages[stage].grads[consumer],
                                  pipeline.stages[stage].sources);
      pipeline.release(stage);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      store_partial_sums(job, partial, slot, place, consumer * kPanelHalves + sums.row(half), sums,
                         half);
    }
  });
}

template <int kIns, typename F>
__global__ void __launch_bounds__(kConsumerThreads + kWarpgroupSize, 1)
    sum_pairs_in_panels(const __grid_constant__ PaddedPairs<F> job,
                        const __grid_constant__ PartialSums<F> partial) {
  extern __shared__ Panel<8> panels[];
  auto& pipeline = *reinterpret_cast<Shared<kIns>*>(panels);
  pipeline.init(kPairs);
  wait_and_hold_next_grid();
  const TilePlace place = job.place_of(blockIdx.x, kOuts, kIns);
  take_roles<kWarpgroupSize>(
      [&](int consumer) { consume<kIns>(job, partial, place, pipeline, consumer); },
      [&](int warp) { produce<kIns>(job, partial, place, pipeline, warp); });
}

template <int kIns, typename F>
PartialSums<F> run(const Cuda& cuda, const PaddedPairs<F>& job) {
  const int64_t tiles = job.tiles(kOuts, kIns);
  const auto partial = share_pairs(cuda, job, tiles, multiprocessor_count(cuda));
  const Grid grid{tiles, kConsumerThreads + kWarpgroupSize, partial.shares.count,
                  sizeof(Shared<kIns>)};
  launch(cuda, sum_pairs_in_panels<kIns, F>, grid.dependent(), job, partial);
  return partial;
}

}  // namespace

template <typename F>
PartialSums<F> sum_pairs_on_hopper(const Cuda& cuda, const PaddedPairs<F>& job) {
  if (job.ins <= 128) return run<128>(cuda, job);
  if (round_up(job.ins, 192) < round_up(job.ins, 256)) return run<192>(cuda, job);
  return run<256>(cuda, job);
}

template PartialSums<c10::Half> sum_pairs_on_hopper(const Cuda&, const PaddedPairs<c10::Half>&);
template PartialSums<c10::BFloat16> sum_pairs_on_hopper(const Cuda&,
                                                        const PaddedPairs<c10::BFloat16>&);

}  // namespace pointops::sparse
