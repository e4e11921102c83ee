// Small padded clouds get a block each. Large or packed ones take two launches, so that one huge
// cloud does not fall to one block: the first reduces tiles, and the second each cloud's tiles.

#include <algorithm>

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/chamfer/chamfer.h"

namespace pointops::chamfer {
namespace {

constexpr int kLargestForOneBlock = 32768;
constexpr int kTileBits = 11;
constexpr int kTileThreads = 256;

template <typename T>
__global__ void __launch_bounds__(1024)
    reduce_whole_clouds(const __grid_constant__ CloudReduction<T> reduction) {
  wait_for_prior_grid();
  const double result = block_sum(reduction.partial(blockIdx.x, threadIdx.x, blockDim.x));
  if (threadIdx.x == 0) reduction.store(blockIdx.x, result);
}

// The index of the partial result for the tile that starts at `first_slot`. Each cloud has one
// extra entry, for its last, incomplete tile.
__host__ __device__ int64_t partial_index(int64_t first_slot, int cloud) {
  return (first_slot >> kTileBits) + cloud;
}

template <typename T>
__global__ void reduce_tiles(const __grid_constant__ CloudReduction<T> reduction,
                             const __grid_constant__ Both<double*> partials) {
  wait_for_prior_grid();
  const int side = blockIdx.y;
  const Clouds<T>& clouds = reduction.sides[side].clouds;
  if (blockIdx.x >= clouds.tiles(kTileBits)) return;
  const auto [cloud, first] = clouds.tile(blockIdx.x, kTileBits);
  if (first >= clouds.extent(cloud)) return;
  const double result = block_sum(
      reduction.partial(side, cloud, first + threadIdx.x, first + (1 << kTileBits), kTileThreads));
  if (threadIdx.x == 0) partials[side][partial_index(clouds.slot(cloud, first), cloud)] = result;
}

template <typename T>
__global__ void combine_tiles(const __grid_constant__ CloudReduction<T> reduction,
                              const __grid_constant__ Both<double*> partials) {
  wait_for_prior_grid();
  const int cloud = blockIdx.x;
  double result = 0;
  for (int side = 0; side < reduction.side_count; ++side) {
    const Clouds<T>& clouds = reduction.sides[side].clouds;
    const double* of_cloud = partials[side] + partial_index(clouds.slot(cloud, 0), cloud);
    const int tiles = ceil_div(clouds.extent(cloud), 1 << kTileBits);
    for (int tile = threadIdx.x; tile < tiles; tile += kTileThreads) {
      result += of_cloud[tile];
    }
  }
  result = block_sum(result);
  if (threadIdx.x == 0) reduction.store(cloud, result);
}

}  // namespace

template <typename T>
void reduce(const Cuda& cuda, const CloudReduction<T>& reduction) {
  const Clouds<T>& x = reduction.sides[0].clouds;
  const Clouds<T>& y = reduction.sides[reduction.side_count - 1].clouds;
  const int largest = std::max(x.capacity, y.capacity);
  if (!x.is_packed() && largest <= kLargestForOneBlock) {
    return launch(cuda, reduce_whole_clouds<T>, Grid{x.count, threads_for(largest)}.dependent(),
                  reduction);
  }
  const int64_t per_side = partial_index(std::max(x.slots(), y.slots()), x.count);
  double* room = cuda.scratch.take<double>(2 * per_side);
  const Both<double*> partials{room, room + per_side};
  const Grid tiles{std::max(x.tiles(kTileBits), y.tiles(kTileBits)), kTileThreads,
                   reduction.side_count};
  launch(cuda, reduce_tiles<T>, tiles.dependent(), reduction, partials);
  launch(cuda, combine_tiles<T>, Grid{x.count, kTileThreads}.dependent(), reduction, partials);
}

template void reduce(const Cuda&, const CloudReduction<float>&);
template void reduce(const Cuda&, const CloudReduction<double>&);

}  // namespace pointops::chamfer
