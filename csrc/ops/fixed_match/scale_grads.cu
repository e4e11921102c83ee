#include <algorithm>

#include "core/launch.cuh"
#include "ops/fixed_match/fixed_match.h"
#include "spatial/clouds.h"

namespace pointops {
namespace {

template <typename T>
__global__ void scale_element(const __grid_constant__ Both<ScaleGrads<T>> both) {
  const ScaleGrads<T>& side = both[blockIdx.y];
  const int64_t element = thread_index();
  if (element < side.pairs * side.per_pair) side.apply(element / side.per_pair, element);
}

}  // namespace

template <typename T>
void scale_grads(const Cuda& cuda, const ScaleGrads<T>& x, const ScaleGrads<T>& y) {
  launch(cuda, scale_element<T>, thread_per_item(x.pairs * std::max(x.per_pair, y.per_pair), 2),
         Both<ScaleGrads<T>>{x, y});
}

template void scale_grads(const Cuda&, const ScaleGrads<float>&, const ScaleGrads<float>&);
template void scale_grads(const Cuda&, const ScaleGrads<double>&, const ScaleGrads<double>&);

}  // namespace pointops
