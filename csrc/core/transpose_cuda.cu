// A counting sort of the slots by row: count, scan, place. The atomic that counts a slot also gives
// its rank within the row, in whatever order the atomics land. A stable order takes a radix sort,
// and then a binary search for each row's start.

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "core/binary_search.h"
#include "core/cub.cuh"
#include "core/radix_sort.cuh"
#include "core/row_reader.cuh"
#include "core/transpose.h"
#include "core/warp.cuh"

namespace pointops {
namespace {

// Writes each slot's row and its rank in that row.
__global__ void count_slots(const IndexTable table, const RowReader reader, int* counts,
                            int* row_of_slot, int* ranks) {
  const int slot = thread_index() < table.slots() ? static_cast<int>(thread_index()) : -1;
  int found[1];
  reader.read({slot}, found);
  const int row = found[0];

  // Padding repeats an index, and atomics on one address queue up. So the last lane of each run of
  // equal rows counts for the whole run.
  const int lane = lane_index();
  const int next_row = __shfl_down_sync(kAllLanes, row, 1);
  const unsigned run_ends = ballot(lane == kWarpSize - 1 || row != next_row);
  const int first_lane = kWarpSize - __clz(run_ends & ((1U << lane) - 1));
  const int last_lane = lane + lowest_bit(run_ends >> lane);
  int first_rank = 0;
  if (lane == last_lane && row >= 0) first_rank = atomicAdd(counts + row, lane - first_lane + 1);
  const int rank = shuffle(first_rank, last_lane) + lane - first_lane;

  if (slot < 0) return;
  row_of_slot[slot] = row < 0 ? table.rows() : row;
  ranks[slot] = rank;
}

__global__ void place_slots(const IndexTable table, const int* offsets, const int* row_of_slot,
                            const int* ranks, int* sorted) {
  wait_for_prior_grid();
  if (thread_index() >= table.slots()) return;
  const int slot = static_cast<int>(thread_index());
  const int row = row_of_slot[slot];
  const int rank = ranks[slot];
  if (row < table.rows()) sorted[offsets[row] + rank] = slot;
}

__global__ void list_slots(const IndexTable table, const RowReader reader, int* row_of_slot,
                           int* slots) {
  if (thread_index() >= table.slots()) return;
  const int slot = static_cast<int>(thread_index());
  int row[1];
  reader.read({slot}, row);
  row_of_slot[slot] = row[0] < 0 ? table.rows() : row[0];
  slots[slot] = slot;
}

// A thread owns a row.
__global__ void find_offsets(const IndexTable table, const int* sorted_rows, int* offsets) {
  wait_for_prior_grid();
  const int64_t row = thread_index();
  if (row > table.rows()) return;
  offsets[row] = partition_point(0, table.slots(), [&](int i) { return sorted_rows[i] < row; });
}

__global__ void __launch_bounds__(radix_sort::kThreads)
    sort_slots(const radix_sort::Job job, const IndexTable table, const RowReader reader,
               int* row_of_slot, int* sorted_slots, int* sorted_rows) {
  using namespace radix_sort;
  int slots[kMostItems];
#pragma unroll
  for (int i = 0; i < kMostItems; ++i) {
    slots[i] = i < job.items && job.position_of(i) < table.slots() ? job.position_of(i) : -1;
  }
  int rows[kMostItems];
  reader.read(slots, rows);
  Item items[kMostItems];
#pragma unroll
  for (int i = 0; i < kMostItems; ++i) {
    const int row = rows[i] < 0 ? table.rows() : rows[i];
    items[i] = slots[i] < 0 ? padding() : Item{static_cast<unsigned>(row), slots[i]};
    if (slots[i] >= 0) row_of_slot[slots[i]] = row;
  }
  sort(job, items, [&](int position, Item item) {
    sorted_slots[position] = item.value;
    sorted_rows[position] = static_cast<int>(item.key);
  });
}

void sort_with_cub(const Cuda& cuda, const IndexTable& table, int* row_of_slot, int* sorted_slots,
                   int* sorted_rows) {
  int* slots = cuda.scratch.take<int>(table.slots());
  launch(cuda, list_slots, thread_per_item(table.slots()), table, RowReader(table), row_of_slot,
         slots);
  run_cub(cuda, [&](void* storage, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(
        storage, bytes, reinterpret_cast<const unsigned*>(row_of_slot),
        reinterpret_cast<unsigned*>(sorted_rows), slots, sorted_slots, table.slots(), 0,
        larger(1, bits_for(table.rows() + 1)), cuda.stream);
  });
}

}  // namespace

Transposed transpose(const Cuda& cuda, const IndexTable& table, bool is_stable) {
  const int slots = table.slots();
  const int bounds = table.rows() + 1;
  int* offsets = cuda.scratch.take<int>(bounds);
  int* row_of_slot = cuda.scratch.take<int>(slots);
  int* sorted = cuda.scratch.take<int>(slots);

  if (is_stable) {
    int* sorted_rows = cuda.scratch.take<int>(slots);
    if (const radix_sort::Capacity capacity(cuda, sort_slots); slots <= capacity.keys()) {
      const radix_sort::Job job(cuda, capacity, slots, bits_for(bounds), 2);
      launch(cuda, sort_slots, job.grid, job, table, RowReader(table), row_of_slot, sorted,
             sorted_rows);
    } else {
      sort_with_cub(cuda, table, row_of_slot, sorted, sorted_rows);
    }
    launch(cuda, find_offsets, thread_per_item(bounds).dependent(), table, sorted_rows, offsets);
    return {offsets, sorted, sorted_rows, row_of_slot};
  }

  int* ranks = cuda.scratch.take<int>(slots);
  check_cuda(cudaMemsetAsync(offsets, 0, bounds * sizeof(int), cuda.stream));
  launch(cuda, count_slots, thread_per_item(slots), table, RowReader(table), offsets, row_of_slot,
         ranks);
  run_cub(cuda, [&](void* storage, size_t& bytes) {
    return cub::DeviceScan::ExclusiveSum(storage, bytes, offsets, offsets, bounds, cuda.stream);
  });
  launch(cuda, place_slots, thread_per_item(slots).dependent(), table, offsets, row_of_slot, ranks,
         sorted);
  return {offsets, sorted, nullptr, row_of_slot};
}

}  // namespace pointops
