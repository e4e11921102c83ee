// Plans on CUDA. A warp owns 32 consecutive rows of the table at a time.
//
// A tile of rows visits every offset that any of its rows has, so rows are sorted by their sets of
// offsets. A million rows have enough of each set, so a longer table is sorted in parts.

#include "core/radix_sort.cuh"
#include "ops/voxel/convolution/table_tile.cuh"

namespace pointops::sparse {
namespace {

// Three passes with short digits take less time than two with long ones.
constexpr int kDigitBits = 7;
constexpr int kKeyBits = 3 * kDigitBits;

// The bit of a key that an offset sets. In a large kernel, neighbouring offsets share one.
__device__ int bit_of(int offset, int volume, bool is_back) {
  const int bits = is_back ? kWarpSize : kKeyBits;
  if (volume <= bits) return offset;
  if (volume != 27) return offset * bits / volume;
  // In a 3 x 3 x 3 kernel, the rarer offsets take the higher bits, and the rarest share them in
  // pairs. On LiDAR scans, that leaves tiles a tenth fewer visits.
  constexpr unsigned kCentre = 1U << 13, kFaces = 0x0415410, kCorners = 0x5140145;
  constexpr unsigned kEdges = (1U << 27) - 1 - kCentre - kFaces - kCorners;
  const unsigned own = 1U << offset;
  const unsigned group = own & kFaces ? kFaces : own & kEdges ? kEdges : kCorners;
  const int first = own & kFaces ? 1 : own & kEdges ? 7 : 19;
  const int rank = own == kCentre ? 0 : first + __popc(group & (own - 1));
  return rank < 15 ? rank : 15 + (rank - 15) / 2;
}

// The place of a set in Gray code order, in which one set differs from the next by one member.
__device__ unsigned gray_rank(unsigned set) {
#pragma unroll
  for (int shift = 1; shift < 32; shift *= 2) set ^= set >> shift;
  return set;
}

// Transposes the matrix of 32 x 32 bits in which each lane has a row.
__device__ unsigned transpose_bits(unsigned row) {
  unsigned low = 0xffff;
#pragma unroll
  for (int step = kWarpSize / 2; step > 0; step /= 2, low ^= low << step) {
    const unsigned other = shuffle_xor(row, step);
    row = lane_index() & step ? (row & ~low) | (other >> step & low)
                              : (row & low) | (other << step & ~low);
  }
  return row;
}

struct Planning {
  Table table;
  Plan<int> plan;
  bool is_back;
  int tiles;        // Of 32 rows.
  int* counts;      // (volume, tiles): the pairs of each offset in each tile. Null without pairs.
  int* block_sums;  // For their scan.
};

// The sort key of this lane's row. Lane k reads offset k, so that each row is one coalesced load.
// `having` is the warp's scratch: for each bit of the key, the rows that set it.
__device__ unsigned describe_rows(const Planning& job, int tile, unsigned* having) {
  const Table& table = job.table;
  having[lane_index()] = 0;
  __syncwarp();
  for (int offset = lane_index(); offset < table.volume; offset += kWarpSize) {
    const int* column = table.entries + (tile * kWarpSize * table.volume + offset);
    const int rows = table.rows - tile * kWarpSize;
    int entries[kWarpSize];
#pragma unroll
    for (int row = 0; row < kWarpSize; ++row) {
      entries[row] = row < rows ? __ldcg(column + row * table.volume) : -1;
    }
    unsigned lacking = 0;  // It collects the signs.
#pragma unroll
    for (int row = kWarpSize - 1; row >= 0; --row) {
      lacking = __funnelshift_l(entries[row], lacking, 1);
    }
    if (job.counts != nullptr) job.counts[offset * job.tiles + tile] = __popc(~lacking);
    atomicOr(having + bit_of(offset, table.volume, job.is_back), ~lacking);
  }
  __syncwarp();
  const unsigned set = transpose_bits(having[lane_index()]);
  // The largest sets come first, so that the longest tiles do not start last.
  return job.is_back ? lowest_bit(set) : ~gray_rank(set);
}

// Writes the order, and turns the counts into the start of each tile's pairs.
__global__ void __launch_bounds__(radix_sort::kThreads)
    sort_rows(const __grid_constant__ Planning job, const radix_sort::Job sorting) {
  using namespace radix_sort;
  Item* own = shared_memory().sorted + threadIdx.x;
  auto* having = reinterpret_cast<unsigned*>(shared_memory().starts) + warp_index() * kWarpSize;
  for (int first = 0; first < job.table.rows; first += grid_threads() * sorting.items) {
    if (first > 0) sync_grid();
    // The items pass through shared memory so that this loop need not be unrolled.
    for (int i = 0; i < sorting.items; ++i) {
      const int row = first + sorting.position_of(i);
      const unsigned key =
          row / kWarpSize < job.tiles ? describe_rows(job, row / kWarpSize, having) : 0;
      own[i * kThreads] = row < job.table.rows ? Item{key, row} : padding();
    }
    Item items[kMostItems];
#pragma unroll
    for (int i = 0; i < kMostItems; ++i)
      items[i] = i < sorting.items ? own[i * kThreads] : padding();
    __syncthreads();
    sort(sorting, items, [&](int at, Item item) { job.plan.order[first + at] = item.value; });
  }
  if (job.counts == nullptr) return;
  const int pairs = grid_scan(
      job.tiles * job.table.volume, job.block_sums, [&](int64_t i) { return job.counts[i]; },
      [&](int64_t i, int /*count*/, int before) { job.counts[i] = before; });
  if (thread_index() == grid_threads() - 1) job.plan.starts[job.table.volume] = pairs;
}

constexpr int kPairWarps = 4;

__global__ void __launch_bounds__(kPairWarps* kWarpSize)
    list_pairs(const __grid_constant__ Planning job) {
  __shared__ TableTile<kWarpSize> shared[kPairWarps];
  wait_for_prior_grid();
  const Table& table = job.table;
  const int own_tile = blockIdx.x * kPairWarps + warp_index();
  if (own_tile >= job.tiles) return;
  const int row = own_tile * kWarpSize + lane_index();
  const unsigned existing = ballot(row < table.rows);
  auto& tile = shared[warp_index()];
  for (int first = 0; first < table.volume; first += kWarpSize) {
    const int offset = first + lane_index();
    const int start = offset < table.volume ? job.counts[offset * job.tiles + own_tile] : 0;
    if (offset < table.volume && own_tile == 0) job.plan.starts[offset] = start;
    for (unsigned offsets = tile.load(table, row, first, existing); offsets != 0;) {
      const int k = pop_lane(offsets);
      const int source = tile.entries[k][lane_index()];
      const int position = shuffle(start, k) + rank_among(ballot(source >= 0));
      if (source >= 0) job.plan.pairs[position] = {row, source};
    }
  }
}

}  // namespace

void make_plan(const Cuda& cuda, const Table& table, const Plan<int>& plan, bool is_back) {
  radix_sort::Capacity capacity(cuda, sort_rows);
  if (table.volume > capacity.digit_bits) capacity.digit_bits = kDigitBits;
  const int part = ceil_div(table.rows, ceil_div(table.rows, capacity.keys()));
  const int bits =
      is_back ? bits_for(smaller(table.volume, kWarpSize)) : smaller(table.volume, kKeyBits);
  const radix_sort::Job sorting(cuda, capacity, part, bits, 1);
  Planning job{table, plan, is_back, ceil_div(table.rows, kWarpSize), nullptr, nullptr};
  if (plan.pairs != nullptr) {
    job.counts = cuda.scratch.take<int>(job.tiles * table.volume + sorting.grid.blocks);
    job.block_sums = job.counts + job.tiles * table.volume;
  }
  launch(cuda, sort_rows, sorting.grid, job, sorting);
  if (plan.pairs == nullptr) return;
  launch(cuda, list_pairs,
         Grid{ceil_div(job.tiles, kPairWarps), kPairWarps * kWarpSize}.dependent(), job);
}

}  // namespace pointops::sparse
