// The first step of NMS: preparing the boxes, in order of falling score.
#pragma once

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/boxes/boxes.h"

namespace pointops::boxes {

// For boxes that are already sorted. A thread owns a box.
template <typename T>
__global__ void prepare_candidates(const __grid_constant__ Nms<T> nms, Detection<T>* candidates) {
  wait_for_prior_grid();
  const int count = nms.count;
  if (thread_index() >= int64_t{nms.scenes} * count) return;
  const int slot = thread_index();
  candidates[slot] = nms.detection(slot / count, nms.order[slot]);
}

constexpr int kRankingWarps = 8;

// For boxes that come without an order. A lane owns a box and counts the boxes that come before it,
// and the block's warps divide the scores among them. NaN ranks as the lowest score. The kernel
// also clears `keep` and `counts`, which saves two launches.
template <typename T>
__global__ void __launch_bounds__(kRankingWarps* kWarpSize)
    rank_candidates(const __grid_constant__ Nms<T> nms, Detection<T>* candidates) {
  constexpr int kTile = kRankingWarps * kWarpSize * 4;
  __shared__ alignas(16) T tile[kTile];
  __shared__ int ranks[kWarpSize];
  wait_for_prior_grid();
  const int blocks = ceil_div(nms.count, kWarpSize);  // For each scene.
  const int64_t scene = blockIdx.x / blocks;
  const int first_own = blockIdx.x % blocks * kWarpSize;
  for (int64_t i = first_own * kRankingWarps + threadIdx.x; i < nms.max_keep;
       i += blocks * blockDim.x) {
    nms.keep[scene * nms.max_keep + i] = -1;
  }
  if (first_own == 0 && threadIdx.x == 0) nms.counts[scene] = 0;
  if (threadIdx.x < kWarpSize) ranks[threadIdx.x] = 0;

  const auto score_of = [&](int index) {
    return index < nms.count ? max(nms.scores[scene * nms.count + index], -kInfinity<T>) : kNaN<T>;
  };
  const T own = score_of(first_own + lane_index());
  int rank = 0;
  for (int first = 0; first < nms.count; first += kTile) {
    __syncthreads();
    for (int i = threadIdx.x; i < kTile; i += blockDim.x) tile[i] = score_of(first + i);
    __syncthreads();
    for (int run = uniform_warp_index() * kWarpSize; run < kTile; run += blockDim.x) {
      const auto count = [&](auto comes_before) {
#pragma unroll
        for (int i = 0; i < kWarpSize; ++i) rank += comes_before(tile[run + i], i);
      };
      // Ties go by index.
      if (first + run < first_own) {
        count([&](T score, int /*i*/) { return score >= own; });
      } else if (first + run > first_own) {
        count([&](T score, int /*i*/) { return score > own; });
      } else {
        count([&](T score, int i) { return i < lane_index() ? score >= own : score > own; });
      }
    }
  }
  atomicAdd(ranks + lane_index(), rank);
  __syncthreads();
  if (threadIdx.x >= min(nms.count - first_own, kWarpSize)) return;
  candidates[scene * nms.count + ranks[threadIdx.x]] =
      nms.detection(scene, first_own + threadIdx.x);
}

// Returns (scenes, count).
template <typename T>
Detection<T>* ranked_candidates(const Cuda& cuda, const Nms<T>& nms) {
  const int64_t scenes = nms.scenes;
  auto* candidates = cuda.scratch.take<Detection<T>>(scenes * nms.count);
  if (nms.order != nullptr) {
    const Grid grid = thread_per_item(scenes * nms.count);
    launch(cuda, prepare_candidates<T>, grid.dependent(), nms, candidates);
  } else {
    const Grid grid{scenes * ceil_div(nms.count, kWarpSize), kRankingWarps * kWarpSize};
    launch(cuda, rank_candidates<T>, grid.dependent(), nms, candidates);
  }
  return candidates;
}

}  // namespace pointops::boxes
