// A stable radix sort of keys with values, for use within a cooperative kernel.
//
// Up to a million keys, CUB's sort is bound by the latency of its many launches and its three
// passes. Here all the keys fit in the registers of one block for each multiprocessor, and a
// digit has up to 10 bits, so two passes are usual. In a pass, least significant digit first, a
// block sorts its tile in shared memory and publishes its counts. After a grid barrier it sums all
// blocks' counts, which tells it where each of its runs of equal digits belongs.
#pragma once

#include "core/resident_grid.cuh"

namespace pointops::radix_sort {

constexpr int kThreads = kResidentThreads;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kMostItems = 8;  // For each thread.
constexpr int kMostDigitBits = 10;
constexpr int kMostDigits = 1 << kMostDigitBits;
static_assert(kMostDigits == kThreads, "a thread owns a digit");

struct alignas(8) Item {
  unsigned key;
  int value;  // Not negative.
};

// What fills the tiles after the last item.
__device__ inline Item padding() { return {~0U, -1}; }

struct Shared {
  int starts[kMostDigits];
  int in_earlier_tiles[kMostDigits];
  int in_all_tiles[kMostDigits];
  union {
    uint16_t counts[kWarps * kMostDigits];  // (warps, digits)
    Item sorted[kThreads * kMostItems];
  };
};

__device__ inline Shared& shared_memory() {
  extern __shared__ Shared memory[];
  return memory[0];
}

// What a device's shared memory has room for. With 64 KB, half of the union is left out.
struct Capacity {
  int items = kMostItems;
  int digit_bits = kMostDigitBits;
  size_t shared_bytes = sizeof(Shared);
  int tiles;

  template <typename Kernel>
  Capacity(const Cuda& cuda, Kernel kernel) : tiles(resident_grid(cuda, INT32_MAX).blocks) {
    if (max_dynamic_shared_bytes(kernel) >= int{sizeof(Shared)}) return;
    items /= 2;
    digit_bits -= 1;
    shared_bytes -= sizeof(Shared::sorted) / 2;
  }

  int keys() const { return tiles * kThreads * items; }
};

struct Job {
  int items;  // For each thread.
  int bits;   // Of a key.
  int digit_bits;
  Grid grid;
  uint16_t* counts;  // (tiles, digits)
  Item* between_passes;

  // For up to `capacity.keys()` keys. Every block reads every block's counts, so `fewest_items`
  // may keep the blocks few.
  Job(const Cuda& cuda, const Capacity& capacity, int keys, int key_bits, int fewest_items)
      : items(larger(fewest_items, ceil_div(keys, kThreads * capacity.tiles))),
        bits(larger(key_bits, 1)),
        digit_bits(capacity.digit_bits),
        grid(resident_grid(cuda, ceil_div(keys, items))),
        counts(cuda.scratch.take<uint16_t>(grid.blocks * kMostDigits)),
        between_passes(cuda.scratch.take<Item>(grid.blocks * kThreads * items)) {
    grid.shared_bytes = capacity.shared_bytes;
  }

  // Of this thread's item i. A warp owns consecutive items, a warp's width at a time.
  __device__ int position_of(int i) const {
    return ((blockIdx.x * kWarps + warp_index()) * items + i) * kWarpSize + lane_index();
  }
};

struct Digit {
  int shift;
  int bits;

  __device__ int values() const { return 1 << bits; }
  __device__ int of(Item item) const { return item.key >> shift & (values() - 1); }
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

// Calls `store(position, item)` for each item, with its position in the sorted order.
template <typename Store>
__device__ void sort(const Job& job, Item (&items)[kMostItems], Store store) {
  Shared& shared = shared_memory();
  for (int shift = 0;;) {
    // The bits that are left are shared evenly among the fewest passes.
    const int left = job.bits - shift;
    const Digit digit{shift, ceil_div(left, ceil_div(left, job.digit_bits))};
    shift += digit.bits;
    shared.in_earlier_tiles[threadIdx.x] = shared.in_all_tiles[threadIdx.x] = 0;
    sort_tile(job, digit, items, shared);
    sync_grid();
    find_shifts(job, digit, shared);

    const bool is_last = shift == job.bits;
#pragma unroll
    for (int i = 0; i < kMostItems; ++i) {
      if (i >= job.items) break;
      const Item item = shared.sorted[i * kThreads + threadIdx.x];
      const int position = i * kThreads + threadIdx.x + shared.starts[digit.of(item)];
      if (item.value < 0) continue;
      if (is_last) {
        store(position, item);
      } else {
        job.between_passes[position] = item;
      }
    }
    if (is_last) return;
    sync_grid();
#pragma unroll
    for (int i = 0; i < kMostItems; ++i) {
      if (items[i].value >= 0) items[i] = job.between_passes[job.position_of(i)];
    }
  }
}

}  // namespace pointops::radix_sort
