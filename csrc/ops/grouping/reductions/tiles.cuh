// A segmented reduction whose work does not depend on the sizes of the groups, after the COO
// matrix-vector product of Bell and Garland (2009).
//
// A block owns a tile of positions and some columns. Each of its teams, with a thread for each
// pack, walks an equal share of the tile and finishes the groups that lie inside that share. A
// segmented scan joins the groups that cross teams. The tile's first and last groups may go on in
// other tiles, so they become carries, which the same kernel then reduces, until one tile is left.
// There are no atomics, and the tiling follows from the sizes and the GPU, so results repeat.
//
// A Reducer has a `State` for one channel, `identity()`, `combine(earlier, later)` and
// `finish(column, group, states)`. A Source has `kAtOnce`, the number of terms that a thread keeps
// in flight; `load(column, slot, group)`; and `state(loaded, channel, slot)`.
#pragma once

#include "ops/grouping/reductions/reduce.h"
#include "ops/grouping/reductions/tiling.h"
#include "ops/grouping/rows.cuh"

namespace pointops::grouping {

// Two for each tile, or null on the last level. They are the next level's Source.
template <typename State>
struct Carries {
  int* groups;
  State* states;  // (2 * tiles, channels)

  static constexpr int kAtOnce = 4;
  __device__ Pack<State, 1> load(Column<1> column, int slot, int /*group*/) const {
    return column.load(states, slot);
  }
  __device__ State state(const Pack<State, 1>& loaded, int /*channel*/, int /*slot*/) const {
    return loaded.values[0];
  }
};

template <int kWidth, typename Reducer>
__device__ Pack<typename Reducer::State, kWidth> identities() {
  Pack<typename Reducer::State, kWidth> states;
#pragma unroll
  for (auto& state : states.values) state = Reducer::identity();
  return states;
}

template <typename Reducer, typename State, int kWidth>
__device__ void prepend(const Pack<State, kWidth>& earlier, Pack<State, kWidth>& later) {
#pragma unroll
  for (int c = 0; c < kWidth; ++c) {
    later.values[c] = Reducer::combine(earlier.values[c], later.values[c]);
  }
}

// No tile meets an empty group, so blocks of their own write those.
template <int kWidth, typename Reducer>
__device__ void clear_empty_groups(const Tiling& tiling, const Groups& groups,
                                   const Reducer& reducer, int block) {
  const int first = block * tiling.groups_to_clear;
  const int count = smaller(tiling.groups_to_clear, groups.count - first);
  const int* offsets = groups.offsets + first;
  bool has_empty = false;
  for (int i = threadIdx.x; i < count; i += kTileThreads) has_empty |= offsets[i] == offsets[i + 1];
  if (!__syncthreads_or(has_empty)) return;
  POINTOPS_NO_UNROLL
  for (int item = threadIdx.x; item < count * tiling.packs; item += kTileThreads) {
    const int i = item / tiling.packs;
    if (offsets[i] != offsets[i + 1]) continue;
    reducer.finish(Column<kWidth>{item % tiling.packs, tiling.packs}, first + i,
                   identities<kWidth, Reducer>());
  }
}

// The most blocks on a multiprocessor that leave a thread the registers for its loads and states.
template <int kWidth, typename State>
constexpr int kResidentBlocks = kWidth == 8 ? 2 : 4 - (sizeof(State) > 8);

template <int kWidth, typename Source, typename Reducer>
__global__ void __launch_bounds__(kTileThreads, kResidentBlocks<kWidth, typename Reducer::State>)
    reduce_tiles(const Tiling tiling, const Groups groups, const Source source,
                 const Reducer reducer, const Carries<typename Reducer::State> carries) {
  using States = Pack<typename Reducer::State, kWidth>;
  __shared__ alignas(16) int group_at[kLargestTile];
  __shared__ alignas(16) int slot_at[kLargestTile];
  __shared__ States tails[kTileThreads];
  wait_for_prior_grid();
  const int tile = blockIdx.x / tiling.column_tiles;
  if (tile >= tiling.tiles) {
    return clear_empty_groups<kWidth>(tiling, groups, reducer,
                                      blockIdx.x - tiling.tiles * tiling.column_tiles);
  }

  const int size = tiling.teams * tiling.share;
#pragma unroll 4
  for (int i = threadIdx.x; i < size; i += kTileThreads) {
    const int position = tile * size + i;
    const int clamped = smaller(position, groups.positions - 1);
    const int group = groups.group_at[clamped];
    const int slot = groups.slots == nullptr ? position : groups.slots[clamped];
    const bool exists = position == clamped && is_below(group, groups.count);
    group_at[i] = exists ? group : -1;
    slot_at[i] = exists && is_below(slot, groups.positions) ? slot : -1;
  }
  __syncthreads();

  // The head is the share's first group, and the tail its last. A single group is only a tail.
  const int team = threadIdx.x / tiling.columns;
  const int first_pack = blockIdx.x % tiling.column_tiles * tiling.columns;
  const Column<kWidth> column{first_pack + int(threadIdx.x % tiling.columns), tiling.packs};
  const bool is_active = team < tiling.teams && column.pack < column.packs;
  const int begin = is_active ? team * tiling.share : 0;
  const int end = is_active ? begin + tiling.share : 0;
  const int head_group = is_active ? group_at[begin] : -1;
  int group = head_group;
  States head = identities<kWidth, Reducer>();
  States tail = head;
  POINTOPS_NO_UNROLL
  for (int first = begin; first < end; first += Source::kAtOnce) {
    __builtin_assume(first % Source::kAtOnce == 0);
    decltype(source.load(column, 0, 0)) loaded[Source::kAtOnce];
#pragma unroll
    for (int i = 0; i < Source::kAtOnce; ++i) {
      loaded[i] = source.load(column, slot_at[first + i], group_at[first + i]);
    }
#pragma unroll
    for (int i = 0; i < Source::kAtOnce; ++i) {
      if (const int next = group_at[first + i]; next != group) {
        if (group == head_group) {
          head = tail;
        } else if (group >= 0) {
          reducer.finish(column, group, tail);
        }
        group = next;
        tail = identities<kWidth, Reducer>();
      }
      const int slot = slot_at[first + i];
      if (slot < 0) continue;
#pragma unroll
      for (int c = 0; c < kWidth; ++c) {
        tail.values[c] = Reducer::combine(tail.values[c], source.state(loaded[i], c, slot));
      }
    }
  }

  // After the scan, a tail holds its group from the start of the tile on.
  const auto goes_back = [&](int of_group, int teams) {
    return of_group >= 0 && team >= teams &&
           group_at[begin - 1 - (teams - 1) * tiling.share] == of_group;
  };
  tails[threadIdx.x] = tail;
  POINTOPS_NO_UNROLL
  for (int step = 1; __syncthreads_or(goes_back(group, step)); step *= 2) {
    if (goes_back(group, step)) prepend<Reducer>(tails[threadIdx.x - step * tiling.columns], tail);
    __syncthreads();
    tails[threadIdx.x] = tail;
  }
  if (!is_active) return;

  const bool has_carries = carries.groups != nullptr;
  const int first_group = group_at[0];
  const int last_group = group_at[size - 1];
  const auto emit = [&](int of_group, const States& states) {
    if (of_group < 0) return;
    if (has_carries && (of_group == first_group || of_group == last_group)) {
      return column.store(carries.states, 2 * tile + (of_group != first_group), states);
    }
    reducer.finish(column, of_group, states);
  };
  if (head_group != group) {
    if (goes_back(head_group, 1)) prepend<Reducer>(tails[threadIdx.x - tiling.columns], head);
    emit(head_group, head);
  }
  if (end == size || group_at[end] != group) emit(group, tail);
  if (!has_carries || team > 0) return;
  if (first_group == last_group) {
    column.store(carries.states, 2 * tile + 1, identities<kWidth, Reducer>());
  }
  if (column.pack == 0) {
    carries.groups[2 * tile] = first_group;
    carries.groups[2 * tile + 1] = last_group;
  }
}

template <int kWidth, typename Source, typename Reducer>
void reduce_level(const Cuda& cuda, const Groups& groups, int channels, const Source& source,
                  const Reducer& reducer, TileLimits limits) {
  using State = typename Reducer::State;
  const Tiling tiling(groups.positions, channels / kWidth, limits);
  const int count = 2 * tiling.tiles;
  Carries<State> carries{};
  if (tiling.tiles > 1) {
    carries = {cuda.scratch.take<int>(count), cuda.scratch.take<State>(int64_t{count} * channels)};
  }
  const int clearing = groups.offsets ? ceil_div(groups.count, tiling.groups_to_clear) : 0;
  const Grid grid{int64_t{tiling.tiles} * tiling.column_tiles + clearing, kTileThreads};
  launch(cuda, reduce_tiles<kWidth, Source, Reducer>, grid.dependent(), tiling, groups, source,
         reducer, carries);
  if (tiling.tiles == 1) return;
  // Carries are few, so what counts is to have few levels: narrow blocks with the longest tiles.
  reduce_level<1>(cuda, {groups.count, count, nullptr, nullptr, carries.groups}, channels, carries,
                  reducer, {2, kLargestTile, carries.kAtOnce, 1});
}

// Without `groups.offsets`, empty groups are not written.
template <int kWidth, typename Source, typename Reducer>
void reduce_in_tiles(const Cuda& cuda, const Groups& groups, int channels, const Source& source,
                     const Reducer& reducer) {
  // Rows narrower than a cache sector are stored faster by teams whose groups lie close together.
  const int share = channels < 8 ? kShortestShare : kLargestTile;
  const int wave = kResidentBlocks<kWidth, typename Reducer::State> * multiprocessor_count(cuda);
  reduce_level<kWidth>(cuda, groups, channels, source, reducer,
                       {kWarpSize, share, Source::kAtOnce, wave});
}

}  // namespace pointops::grouping
