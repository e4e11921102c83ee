// Prepares boxes and points for bitmask.cuh.
//
// Culling needs groups of points that lie together, which a scanner's order gives and a shuffled
// one does not. So a block sorts each tile of 1024 consecutive points by place, and cuts it into
// leaves of 32. Points stay in their tile and keep their indices, so no result depends on the
// order.

#include "core/warp_sort.cuh"
#include "ops/roi/bitmask.cuh"

namespace pointops::roi {
namespace {

constexpr int kStrips = 8;
constexpr int kBins = kStrips * kWarpSize;

// The index of the last quantile that is at most `value`. Only every kStep-th quantile counts.
template <int kStep, typename T>
__device__ int find_quantile(const T* quantiles, T value) {
  int place = 0;
#pragma unroll
  for (int step = kWarpSize / 2; step >= kStep; step /= 2) {
    if (quantiles[place + step] <= value) place += step;
  }
  return place / kStep;
}

// A counting sort along a path that runs up and down strips in x. Strips and bins follow the
// quantiles of 32 samples, so they are narrow where points are dense.
template <typename T>
__device__ BvhPoint<T, 3> sort_by_place(const BvhPoint<T, 3>& point, bool has_slot) {
  __shared__ T quantiles[2][kWarpSize];
  __shared__ int counts[kBins];
  __shared__ BvhPoint<T, 3> sorted[kTileSize];
  const int warp = uniform_warp_index();
  if (warp < 2) {
    const T sample = warp == 0 ? point.at[0] : point.at[1];
    quantiles[warp][lane_index()] = warp_sort(isnan(sample) ? kInfinity<T> : sample);
  }
  if (threadIdx.x < kBins) counts[threadIdx.x] = 0;
  __syncthreads();
  const int strip = find_quantile<kWarpSize / kStrips>(quantiles[0], point.at[0]);
  const int row = find_quantile<1>(quantiles[1], point.at[1]);
  const int bin = strip * kWarpSize + (strip % 2 == 0 ? row : kWarpSize - 1 - row);
  const int rank = has_slot ? atomicAdd(counts + bin, 1) : 0;
  __syncthreads();
  const int start = block_exclusive_scan(threadIdx.x < kBins ? counts[threadIdx.x] : 0).before;
  if (threadIdx.x < kBins) counts[threadIdx.x] = start;
  __syncthreads();
  if (has_slot) sorted[counts[bin] + rank] = point;
  __syncthreads();
  return has_slot ? sorted[threadIdx.x] : point;
}

// In the first blocks a thread prepares a box. Each of the other blocks sorts a tile of points.
template <typename T>
__global__ void __launch_bounds__(kTileSize)
    prepare_boxes_and_leaves(const __grid_constant__ BitmasksFromBoxes<T> out, int box_blocks) {
  wait_for_prior_grid();
  const Layout& layout = out.layout();
  if (blockIdx.x < box_blocks) {
    if (thread_index() >= layout.regions) return;
    out.rotated_boxes[thread_index()] = out.boxes.rotated_box(thread_index());
    return;
  }
  const int tiles = ceil_div(layout.points, kTileSize);
  const int scene = (blockIdx.x - box_blocks) / tiles;
  const int first = (blockIdx.x - box_blocks) % tiles * kTileSize;
  const int size = min(layout.points - first, kTileSize);
  const auto read = [&](int place) {
    const T* at = out.boxes.point(scene, first + place);
    return place < size ? BvhPoint<T, 3>{{at[0], at[1], at[2]}, first + place}
                        : BvhPoint<T, 3>::invalid(first + place);
  };
  BvhPoint<T, 3> point = read(threadIdx.x);

  // The tile needs no sorting if most points are far closer to the next point in memory than to the
  // point half a tile away.
  const auto opposite =
      read(threadIdx.x < size / 2 ? threadIdx.x + size / 2 : threadIdx.x - size / 2);
  const auto neighbor = shuffle_xor(point, 1);
  const bool is_apart =
      16 * distance(point.at, neighbor.at, 3) > distance(point.at, opposite.at, 3);
  const bool has_slot = threadIdx.x < round_up(size, kChunkSize);
  if (size >= kBins && 2 * __syncthreads_count(is_apart) > size)
    point = sort_by_place(point, has_slot);
  if (!has_slot) return;

  const int64_t leaf = int64_t{scene} * layout.chunks() + first / kChunkSize + warp_index();
  out.points[leaf * kChunkSize + lane_index()] = point;
  const auto aabb = Aabb<T, 3>::around(point.at).warp_union();
  if (lane_index() == 0) out.aabbs[leaf] = aabb;
}

}  // namespace

template <typename T>
BitmasksFromBoxes<T> prepare_bitmasks(const Cuda& cuda, const Boxes<T>& boxes) {
  const Layout& layout = boxes.layout;
  const int64_t leaves = int64_t{layout.scenes} * layout.chunks();
  const BitmasksFromBoxes<T> bitmasks{boxes, cuda.scratch.take<RotatedBox<T>>(layout.regions),
                                      cuda.scratch.take<BvhPoint<T, 3>>(leaves * kChunkSize),
                                      cuda.scratch.take<Aabb<T, 3>>(leaves)};
  const int threads = threads_for(layout.points);
  const int box_blocks = ceil_div(layout.regions, threads);
  const int64_t tiles = int64_t{layout.scenes} * ceil_div(layout.points, kTileSize);
  launch(cuda, prepare_boxes_and_leaves<T>, Grid{box_blocks + tiles, threads}.dependent(), bitmasks,
         box_blocks);
  return bitmasks;
}

template BitmasksFromBoxes<float> prepare_bitmasks(const Cuda&, const Boxes<float>&);
template BitmasksFromBoxes<double> prepare_bitmasks(const Cuda&, const Boxes<double>&);

}  // namespace pointops::roi
