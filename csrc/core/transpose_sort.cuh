// A stable radix sort of an index table's slots by row, in one cooperative launch.
//
// Up to a million slots, CUB's sort is bound by the latency of its many launches and its three
// passes. Here the whole table fits in the registers of one block for each multiprocessor, and a
// digit has up to 10 bits, so two passes are usual. In a pass, least significant digit first, a
// block sorts its tile in shared memory and publishes its counts. After a grid barrier it sums all
// blocks' counts, which tells it where each of its runs of equal digits belongs.
#pragma once

#include <cooperative_groups.h>

#include "core/launch.cuh"
#include "core/row_reader.cuh"
#include "core/warp.cuh"

namespace pointops::slot_sort {

constexpr int kThreads = 1024;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kMostItems = 8;  // For each thread.
constexpr int kMostDigitBits = 10;
constexpr int kMostDigits = 1 << kMostDigitBits;
static_assert(kMostDigits == kThreads, "a thread owns a digit");

struct alignas(8) Item {
  unsigned row;
  int slot;
};

struct Shared {
  union {
    uint16_t counts[kWarps * kMostDigits];  // (warps, digits)
    Item sorted[kThreads * kMostItems];
  };
  int starts[kMostDigits];
  int in_earlier_tiles[kMostDigits];
  int in_all_tiles[kMostDigits];
};

struct Job {
  IndexTable table;
  int items;         // For each thread.
  int bits;          // Of a row.
  uint16_t* counts;  // (tiles, digits)
  Item* between_passes;
  int* row_of_slot;
  int* sorted_slots;
  int* sorted_rows;
};

struct Digit {
  int shift;
  int bits;

  __device__ int values() const { return 1 << bits; }
  __device__ int of(Item item) const { return item.row >> shift & (values() - 1); }
};

// The lanes whose value equals this one's. Ballots beat the match instruction on varied values.
__device__ inline unsigned peers_of(int value, int bits) {
  unsigned peers = kAllLanes;
#pragma unroll
  for (int bit = 0; bit < kMostDigitBits; ++bit) {
    if (bit >= bits) break;
    const bool is_set = value >> bit & 1;
    const unsigned lanes = ballot(is_set);
    peers &= is_set ? lanes : ~lanes;
  }
  return peers;
}

// Leaves the tile in `shared.sorted`, and the start of each digit's run in `shared.starts`.
__device__ inline void sort_tile(const Job& job, Digit digit, const Item (&items)[kMostItems],
                                 Shared& shared) {
  uint16_t* of_warp = shared.counts + warp_index() * digit.values();
  for (int i = lane_index(); i < digit.values() / 2; i += kWarpSize) {
    reinterpret_cast<unsigned*>(of_warp)[i] = 0;
  }
  int ranks[kMostItems];
#pragma unroll
  for (int i = 0; i < kMostItems; ++i) {
    if (i >= job.items) break;
    const int value = digit.of(items[i]);
    const unsigned peers = peers_of(value, digit.bits);
    __syncwarp();
    ranks[i] = of_warp[value] + rank_among(peers);
    __syncwarp();
    if (peers >> lane_index() == 1) of_warp[value] = ranks[i] + 1;
  }
  __syncthreads();

  int count = 0;
  if (threadIdx.x < digit.values()) {
#pragma unroll
    for (int first = 0; first < kWarps; first += 8) {
      uint16_t* column = shared.counts + first * digit.values() + threadIdx.x;
      int counts[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) counts[i] = column[i * digit.values()];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        column[i * digit.values()] = count;
        count += counts[i];
      }
    }
    job.counts[blockIdx.x * digit.values() + threadIdx.x] = count;
  }
  shared.starts[threadIdx.x] = block_exclusive_scan(count).before;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kMostItems; ++i) {
    if (i < job.items) ranks[i] += shared.starts[digit.of(items[i])] + of_warp[digit.of(items[i])];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kMostItems; ++i) {
    if (i < job.items) shared.sorted[ranks[i]] = items[i];
  }
}

// Turns `shared.starts` into how far each digit's run moves, from the tile to the whole array.
__device__ inline void find_shifts(const Job& job, Digit digit, Shared& shared) {
  constexpr int kAtOnce = 16;
  const int pairs = digit.values() / 2;  // A load takes the counts of two digits.
  const int pair = threadIdx.x & (pairs - 1);
  const int step = kThreads / pairs;
  int earlier[2] = {};
  int all[2] = {};
  for (int first = threadIdx.x / pairs; first < gridDim.x; first += kAtOnce * step) {
    unsigned counts[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int tile = first + i * step;
      counts[i] =
          tile < gridDim.x ? reinterpret_cast<unsigned*>(job.counts)[tile * pairs + pair] : 0;
    }
#pragma unroll
    for (int i = 0; i < 2 * kAtOnce; ++i) {
      const int count = counts[i / 2] >> i % 2 * 16 & 0xffff;
      all[i % 2] += count;
      if (first + i / 2 * step < blockIdx.x) earlier[i % 2] += count;
    }
  }
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (all[i] == 0) continue;
    atomicAdd(shared.in_earlier_tiles + 2 * pair + i, earlier[i]);
    atomicAdd(shared.in_all_tiles + 2 * pair + i, all[i]);
  }
  __syncthreads();
  const int start = block_exclusive_scan(shared.in_all_tiles[threadIdx.x]).before;
  shared.starts[threadIdx.x] =
      start + shared.in_earlier_tiles[threadIdx.x] - shared.starts[threadIdx.x];
  __syncthreads();
}

// A warp owns consecutive items, a warp's width at a time.
static __global__ void __launch_bounds__(kThreads) sort(const Job job, const RowReader reader) {
  extern __shared__ Shared memory[];
  Shared& shared = memory[0];
  const int total = job.table.slots();
  const int first = (blockIdx.x * kWarps + warp_index()) * job.items * kWarpSize + lane_index();
  constexpr Item kPadding{~0U, -1};  // It stays at the end of the last tile.

  int positions[kMostItems];
#pragma unroll
  for (int i = 0; i < kMostItems; ++i) {
    positions[i] = i < job.items && first + i * kWarpSize < total ? first + i * kWarpSize : -1;
  }
  int rows[kMostItems];
  reader.read(positions, rows);
  Item items[kMostItems];
#pragma unroll
  for (int i = 0; i < kMostItems; ++i) {
    const int row = rows[i] < 0 ? job.table.rows() : rows[i];
    items[i] = positions[i] < 0 ? kPadding : Item{static_cast<unsigned>(row), positions[i]};
    if (positions[i] >= 0) job.row_of_slot[positions[i]] = row;
  }

  for (int shift = 0;;) {
    // The bits that are left are shared evenly among the fewest passes.
    const int left = job.bits - shift;
    const Digit digit{shift, ceil_div(left, ceil_div(left, kMostDigitBits))};
    shift += digit.bits;
    shared.in_earlier_tiles[threadIdx.x] = shared.in_all_tiles[threadIdx.x] = 0;
    sort_tile(job, digit, items, shared);
    cooperative_groups::this_grid().sync();
    find_shifts(job, digit, shared);

    const bool is_last = shift == job.bits;
#pragma unroll
    for (int i = 0; i < kMostItems; ++i) {
      if (i >= job.items) break;
      const Item item = shared.sorted[i * kThreads + threadIdx.x];
      const int position = i * kThreads + threadIdx.x + shared.starts[digit.of(item)];
      if (item.slot < 0) continue;
      if (is_last) {
        job.sorted_slots[position] = item.slot;
        job.sorted_rows[position] = static_cast<int>(item.row);
      } else {
        job.between_passes[position] = item;
      }
    }
    if (is_last) return;
    cooperative_groups::this_grid().sync();
#pragma unroll
    for (int i = 0; i < kMostItems; ++i) {
      if (items[i].slot >= 0) items[i] = job.between_passes[first + i * kWarpSize];
    }
  }
}

// Returns false, having done nothing, if the table is too large for this device.
inline bool run(const Cuda& cuda, const IndexTable& table, int* row_of_slot, int* sorted_slots,
                int* sorted_rows) {
  // Every block reads every block's counts, so small tables take few blocks.
  constexpr int kFewestItems = 2;
  const int items =
      larger(kFewestItems, ceil_div(table.slots(), kThreads * multiprocessor_count(cuda)));
  if (items > kMostItems || max_dynamic_shared_bytes(sort) < int{sizeof(Shared)}) return false;
  const int tiles = ceil_div(table.slots(), kThreads * items);
  const int bits = larger(1, bits_for(table.rows() + 1));
  const Job job{table,
                items,
                bits,
                cuda.scratch.take<uint16_t>(tiles * kMostDigits),
                cuda.scratch.take<Item>(table.slots()),
                row_of_slot,
                sorted_slots,
                sorted_rows};
  Grid grid{tiles, kThreads, 1, sizeof(Shared)};
  grid.is_cooperative = true;
  launch(cuda, sort, grid, job, RowReader(table));
  return true;
}

}  // namespace pointops::slot_sort
