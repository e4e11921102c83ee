// Greedy NMS, a chunk of 1024 candidates at a time, by falling score.
//
// For each chunk, one launch compares its candidates with the boxes kept so far and with each
// other, and a second settles which of them stay. So memory is linear in the boxes, the work is
// candidates times kept boxes, and once `max_keep` are kept, the remaining launches return at once.

#include "ops/boxes/tile.cuh"

namespace pointops::boxes {
namespace {

constexpr int kChunkWords = 32;
constexpr int kChunkSize = kChunkWords * kWarpSize;

template <typename T>
struct State {
  Nms<T> nms;
  int chunk_size;            // A multiple of 32.
  int kept_capacity;         // For each scene.
  Detection<T>* candidates;  // (scenes, count). One that a kept box suppresses gets index -1.
  Detection<T>* kept;        // (scenes, kept_capacity)

  // (scenes, chunk_size / 32, chunk_size). Bit i of word w of a candidate says that candidate
  // 32 w + i of its chunk comes before it, and suppresses it if kept.
  unsigned* suppressors;

  __device__ unsigned& word_of(int64_t scene, int candidate, int word) const {
    return suppressors[(scene * (chunk_size / kWarpSize) + word) * chunk_size + candidate];
  }
};

template <typename T>
__global__ void prepare_candidates(const __grid_constant__ State<T> state) {
  wait_for_prior_grid();
  const int count = state.nms.count;
  if (thread_index() >= int64_t{state.nms.scenes} * count) return;
  const int slot = thread_index();
  state.candidates[slot] = state.nms.detection(slot / count, state.nms.order[slot]);
}

constexpr int kRankingWarps = 8;

// The same without an order, and it clears the results. A lane takes a box and counts those that
// come before it, and the block's warps share out the scores. NaN ranks as the lowest score.
template <typename T>
__global__ void __launch_bounds__(kRankingWarps* kWarpSize)
    rank_candidates(const __grid_constant__ State<T> state) {
  constexpr int kTile = kRankingWarps * kWarpSize * 4;
  __shared__ alignas(16) T tile[kTile];
  __shared__ int ranks[kWarpSize];
  wait_for_prior_grid();
  const Nms<T>& nms = state.nms;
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
  state.candidates[scene * nms.count + ranks[threadIdx.x]] =
      nms.detection(scene, first_own + threadIdx.x);
}

// Returns a bit for each of up to 32 `others` that suppresses this thread's candidate, among those
// set in `wanted`.
template <typename T>
__device__ unsigned find_suppressors(const Detection<T>* candidates, const Footprint<T>& own,
                                     const Detection<T>* others, int other_count, unsigned wanted,
                                     T threshold) {
  __shared__ PreparedBox<T> rows[kTileRows];
  __shared__ unsigned found[kTileColumns];
  if (threadIdx.x < kTileRows) rows[threadIdx.x] = others[min(lane_index(), other_count - 1)];
  found[threadIdx.x] = 0;
  __syncthreads();
  unsigned near_rows = 0;
#pragma unroll
  for (int row = 0; row < kTileRows; ++row) {
    near_rows |= unsigned(may_overlap(Footprint<T>(rows[row].footprint), own)) << row;
  }
  near_rows &= wanted & kAllLanes >> max(kTileRows - other_count, 0);
  if (!__syncthreads_or(near_rows != 0)) return 0;
  for_each_near_pair(near_rows, [&](int row, int column) {
    const Detection<T>& candidate = candidates[column];
    if (others[row].label == candidate.label && iou(rows[row].box, candidate.box) > threshold) {
      atomicOr(found + column, 1U << row);
    }
  });
  __syncthreads();
  return found[threadIdx.x];
}

// A block takes 128 candidates, one for each thread. The first values of blockIdx.y compare them
// with one word of the chunk each, and the others share out the kept boxes.
template <typename T>
__global__ void __launch_bounds__(kTileColumns)
    compare_chunk(const __grid_constant__ State<T> state, int chunk_start) {
  wait_for_prior_grid();
  const Nms<T>& nms = state.nms;
  const int size = min(nms.count - chunk_start, kChunkSize);
  const int tiles = ceil_div(size, kTileColumns);
  const int words = ceil_div(size, kWarpSize);
  const int64_t scene = blockIdx.x / tiles;
  const int first = blockIdx.x % tiles * kTileColumns;
  const int kept_count = nms.counts[scene];
  if (kept_count == nms.max_keep) return;

  Detection<T>* chunk = state.candidates + scene * nms.count + chunk_start;
  const int candidate = first + threadIdx.x;
  const bool exists = candidate < size;
  const Footprint<T> own = chunk[min(candidate, size - 1)].footprint;
  if (blockIdx.y < words) {
    const int first_other = blockIdx.y * kWarpSize;
    if (first_other >= first + kTileColumns) return;
    const int earlier = exists ? max(candidate - first_other, 0) : 0;
    const unsigned word =
        find_suppressors(chunk + first, own, chunk + first_other, size - first_other,
                         earlier >= kWarpSize ? kAllLanes : (1U << earlier) - 1, nms.threshold);
    if (exists) state.word_of(scene, candidate, blockIdx.y) = word;
    return;
  }
  const Detection<T>* kept = state.kept + scene * state.kept_capacity;
  unsigned found = 0;
  for (int i = (blockIdx.y - words) * kTileRows; i < kept_count;
       i += (gridDim.y - words) * kTileRows) {
    found |= find_suppressors(chunk + first, own, kept + i, kept_count - i,
                              exists && found == 0 ? kAllLanes : 0, nms.threshold);
  }
  if (found != 0) chunk[candidate].index = -1;
}

// A block takes a scene's chunk, and a thread one candidate. The warps decide in turn.
template <typename T>
__global__ void __launch_bounds__(kChunkSize)
    settle_chunk(const __grid_constant__ State<T> state, int chunk_start) {
  __shared__ unsigned kept_lanes[kChunkWords];
  wait_for_prior_grid();
  const Nms<T>& nms = state.nms;
  const int64_t scene = blockIdx.x;
  int kept_count = nms.counts[scene];
  if (kept_count == nms.max_keep) return;

  const bool exists = chunk_start + threadIdx.x < nms.count;
  const Detection<T>* own = state.candidates + scene * nms.count + chunk_start + threadIdx.x;
  const int warp = uniform_warp_index();
  bool stays = exists && own->index >= 0;
  unsigned suppressors[kChunkWords];
#pragma unroll
  for (int word = 0; word < kChunkWords; ++word) {
    suppressors[word] = exists && word <= warp ? state.word_of(scene, threadIdx.x, word) : 0;
  }

  int place = 0;
#pragma unroll
  for (int word = 0; word < kChunkWords; ++word) {
    if (word >= warp_count()) break;
    if (word == warp) {
      // After n passes, at least the first n lanes are right.
      unsigned lanes = ballot(stays);
      for (unsigned before = 0; lanes != before;) {
        before = lanes;
        lanes = ballot(stays && (suppressors[word] & before) == 0);
      }
      if (lane_index() == 0) kept_lanes[word] = lanes;
      place = kept_count + rank_among(lanes);
    }
    __syncthreads();
    stays &= (suppressors[word] & kept_lanes[word]) == 0;
    kept_count += __popc(kept_lanes[word]);
  }

  if (threadIdx.x == 0) nms.counts[scene] = min(kept_count, nms.max_keep);
  if (!stays || place >= nms.max_keep) return;
  nms.keep[scene * nms.max_keep + place] = own->index;
  state.kept[scene * state.kept_capacity + place] = *own;
}

}  // namespace

template <typename T>
void suppress(const Cuda& cuda, const Nms<T>& nms) {
  const int64_t scenes = nms.scenes;
  const int chunk_size = threads_for(nms.count);
  const int kept_capacity = smaller(nms.max_keep, nms.count);
  const State<T> state{nms,
                       chunk_size,
                       kept_capacity,
                       cuda.scratch.take<Detection<T>>(scenes * nms.count),
                       cuda.scratch.take<Detection<T>>(scenes * kept_capacity),
                       cuda.scratch.take<unsigned>(scenes * chunk_size * chunk_size / kWarpSize)};
  if (nms.order != nullptr) {
    launch(cuda, prepare_candidates<T>, thread_per_item(scenes * nms.count).dependent(), state);
  } else {
    const Grid grid{scenes * ceil_div(nms.count, kWarpSize), kRankingWarps * kWarpSize};
    launch(cuda, rank_candidates<T>, grid.dependent(), state);
  }

  constexpr int kMaxShares = 256;  // Of the kept boxes. This many fill the GPU for one scene.
  for (int start = 0; start < nms.count; start += kChunkSize) {
    const int size = smaller(nms.count - start, kChunkSize);
    const int shares = smaller(ceil_div(smaller(start, kept_capacity), kTileRows), kMaxShares);
    const Grid grid{scenes * ceil_div(size, kTileColumns), kTileColumns,
                    ceil_div(size, kWarpSize) + shares};
    launch(cuda, compare_chunk<T>, grid.dependent(), state, start);
    launch(cuda, settle_chunk<T>, Grid{scenes, threads_for(size)}.dependent(), state, start);
  }
}

template void suppress(const Cuda&, const Nms<float>&);
template void suppress(const Cuda&, const Nms<double>&);

}  // namespace pointops::boxes
