// Squared distances estimated as |x|^2 + |y|^2 - 2 x.y, from points rounded to float16: the norms
// that go with half_products.cuh, and the bound on the error.
#pragma once

#include "spatial/clouds.h"
#include "spatial/search/half_products.cuh"

namespace pointops::half_products {

constexpr int kNormTileBits = 5;
constexpr int kLanesPerNorm = 8;

__device__ inline Matrix matrix_of(const Clouds<float>& clouds, int cloud) {
  return {clouds.point(cloud, 0), clouds.length(cloud), clouds.dims};
}

// The squared norms of the rounded points, or NaN for a point that float16 cannot hold.
static __global__ void find_norms(const __grid_constant__ Clouds<float> clouds, float* norms) {
  wait_for_prior_grid();
  const CloudTile tile = clouds.tile(blockIdx.x, kNormTileBits);
  const Matrix matrix = matrix_of(clouds, tile.cloud);
  const int point = tile.first + threadIdx.x / kLanesPerNorm;
  float sum = 0;
#pragma unroll 4
  for (int axis = threadIdx.x % kLanesPerNorm * 4; axis < matrix.dims; axis += 4 * kLanesPerNorm) {
    const auto [x, y, z, w] = matrix.load(point, axis);
    for (const float value : {x, y, z, w}) sum = add_axis(sum, __half2float(__float2half(value)));
  }
  sum = warp_reduce<1, kLanesPerNorm>(sum, Plus{});
  if (point < matrix.length) norms[clouds.slot(tile.cloud, point)] = finite_or_nan(sum);
}

inline float* rounded_norms(const Cuda& cuda, const Clouds<float>& clouds) {
  float* norms = cuda.scratch.take<float>(clouds.slots());
  const Grid grid{clouds.tiles(kNormTileBits), kLanesPerNorm << kNormTileBits};
  launch(cuda, find_norms, grid.dependent(), clouds, norms);
  return norms;
}

// The largest estimate that a query's k nearest targets can have, if k targets have estimates up to
// `reach`. Let the rounded query have length L, and a rounded target lie at distance d from it.
// That target's length is at most L + d. So rounding changed their distance by at most e (2 L + d),
// with e = 2^-11, and the sums err by at most g (2 L + d)^2 <= 5 g (L^2 + d^2), with g = (D + 16)
// 2^-23. Both errors count once for the k targets, and once for the nearest. The constants are
// rounded up to cover the float32 rounding here and in the true distances, and L to cover float16's
// subnormal numbers.
__device__ inline float largest_estimate(float reach, float query_norm, int dims) {
  const float length = sqrtf(query_norm) + 0x1p-14F * sqrtf(dims);
  const float sum_error = 6 * 0x1p-23F * (dims + 16);
  const auto with_sum_error = [&](float squared) {
    return squared + sum_error * (length * length + squared);
  };
  const float distance = (sqrtf(with_sum_error(reach)) + 0x1p-9F * length) * (1 + 0x1p-8F);
  return with_sum_error(distance * distance);
}

}  // namespace pointops::half_products
