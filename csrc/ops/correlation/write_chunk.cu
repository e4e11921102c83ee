// A chunk of the volume's gradient on CUDA (see dense_backward.h).

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/correlation/dense_backward.h"

namespace pointops::correlation {
namespace {

constexpr int kRowsAtOnce = 12;  // The rows that slightly shifted windows of radius 4 span.
constexpr int kThreads = kRowsAtOnce * kWarpSize;

// A block owns 32 pixels on level `blockIdx.y`, a lane one of them, and a warp every twelfth row of
// each pixel's rectangle. Where the flow is smooth, the lanes read the same sample of consecutive
// pixels, so their loads coalesce.
template <typename F>
__global__ void __launch_bounds__(kThreads, sizeof(F) < sizeof(double) ? 2 : 1)
    write_rectangles(const __grid_constant__ LookupGrads<F> grads,
                     const __grid_constant__ Chunk<F> chunk) {
  const int index = blockIdx.x * kWarpSize + lane_index();
  if (index >= chunk.pairs * chunk.pixels) return;
  write_pixel_grads(grads, chunk, index, blockIdx.y, warp_index(), kRowsAtOnce);
}

}  // namespace

template <typename F>
void write_chunk(const Cuda& cuda, const LookupGrads<F>& grads, const Chunk<F>& chunk) {
  const Grid grid{ceil_div(chunk.pairs * chunk.pixels, kWarpSize), kThreads, grads.shape.levels};
  launch(cuda, write_rectangles<F>, grid, grads, chunk);
}

#define INSTANTIATE(F) \
  template void write_chunk(const Cuda&, const LookupGrads<F>&, const Chunk<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::correlation
