// The tiles of product_sm90a.cu, and the producers that bring their operands to shared memory.
#pragma once

#include "ops/voxel/convolution/pipeline.cuh"
#include "ops/voxel/convolution/table_tile.cuh"
#include "ops/voxel/convolution/tiling.cuh"

namespace pointops::sparse {

constexpr int kSlabRows = 64;
constexpr int kOffsetsAtOnce = 27;  // 32 would cost the widest tiles a stage.

// What the producers tell the consumers about a step.
struct alignas(8) Step {
  int task;        // Its number, or -1 when there are no more.
  uint16_t slabs;  // Those that have the offset.
  uint16_t is_last;
};

template <typename MathType, int kTileChannels, int kSlabsEach>
struct SlabTile {
  using Math = MathType;
  using F = Stored<Math>;
  static constexpr int kChannels = kTileChannels;
  static constexpr int kOwnSlabs = kSlabsEach;  // Of a consumer.
  static constexpr int kSlabs = kConsumers * kOwnSlabs;
  static constexpr int kRows = kSlabs * kSlabRows;  // There is a producer thread for each.
  static constexpr int kProducerWarps = kRows / kWarpSize;
  static constexpr int kPieceChannels = kPanelChannels<F>;

  // A piece of the packed weights, as `add_product` wants it.
  using Weights = Panel<kChannels>[std::is_same_v<Math, float> ? 2 : 1];
  static constexpr int kPieceWeights = sizeof(Weights) / sizeof(uint4);

  // The outs are permuted within each 32, so that a lane's sums are eight consecutive channels.
  template <typename Weight>
  __device__ static float packed(int vector, int i, Weight weight) {
    const int row = vector / 8 % kChannels;
    const int out = row / 32 * 32 + row % 8 / 2 * 8 + row % 32 / 8 * 2 + row % 2;
    const int column = Panel<kChannels>::swizzle(row, vector % 8);
    if (sizeof(F) == 2) return weight(out, 8 * column + i);
    const uint32_t bits = __float_as_uint(weight(out, 8 * i + column));
    if (std::is_same_v<Math, Tf32>) return __uint_as_float(round_to_tf32(bits));
    return __uint_as_float(vector < 8 * kChannels ? bits : tf32_remainder(bits));
  }

  struct Stage {
    Panel<kSlabRows> sources[kSlabs];
    Weights weights;
  };

  using Table = TableTile<kWarpSize, kOffsetsAtOnce>;
  static constexpr int kStages =
      (kSharedBytes - kProducerWarps * sizeof(Table) - 2048) / sizeof(Stage);

  struct Shared {
    Pipeline<Stage, kStages> pipeline;
    Table tables[kProducerWarps];
    Step steps[kStages];
    unsigned offsets[kProducerWarps];
    int next_task;
  };
};

// A tile of tiling.cuh, and one of its splits.
struct Task {
  int split, channel_tile, group, first_row;

  __device__ Task(const Tiling& tiling, int number, int tile_rows)
      : split(number % tiling.splits),
        channel_tile(number / tiling.splits % tiling.channel_tiles),
        group(channel_tile / tiling.tiles_per_group),
        first_row(number / tiling.splits / tiling.channel_tiles * tile_rows) {}
};

template <typename F>
__device__ int row_at(const PaddedProduct<F>& job, int position) {
  return position < job.table.rows ? job.order[position] : -1;
}

template <typename T>
class Producer {
  using F = typename T::F;

 public:
  __device__ Producer(const PaddedProduct<F>& job, const Tiling& tiling, typename T::Shared& shared,
                      int warp)
      : job_(job),
        tiling_(tiling),
        shared_(shared),
        warp_(warp),
        has_duplicates_(job.has_duplicates()) {}

  // Tasks differ in length, and the longest come first. So the first two rounds are dealt forwards
  // and backwards, and later tasks go to whoever asks. No sum depends on who takes which. A block
  // knows its next task one ahead, so that the rows of its table are in the L2 cache in time.
  __device__ void run() {
    const int tasks = static_cast<int>(tiling_.tiles) * tiling_.splits;
    int next = 2 * gridDim.x - 1 - blockIdx.x;
    next_row_ = own_row(blockIdx.x);
    for (int number = blockIdx.x; number < tasks; number = next) {
      const Task task(tiling_, number, T::kRows);
      const int row = next_row_;
      const bool asks = step_ > 0 && warp_ == 0 && lane_index() == 0;
      if (asks) next = atomicAdd(tiling_.taken, 1);
      for (int first = 0; first < job_.table.volume; first += kOffsetsAtOnce) {
        const unsigned offsets = load_offsets(task, row, first);
        sync();
        if (lane_index() == 0) shared_.offsets[warp_] = offsets;
        if (first == 0 && asks) shared_.next_task = 2 * gridDim.x + next;
        sync();
        if (first == 0) {
          if (step_ > 0) next = shared_.next_task;
          next_row_ = own_row(next);
          wait_and_hold_next_grid();
        }
        fill_steps(task, number, first);
      }
    }
    const int stage = shared_.pipeline.wait_for_room(step_);
    if (is_leader()) {
      shared_.steps[stage] = {-1, 0, 0};
      shared_.pipeline.filled[stage].arrive();
    }
    shared_.pipeline.filled[stage].arrive();
  }

 private:
  __device__ static void sync() { asm volatile("bar.sync 1, %0;" ::"n"(T::kRows) : "memory"); }

  // The warps take turns to describe a step and to ask for its weights.
  __device__ bool is_leader() const {
    return step_ % T::kProducerWarps == warp_ && lane_index() == 0;
  }

  __device__ int own_row(int task) const {
    return row_at(job_, Task(tiling_, task, T::kRows).first_row + warp_ * kWarpSize + lane_index());
  }

  __device__ unsigned load_offsets(const Task& task, int row, int first) {
    const int offset = first + lane_index();
    const unsigned wanted = job_.rows_reading(offset, row, has_duplicates_);
    return shared_.tables[warp_].load(job_.table, row, first,
                                      offset % tiling_.splits == task.split ? wanted : 0);
  }

  __device__ void prefetch_next_table() const {
    if (next_row_ < 0) return;
    const int* entries = job_.table.entries + next_row_ * job_.table.volume;
    prefetch(entries);
    prefetch(entries + smaller(kOffsetsAtOnce, job_.table.volume) - 1);
  }

  __device__ void fill_steps(const Task& task, int number, int first) {
    const int slab = lane_index();
    const unsigned of_slab =
        slab < T::kSlabs ? shared_.offsets[2 * slab] | shared_.offsets[2 * slab + 1] : 0;
    unsigned offsets = __reduce_or_sync(~0U, of_slab);
    const bool ends_task = first + kOffsetsAtOnce >= job_.table.volume;
    // With no offsets left, an idle step tells the consumers to store.
    if (ends_task && offsets == 0) offsets = 1;
    const auto* weights = reinterpret_cast<const typename T::Weights*>(tiling_.weights) +
                          (int64_t{task.channel_tile} * job_.table.volume + first) * tiling_.pieces;
    while (offsets != 0) {
      const int k = pop_lane(offsets);
      const unsigned slabs = ballot(of_slab >> k & 1);
      const F* source = job_.source_at(first + k, has_duplicates_) + task.group * job_.ins;
      const auto rows = load_pack<8>(shared_.tables[warp_].entries[k] + lane_index() / 8 * 8);
      // By now the next task's rows are known, and there is still time.
      if (ends_task && __popc(offsets) == 3) prefetch_next_table();
      for (int piece = 0; piece < tiling_.pieces; ++piece, ++step_) {
        const int stage = shared_.pipeline.wait_for_room(step_);
        auto& operands = shared_.pipeline.stages[stage];
        Barrier& filled = shared_.pipeline.filled[stage];
        if (is_leader()) {
          shared_.steps[stage] = {number, uint16_t(slabs),
                                  ends_task && offsets == 0 && piece == tiling_.pieces - 1};
          filled.arrive_with_copy(operands.weights, weights[k * tiling_.pieces + piece]);
        }
        if (slabs >> warp_ / 2 & 1) {
          gather_rows<1>(&operands.sources[warp_ / 2], warp_ % 2 * kWarpSize,
                         source + piece * T::kPieceChannels, job_.source_row_bytes,
                         job_.ins - piece * T::kPieceChannels, rows);
        }
        filled.arrive_after_copies();
      }
    }
  }

  const PaddedProduct<F>& job_;
  const Tiling& tiling_;
  typename T::Shared& shared_;
  const unsigned warp_;
  const bool has_duplicates_;
  unsigned step_ = 0;
  int next_row_;
};

}  // namespace pointops::sparse
