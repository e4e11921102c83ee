// The norm's backward pass. tiling.cuh says what a thread and a block own.

#include "ops/norm/terms.cuh"

namespace pointops::norm {
namespace {

// Packs of each tensor that a thread has in flight.
template <bool kHasResidual>
constexpr int kBatch = kHasResidual ? 2 : 4;

// Calls `use(offset, grad, centred, is_kept)` for each of a thread's packs, with the gradient
// behind the ReLU and x - mean. It fills `lines` first.
template <bool kHasResidual, bool kBackwards, typename F, int kPack, typename Use>
__device__ void walk_gradient(const Lane<kPack>& lane, const Backward<F>& job,
                              Line<Accumulator<F>> (&lines)[kPack], Use use) {
  using A = Accumulator<F>;
  using Values = FlatPack<F, kPack>;
  struct Loaded {
    Values grad, x, residual;
  };
  lane.template walk<kBatch<kHasResidual>, kBackwards>(
      job.input.mask, [&] { lane.read_lines(job.transform, lines); },
      [&](int64_t offset, bool is_kept) {
        return Loaded{Values::load(job.grad, offset, is_kept),
                      Values::load(job.input.x, offset, is_kept),
                      Values::load(job.input.residual, offset, kHasResidual && is_kept)};
      },
      [&](int64_t offset, const Loaded& loaded, bool is_kept) {
        A grad[kPack], centred[kPack];
#pragma unroll
        for (int i = 0; i < kPack; ++i) {
          A value = lines[i](loaded.x[i]);
          if (kHasResidual) value += loaded.residual[i];
          grad[i] = job.transform.gate(value, loaded.grad[i]);
          centred[i] = loaded.x[i] - lines[i].mean;
        }
        use(offset, grad, centred, is_kept);
      });
}

template <typename F, int kPack, bool kHasResidual>
__global__ void __launch_bounds__(kThreads, blocks_per_multiprocessor(kPack))
    sum_terms(const Tiling tiling, const Backward<F> job, TermSum<Accumulator<F>>* partials) {
  using A = Accumulator<F>;
  const Lane<kPack> lane(tiling);
  wait_and_hold_next_grid();
  TermSums<A, kPack> sums{};
  if (lane.is_active) {
    Line<A> lines[kPack];
    // A row that is not kept was read as zeros, and so adds nothing.
    walk_gradient<kHasResidual, false>(lane, job, lines,
                                       [&](int64_t, const A* grad, const A* centred, bool) {
#pragma unroll
                                         for (int i = 0; i < kPack; ++i) {
                                           sums.grad[i] += grad[i];
                                           sums.product[i] += grad[i] * centred[i];
                                         }
                                       });
  }
  lane.store_merged(sums, partials);
}

// A block owns a channel.
template <typename F>
__global__ void add_terms(const TermSum<Accumulator<F>>* partials, int per_channel,
                          const Transform<F> transform, const GradientSink<F> sink) {
  wait_for_prior_grid();
  partials += int64_t{blockIdx.x} * per_channel;
  double grad = 0, product = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < per_channel; i += blockDim.x) {
    grad += partials[i].grad;
    product += partials[i].product;
  }
  grad = block_sum(grad);
  product = block_sum(product);
  if (threadIdx.x == 0) sink.write(blockIdx.x, transform, grad, product);
}

template <typename F, int kPack, bool kHasResidual>
__global__ void __launch_bounds__(kThreads, blocks_per_multiprocessor(kPack))
    write_terms(const Tiling tiling, const Backward<F> job) {
  using A = Accumulator<F>;
  const Lane<kPack> lane(tiling);
  wait_and_hold_next_grid();
  if (!lane.is_active) return;
  Line<A> lines[kPack];
  Correction<A> corrections[kPack];
#pragma unroll
  for (int i = 0; i < kPack; ++i) corrections[i] = job.sink.corrections[lane.channel(i)];
  const auto write = [&](int64_t offset, const A* grad, const A* centred, bool is_kept) {
    FlatPack<F, kPack> grad_x, grad_residual;
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      grad_x.set(i, lines[i].scale * grad[i] + corrections[i](centred[i]));
      grad_residual.set(i, grad[i]);
    }
    (is_kept ? grad_x : FlatPack<F, kPack>{}).store(job.grad_x, offset);
    if (kHasResidual) grad_residual.store(job.grad_residual, offset);
  };
  walk_gradient<kHasResidual, true>(lane, job, lines, write);
}

// Calls `body(tiling, pack, has_residual)`, the last two as compile-time values.
template <typename F, typename Body>
void with_tiling(const Cuda& cuda, const Backward<F>& job, Body body) {
  const Input<F>& input = job.input;
  with_pack<F>(input.shape, [&](auto pack) {
    with_constant<true, false>(input.residual != nullptr, [&](auto has_residual) {
      body(Tiling(cuda, input.shape, pack(), kBatch<false>), pack, has_residual);
    });
  });
}

}  // namespace

template <typename F>
void finish_terms(const Cuda& cuda, int channels, int per_channel,
                  const TermSum<Accumulator<F>>* partials, const Transform<F>& transform,
                  const GradientSink<F>& sink) {
  launch(cuda, add_terms<F>, block_per_channel(channels, per_channel), partials, per_channel,
         transform, sink);
}

template <typename F>
void sum_gradient(const Cuda& cuda, const Backward<F>& job) {
  with_tiling(cuda, job, [&](const Tiling& tiling, auto pack, auto has_residual) {
    auto* partials = cuda.scratch.take<TermSum<Accumulator<F>>>(tiling.partials(pack()));
    launch(cuda, sum_terms<F, pack(), has_residual()>, tiling.grid(), tiling, job, partials);
    finish_terms(cuda, job.input.shape.channels, tiling.partials_per_channel(), partials,
                 job.transform, job.sink);
  });
}

template <typename F>
void write_gradient(const Cuda& cuda, const Backward<F>& job) {
  with_tiling(cuda, job, [&](const Tiling& tiling, auto pack, auto has_residual) {
    launch(cuda, write_terms<F, pack(), has_residual()>, tiling.grid(), tiling, job);
  });
}

#define INSTANTIATE(F)                                                              \
  template void finish_terms(const Cuda&, int, int, const TermSum<Accumulator<F>>*, \
                             const Transform<F>&, const GradientSink<F>&);          \
  template void sum_gradient(const Cuda&, const Backward<F>&);                      \
  template void write_gradient(const Cuda&, const Backward<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::norm
