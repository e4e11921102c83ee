// The norm's forward pass. tiling.cuh says what a thread and a block own.

#include "ops/norm/moments.cuh"

namespace pointops::norm {
namespace {

constexpr int kLoads = 8;  // In flight for each thread.

template <typename F, int kPack>
__global__ void __launch_bounds__(kThreads, blocks_per_multiprocessor(kPack))
    sum_moments(const Tiling tiling, const Input<F> input, const StatisticsSink<F> sink,
                Moment<Accumulator<F>>* partials) {
  const Lane<kPack> lane(tiling);
  wait_and_hold_next_grid();
  count_batch(sink);
  ShiftedSums<Accumulator<F>, kPack> sums;
  if (lane.is_active) {
    lane.template walk<kLoads, false>(
        input.mask, [] {},
        [&](int64_t offset, bool is_kept) {
          return FlatPack<F, kPack>::load(input.x, offset, is_kept);
        },
        [&](int64_t, const FlatPack<F, kPack>& x, bool is_kept) {
          if (is_kept) sums.add(x);
        });
  }
  lane.store_merged(sums.moments(), partials);
}

// A block owns a channel.
template <typename F>
__global__ void add_moments(const Moment<Accumulator<F>>* partials, int per_channel,
                            const StatisticsSink<F> sink) {
  wait_for_prior_grid();
  partials += int64_t{blockIdx.x} * per_channel;
  const double pivot = partials[0].mean;
  double count = 0, sum = 0, squares = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < per_channel; i += blockDim.x) {
    const auto partial = partials[i];
    const double gap = partial.mean - pivot;
    count += partial.count;
    sum += partial.count * gap;
    squares += partial.spread + partial.count * gap * gap;
  }
  count = block_sum(count);
  sum = block_sum(sum);
  squares = block_sum(squares);
  if (threadIdx.x == 0) sink.write(blockIdx.x, gridDim.x, count, pivot, sum, squares);
}

template <typename F, int kPack, bool kHasResidual>
__global__ void __launch_bounds__(kThreads, blocks_per_multiprocessor(kPack))
    write_normalized(const Tiling tiling, const Forward<F> job) {
  using Values = FlatPack<F, kPack>;
  struct Loaded {
    Values x, residual;
  };
  const Lane<kPack> lane(tiling);
  wait_and_hold_next_grid();
  if (job.copy != nullptr) {
    for (int64_t c = thread_index(); c < job.input.shape.channels; c += gridDim.x * kThreads) {
      job.copy_statistics(c);
    }
  }
  if (!lane.is_active) return;
  Line<Accumulator<F>> lines[kPack];
  lane.template walk<kHasResidual ? kLoads / 2 : kLoads, true>(
      job.input.mask, [&] { lane.read_lines(job.transform, lines); },
      [&](int64_t offset, bool is_kept) {
        return Loaded{Values::load(job.input.x, offset, is_kept),
                      Values::load(job.input.residual, offset, kHasResidual && is_kept)};
      },
      [&](int64_t offset, const Loaded& loaded, bool is_kept) {
        Values y;
#pragma unroll
        for (int i = 0; i < kPack; ++i) {
          auto value = lines[i](loaded.x[i]);
          if (kHasResidual) value += loaded.residual[i];
          y.set(i, job.transform.activate(value));
        }
        (is_kept ? y : Values{}).store(job.y, offset);
      });
}

}  // namespace

template <typename F>
void finish_moments(const Cuda& cuda, int channels, int per_channel,
                    const Moment<Accumulator<F>>* partials, const StatisticsSink<F>& sink) {
  launch(cuda, add_moments<F>, block_per_channel(channels, per_channel), partials, per_channel,
         sink);
}

template <typename F>
void measure(const Cuda& cuda, const Input<F>& input, const StatisticsSink<F>& sink) {
  with_pack<F>(input.shape, [&](auto pack) {
    const Tiling tiling(cuda, input.shape, pack(), kLoads);
    auto* partials = cuda.scratch.take<Moment<Accumulator<F>>>(tiling.partials(pack()));
    launch(cuda, sum_moments<F, pack()>, tiling.grid(), tiling, input, sink, partials);
    finish_moments(cuda, input.shape.channels, tiling.partials_per_channel(), partials, sink);
  });
}

template <typename F>
void normalize(const Cuda& cuda, const Forward<F>& job) {
  const Input<F>& input = job.input;
  with_pack<F>(input.shape, [&](auto pack) {
    const Tiling tiling(cuda, input.shape, pack(), kLoads / 2);
    launch(cuda,
           input.residual ? write_normalized<F, pack(), true> : write_normalized<F, pack(), false>,
           tiling.grid(), tiling, job);
  });
}

#define INSTANTIATE(F)                                                               \
  template void finish_moments(const Cuda&, int, int, const Moment<Accumulator<F>>*, \
                               const StatisticsSink<F>&);                            \
  template void measure(const Cuda&, const Input<F>&, const StatisticsSink<F>&);     \
  template void normalize(const Cuda&, const Forward<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::norm
