// How the kernels divide rows of features among threads.
//
// A thread owns one pack of a row: 16 bytes if the row divides into those, or else one channel.
// Neighbouring threads own neighbouring packs, across the ends of rows, so that accesses coalesce
// for any number of channels. Memory latency is the limit, so each kernel issues several loads
// before it uses the first.
#pragma once

#include "core/launch.cuh"
#include "core/pack.cuh"
#include "core/row_reader.cuh"
#include "core/warp.cuh"
#include "ops/grouping/grouping.h"

namespace pointops::grouping {

static_assert(kAlignment == kPackBytes);

// A thread's place in a grid that has a team of threads for each task, and one for each pack.
template <int kWidth>
struct Place {
  int team;
  Column<kWidth> column;

  __device__ explicit Place(int channels) {
    const int packs = channels / kWidth;
    team = static_cast<int>(static_cast<uint64_t>(thread_index()) / static_cast<unsigned>(packs));
    column = {static_cast<int>(thread_index() - int64_t{team} * packs), packs};
  }
};

// Teams differ in their work, and a block holds its registers until its last team ends.
constexpr int kThreads = 128;

// For `__launch_bounds__`. Without it the compiler saves registers by using each load before it
// issues the next.
constexpr int kBlocksPerMultiprocessor = 8;

inline Grid grid_of_teams(int64_t teams, int threads_per_team) {
  return {ceil_div(teams * threads_per_team, kThreads), kThreads};
}

// A team with several items takes them a warp's width apart. Each access of a warp then covers
// neighbouring items, even if a team is a single thread.
template <int kItems>
__device__ int item_of(int team, int i) {
  return (team / kWarpSize * kItems + i) * kWarpSize + team % kWarpSize;
}

template <int kItems>
int teams_for(int items) {
  return ceil_div(items, kItems * kWarpSize) * kWarpSize;
}

// The slots from `first` on, with -1 from `end` on.
template <int kCount>
__device__ void list_slots(int first, int end, int (&slots)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) slots[i] = first + i < end ? first + i : -1;
}

}  // namespace pointops::grouping
