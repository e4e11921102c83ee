// Plans on CUDA. A warp owns 32 consecutive rows of the table.
//
// A tile of rows visits every offset that any of its rows has, so rows are sorted by their sets of
// offsets. The largest sets come first, so that the longest tiles do not start last.

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "core/cub.cuh"
#include "ops/voxel/convolution/table_tile.cuh"

namespace pointops::sparse {
namespace {

constexpr int kWarps = 4;

// Larger kernels share each bit of the key among neighbouring offsets. For 27 offsets that saves a
// pass of the sort, and adds under 1% to the visits.
constexpr int kKeyBits = 24;

struct OwnRows {
  int tile;
  int row;  // This lane's.
  unsigned existing;

  __device__ explicit OwnRows(const Table& table)
      : tile(blockIdx.x * kWarps + warp_index()),
        row(tile * kWarpSize + lane_index()),
        existing(ballot(row < table.rows)) {}
};

// `counts` is (volume, tiles), the pairs of each offset in each tile, or null.
__global__ void __launch_bounds__(kWarps* kWarpSize)
    describe_rows(const Table table, int key_bits, unsigned* keys, int* rows, int* counts,
                  int tiles) {
  __shared__ TableTile<kWarpSize> shared[kWarps];
  wait_for_prior_grid();
  const OwnRows own(table);
  if (own.existing == 0) return;
  auto& tile = shared[warp_index()];
  unsigned key = 0;
  for (int first = 0; first < table.volume; first += kWarpSize) {
    const int offset = first + lane_index();
    const unsigned bit = 1U << (smaller(offset, table.volume - 1) * key_bits / table.volume);
    int count = 0;
    for (unsigned offsets = tile.load(table, own.row, first, own.existing); offsets != 0;) {
      const int k = pop_lane(offsets);
      const bool has = tile.entries[k][lane_index()] >= 0;
      const unsigned having = ballot(has);
      key |= shuffle(bit, k) * has;
      if (lane_index() == k) count = __popc(having);
    }
    if (counts != nullptr && offset < table.volume) counts[offset * tiles + own.tile] = count;
  }
  if (own.row >= table.rows) return;
  keys[own.row] = ~key;
  rows[own.row] = own.row;
}

// `ends` is the inclusive prefix sum of the counts.
__global__ void __launch_bounds__(kWarps* kWarpSize)
    list_pairs(const Table table, const int* ends, int tiles, const Plan<int> plan) {
  __shared__ TableTile<kWarpSize> shared[kWarps];
  wait_for_prior_grid();
  const OwnRows own(table);
  if (own.existing == 0) return;
  auto& tile = shared[warp_index()];
  if (own.row == 0) plan.starts[0] = 0;
  for (int first = 0; first < table.volume; first += kWarpSize) {
    const int offset = first + lane_index();
    const int end = offset < table.volume ? ends[offset * tiles + own.tile] : 0;
    if (offset < table.volume && own.tile == tiles - 1) plan.starts[offset + 1] = end;
    for (unsigned offsets = tile.load(table, own.row, first, own.existing); offsets != 0;) {
      const int k = pop_lane(offsets);
      const int source = tile.entries[k][lane_index()];
      const unsigned having = ballot(source >= 0);
      const int position = shuffle(end, k) - __popc(having) + rank_among(having);
      if (source >= 0) plan.pairs[position] = {own.row, source};
    }
  }
}

}  // namespace

void make_plan(const Cuda& cuda, const Table& table, const Plan<int>& plan) {
  const int tiles = ceil_div(table.rows, kWarpSize);
  const int key_bits = smaller(table.volume, kKeyBits);
  const Grid grid = Grid{ceil_div(tiles, kWarps), kWarps * kWarpSize}.dependent();
  auto* keys = cuda.scratch.take<unsigned>(2 * int64_t{table.rows});
  int* rows = cuda.scratch.take<int>(table.rows);
  int* counts = plan.pairs == nullptr ? nullptr : cuda.scratch.take<int>(tiles * table.volume);
  launch(cuda, describe_rows, grid, table, key_bits, keys, rows, counts, tiles);
  if (counts != nullptr) {
    run_cub(cuda, [&](void* storage, size_t& bytes) {
      return cub::DeviceScan::InclusiveSum(storage, bytes, counts, counts, tiles * table.volume,
                                           cuda.stream);
    });
    launch(cuda, list_pairs, grid, table, counts, tiles, plan);
  }
  run_cub(cuda, [&](void* storage, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(storage, bytes, keys, keys + table.rows, rows,
                                           plan.order, table.rows, 0, key_bits, cuda.stream);
  });
}

}  // namespace pointops::sparse
