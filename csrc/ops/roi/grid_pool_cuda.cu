// Grid pooling and its backward pass. Neither uses atomics on results, so both are repeatable.

#include <cub/block/block_radix_sort.cuh>

#include "ops/roi/grid_pool.h"
#include "ops/roi/hits.cuh"

namespace pointops::roi {
namespace {

constexpr int kThreads = 256;
constexpr int kPerThread = 4;
constexpr int kBatchSize = kThreads * kPerThread;

// Up to 1024 of a region's points, sorted by cell and then by index, in shared memory.
struct Batch {
  // The points of one cell that are to be pooled.
  struct Run {
    int cell;
    int earlier;  // How many the cell pooled in earlier batches.
    uint16_t start;
    uint16_t count;
  };

  using Sort = cub::BlockRadixSort<unsigned, kThreads, kPerThread, int>;

  union {
    Sort::TempStorage for_sort;
    Run runs[kBatchSize];
  };
  int cells[kBatchSize];
  int points[kBatchSize];

  template <typename CellOf>
  __device__ void sort(const uint16_t* indices, int size, int first_point, int cell_count,
                       CellOf cell_of) {
    unsigned own_cells[kPerThread];
    int own_points[kPerThread];
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      const int place = threadIdx.x * kPerThread + i;
      own_points[i] = first_point + indices[min(place, size - 1)];
      own_cells[i] = place < size ? cell_of(own_points[i]) : cell_count;
    }
    Sort(for_sort).SortBlockedToStriped(own_cells, own_points, 0, ceil_log2(cell_count + 1));
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      cells[i * kThreads + threadIdx.x] = own_cells[i];
      points[i * kThreads + threadIdx.x] = own_points[i];
    }
    __syncthreads();
  }

  // Fills `runs`, adds them to the region's `pooled` points, and returns their number.
  __device__ int find_runs(int size, int max_points, CellPoints* pooled) {
    int run_count = 0;
    for (int first = 0; first < size; first += kThreads) {
      const int start = first + threadIdx.x;
      const bool starts_run = start < size && (start == 0 || cells[start - 1] != cells[start]);
      const BlockScan scan = block_exclusive_scan(starts_run);
      if (starts_run) {
        const int cell = cells[start];
        const int earlier = pooled[cell].count;
        int count = 0;
        while (count < min(size - start, max_points - earlier) && cells[start + count] == cell)
          ++count;
        if (count > 0) pooled[cell] = {earlier + count, points[start + count - 1]};
        runs[run_count + scan.before] = {cell, earlier, uint16_t(start), uint16_t(count)};
      }
      run_count += scan.total;
    }
    __syncthreads();
    return run_count;
  }
};

// Folds a run into one entry of the result. `values` is that channel of the scene's first point.
template <typename F>
__device__ void pool_run(const GridPool<F>& pool, const Batch::Run& run, const int* points,
                         const F* values, int64_t entry) {
  const auto value_of = [&](int i) { return values[int64_t{points[i]} * pool.channels]; };
  if (pool.reduce == Reduce::kMax) {
    Argmax<F> best;
    if (run.earlier > 0) best = {pool.pooled[entry], pool.argmax[entry]};
#pragma unroll 4
    for (int i = 0; i < run.count; ++i) best.update({value_of(i), points[i]});
    pool.pooled[entry] = best.value;
    pool.argmax[entry] = best.point;
    return;
  }
  const bool is_mean = pool.reduce == Reduce::kMean;
  double sum = run.earlier > 0 ? double{pool.pooled[entry]} * (is_mean ? run.earlier : 1) : 0;
#pragma unroll 4
  for (int i = 0; i < run.count; ++i) sum += value_of(i);
  pool.pooled[entry] = is_mean ? sum / (run.earlier + run.count) : sum;
}

// A block owns a region, and takes its points in batches. A thread pools one channel of a run.
template <typename T, typename F>
__global__ void __launch_bounds__(kThreads)
    pool_cells(const __grid_constant__ BitmasksFromBoxes<T> bitmasks,
               const __grid_constant__ GridPool<F> pool) {
  __shared__ uint16_t indices[kThreads * kChunkSize];
  __shared__ Batch batch;
  wait_for_prior_grid();
  const Boxes<T>& boxes = bitmasks.boxes;
  const int region = blockIdx.x;
  const int scene = boxes.layout.scene_of(region);
  const F* rows = pool.features + int64_t{scene} * boxes.layout.points * pool.channels;
  const int64_t first_cell = int64_t{region} * pool.grid.cells();
  const auto cell_of = [&](int point) {
    return pool.grid.cell_of(boxes.point(scene, point), bitmasks.rotated_boxes[region],
                             boxes.values(region));
  };
  const int lanes_per_run = min(1 << ceil_log2(pool.channels), kWarpSize);

  for_each_point_list(bitmasks, region, scene, indices, [&](int count, int first_point) {
    for (int first = 0; first < count; first += kBatchSize) {
      const int size = min(count - first, kBatchSize);
      batch.sort(indices + first, size, first_point, pool.grid.cells(), cell_of);
      const int runs = batch.find_runs(size, pool.max_points, pool.points + first_cell);
      for (int i = threadIdx.x / lanes_per_run; i < runs; i += kThreads / lanes_per_run) {
        const Batch::Run run = batch.runs[i];
        if (run.count == 0) continue;
        for (int c = threadIdx.x % lanes_per_run; c < pool.channels; c += lanes_per_run) {
          pool_run(pool, run, batch.points + run.start, rows + c,
                   (first_cell + run.cell) * pool.channels + c);
        }
      }
      __syncthreads();
    }
    return true;
  });
}

constexpr int kThreadsPerPoint = kLeafThreads / kChunkSize;
constexpr int kChannelsPerThread = 4;
constexpr int kChannelsPerBlock = kThreadsPerPoint * kChannelsPerThread;

// A block owns a leaf and 16 channels, and a thread four channels of one point.
template <typename T, typename F>
__global__ void __launch_bounds__(kLeafThreads)
    gather_from_cells(const __grid_constant__ BitmasksFromBoxes<T> bitmasks,
                      const __grid_constant__ GridPoolBackward<F> args, const RegionRange* ranges,
                      int channel_tiles) {
  wait_for_prior_grid();
  const Layout& layout = bitmasks.layout();
  const int scene = blockIdx.x / channel_tiles / layout.chunks();
  const auto leaf = bitmasks.leaf(scene, blockIdx.x / channel_tiles % layout.chunks());
  const int place = threadIdx.x / kThreadsPerPoint;
  const auto point = shuffle(leaf.point, place);
  const int first_channel = blockIdx.x % channel_tiles * kChannelsPerBlock +
                            threadIdx.x % kThreadsPerPoint * kChannelsPerThread;

  F sums[kChannelsPerThread] = {};
  for_each_hit_list(layout, ranges, scene, leaf, [&](const Hit* hits, int count) {
    for (int i = 0; i < count; ++i) {
      // Each lane first skips to its own next region, so that the lanes' loads overlap.
      while (i < count && (hits[i].bitmask >> place & 1) == 0) ++i;
      if (i == count) break;
      const int region = hits[i].region;
      const int64_t cell = int64_t{region} * args.grid.cells() +
                           args.grid.cell_of(point.at, bitmasks.rotated_boxes[region],
                                             bitmasks.boxes.values(region));
#pragma unroll
      for (int c = 0; c < kChannelsPerThread; ++c) {
        args.add(cell, point.index, min(first_channel + c, args.channels - 1), 1, sums + c);
      }
    }
  });
  if (point.index >= layout.points) return;
  F* row = args.feature_grads + (int64_t{scene} * layout.points + point.index) * args.channels;
#pragma unroll
  for (int c = 0; c < kChannelsPerThread; ++c) {
    if (first_channel + c < args.channels) row[first_channel + c] = sums[c];
  }
}

}  // namespace

template <typename T, typename F>
void pool_grid(const Cuda& cuda, const Boxes<T>& boxes, const GridPool<F>& pool) {
  launch(cuda, pool_cells<T, F>, Grid{boxes.layout.regions, kThreads}.dependent(),
         prepare_bitmasks(cuda, boxes), pool);
}

template <typename T, typename F>
void pool_grid_backward(const Cuda& cuda, const Boxes<T>& boxes, const GridPoolBackward<F>& args) {
  const RegionRange* ranges = region_ranges(cuda, boxes.layout);
  const int channel_tiles = ceil_div(args.channels, kChannelsPerBlock);
  const int64_t leaves = int64_t{boxes.layout.scenes} * boxes.layout.chunks();
  launch(cuda, gather_from_cells<T, F>, Grid{leaves * channel_tiles, kLeafThreads}.dependent(),
         prepare_bitmasks(cuda, boxes), args, ranges, channel_tiles);
}

POINTOPS_INSTANTIATE_GRID_POOL(const Cuda&, float, float)
POINTOPS_INSTANTIATE_GRID_POOL(const Cuda&, float, double)
POINTOPS_INSTANTIATE_GRID_POOL(const Cuda&, double, float)
POINTOPS_INSTANTIATE_GRID_POOL(const Cuda&, double, double)

}  // namespace pointops::roi
