#include <algorithm>

#include "core/launch.cuh"
#include "ops/emd/fixed_match/fixed_match.h"

namespace pointops {
namespace {

template <typename T>
__global__ void scale_element(const __grid_constant__ Both<ScaleGrads<T>> both) {
  const ScaleGrads<T>& side = both[blockIdx.y];
  const int64_t element = thread_index();
  if (element < side.pairs * side.per_pair) side.apply(element / side.per_pair, element);
}

// A block takes a pair.
template <typename T>
__global__ void mark_pair(const __grid_constant__ MarkOverflow<T> args) {
  wait_for_prior_grid();
  args.apply(blockIdx.x, threadIdx.x, blockDim.x);
}

}  // namespace

template <typename T>
void mark_overflow(const Cuda& cuda, const MarkOverflow<T>& args) {
  launch(cuda, mark_pair<T>, Grid{args.clouds[0].count, 128}.dependent(), args);
}

template <typename T>
void scale_grads(const Cuda& cuda, const ScaleGrads<T>& x, const ScaleGrads<T>& y) {
  launch(cuda, scale_element<T>, thread_per_item(x.pairs * std::max(x.per_pair, y.per_pair), 2),
         Both<ScaleGrads<T>>{x, y});
}

template void mark_overflow(const Cuda&, const MarkOverflow<float>&);
template void mark_overflow(const Cuda&, const MarkOverflow<double>&);
template void scale_grads(const Cuda&, const ScaleGrads<float>&, const ScaleGrads<float>&);
template void scale_grads(const Cuda&, const ScaleGrads<double>&, const ScaleGrads<double>&);

}  // namespace pointops
