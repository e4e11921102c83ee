// Searches by index in small 3D clouds, such as PointNet++'s ball query, with no tree and no sort.
//
// A block passes the targets through shared memory in order, a chunk at a time, and each warp owns
// a few queries. A lane tests a run of consecutive targets and keeps a bit mask of the hits, so a
// prefix sum over the lanes gives each hit its entry.

#include "spatial/order/point.cuh"
#include "spatial/search/brute_force.cuh"

namespace pointops::brute_force {
namespace {

constexpr int kDims = 3;
constexpr int kPerWarp = 4;
constexpr int kTileBits = bits_for(kWarps * kPerWarp);

template <typename T>
__global__ void __launch_bounds__(kThreads, sizeof(T) == sizeof(float) ? 4 : 1)
    scan_targets(const __grid_constant__ TopKSearch<T> search) {
  using Point = BvhPoint<T, kDims>;
  constexpr int kMaxRun = 128 / sizeof(T);
  constexpr int kChunkSize = kMaxRun * kWarpSize;
  __shared__ Point runs[kWarpSize][kMaxRun + 1];  // One for each lane, padded against conflicts.
  __shared__ uint16_t listed[kWarps][kChunkSize];

  const Direction<T>& direction = search.direction;
  const CloudTile tile = direction.queries.tile(blockIdx.x, kTileBits);
  if (tile.first >= direction.queries.extent(tile.cloud)) return;
  const PointReader<T, kDims> targets(direction.targets, tile.cloud);
  const int first_index = direction.targets.first_index(tile.cloud);
  const int first_query = tile.first + uniform_warp_index() * kPerWarp;
  const int64_t first_slot = direction.queries.slot(tile.cloud, first_query);

  Point queries[kPerWarp];
  int used[kPerWarp] = {};
#pragma unroll
  for (int q = 0; q < kPerWarp; ++q) {
    queries[q] = PointReader<T, kDims>(direction.queries, tile.cloud)[first_query + q];
  }

  bool is_done = false;
  for (int first = 0; first < targets.length && !__syncthreads_and(is_done); first += kChunkSize) {
    const int run_bits = ceil_log2(ceil_div(min(targets.length - first, kChunkSize), kWarpSize));
    const auto staged = [&](int i) -> Point& {
      return runs[i >> run_bits][i & ((1 << run_bits) - 1)];
    };
#pragma unroll
    for (int step = 0; step < kChunkSize / kThreads; ++step) {
      const int i = step * kThreads + threadIdx.x;
      if (i < kWarpSize << run_bits) staged(i) = targets[first + i];
    }
    __syncthreads();
    if (is_done) continue;

    unsigned hits[kPerWarp] = {};
#pragma unroll 4
    for (int i = 0; i < 1 << run_bits; ++i) {
      const Point target = runs[lane_index()][i];
#pragma unroll
      for (int q = 0; q < kPerWarp; ++q) {
        if (distance(queries[q].at, target.at, kDims) <= search.max_distance) hits[q] |= 1U << i;
      }
    }

    // The hits pass through a list, so that their results are stored side by side.
    is_done = true;
#pragma unroll
    for (int q = 0; q < kPerWarp; ++q) {
      const int through = warp_inclusive_scan(__popc(hits[q]));
      const int count = min(shuffle(through, kWarpSize - 1), search.k - used[q]);
#pragma unroll 1
      for (int i = through - __popc(hits[q]); i < min(through, count); ++i) {
        listed[warp_index()][i] = (lane_index() << run_bits) + pop_lane(hits[q]);
      }
      __syncwarp();
#pragma unroll 1
      for (int i = lane_index(); i < count; i += kWarpSize) {
        const Point target = staged(listed[warp_index()][i]);
        direction.results.write((first_slot + q) * search.k + used[q] + i,
                                distance(queries[q].at, target.at, kDims),
                                first_index + target.index);
      }
      __syncwarp();
      used[q] += count;
      is_done &= used[q] == search.k || !queries[q].is_valid();
    }
  }

#pragma unroll
  for (int q = 0; q < kPerWarp; ++q) {
    if (first_query + q >= direction.queries.extent(tile.cloud)) break;
    const bool is_nan =
        !queries[q].is_valid() && direction.is_searched(tile.cloud, first_query + q);
#pragma unroll 1
    for (int entry = used[q] + lane_index(); entry < search.k; entry += kWarpSize) {
      direction.results.store((first_slot + q) * search.k + entry, Candidate<T>::none(),
                              first_index, is_nan);
    }
    if (search.counts != nullptr && lane_index() == 0) search.counts[first_slot + q] = used[q];
  }
}

}  // namespace

template <typename T>
void scan_in_order(const Cuda& cuda, const TopKSearch<T>& search) {
  launch(cuda, scan_targets<T>, Grid{search.direction.queries.tiles(kTileBits), kThreads}, search);
}

template void scan_in_order(const Cuda&, const TopKSearch<float>&);
template void scan_in_order(const Cuda&, const TopKSearch<double>&);

}  // namespace pointops::brute_force
