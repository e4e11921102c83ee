// Greedy NMS, a chunk of 1024 candidates at a time, by falling score.
//
// For each chunk, one launch compares its candidates with the boxes kept so far and with each
// other, and a second settles which of them stay. So memory is linear in the boxes, and once
// `max_keep` are kept, the remaining launches return at once. While the kept boxes are few, a
// candidate is compared with all of them, and after that only with those in nearby buckets.

#include "ops/boxes/buckets.cuh"
#include "ops/boxes/ranking.cuh"
#include "ops/boxes/tile.cuh"

namespace pointops::boxes {
namespace {

constexpr int kChunkWords = 32;
constexpr int kChunkSize = kChunkWords * kWarpSize;
constexpr int kMaxListed = 1 << 15;  // Kept boxes, beyond which the buckets take over.

template <typename T>
struct State {
  Nms<T> nms;
  int chunk_size;            // A multiple of 32.
  int kept_capacity;         // For each scene.
  Detection<T>* candidates;  // (scenes, count). One that a kept box suppresses gets index -1.
  Detection<T>* kept;        // (scenes, kept_capacity): the first of the kept boxes.
  Buckets<T> buckets;        // All the kept boxes, if they may outnumber kMaxListed.

  // (scenes, chunk_size / 32, chunk_size). Bit i of word w of a candidate says that candidate
  // 32 w + i of its chunk comes before it, and suppresses it if kept.
  unsigned* suppressors;

  __device__ unsigned& word_of(int64_t scene, int candidate, int word) const {
    return suppressors[(scene * (chunk_size / kWarpSize) + word) * chunk_size + candidate];
  }
};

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
// with one word of the chunk each, and the rest divide the kept boxes among them.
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

  // A group of kept boxes is 32 from the list, or a bucket.
  const Buckets<T>& buckets = state.buckets;
  const bool is_listed = kept_count <= kMaxListed;
  const int groups = is_listed ? ceil_div(kept_count, kTileRows) : buckets.count;
  unsigned found = 0;
  for (int group = blockIdx.y - words; group < groups; group += gridDim.y - words) {
    const Detection<T>* kept = state.kept + scene * state.kept_capacity + group * kTileRows;
    int group_size = min(kept_count - group * kTileRows, kTileRows);
    if (!is_listed) {
      const int64_t bucket = scene * buckets.count + group;
      const Bounds<T> bounds = buckets.bounds[bucket];
      if (!__syncthreads_or(bounds.touches(Bounds<T>::of(own)))) continue;
      kept = buckets.kept + bucket * kBucketSize;
      group_size = buckets.sizes[bucket];
    }
    for (int i = 0; i < group_size; i += kTileRows) {
      found |= find_suppressors(chunk + first, own, kept + i, group_size - i,
                                exists && found == 0 ? kAllLanes : 0, nms.threshold);
    }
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
      // A lane depends only on the lanes before it, so each pass settles at least one more.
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
  if (place < state.kept_capacity) state.kept[scene * state.kept_capacity + place] = *own;
  if (state.buckets.count > 0) state.buckets.insert(scene * nms.count + own->index, *own);
}

}  // namespace

template <typename T>
void suppress(const Cuda& cuda, const Nms<T>& nms) {
  const int64_t scenes = nms.scenes;
  const int chunk_size = threads_for(nms.count);
  const int most_kept = smaller(nms.max_keep, nms.count);
  const int kept_capacity = smaller(most_kept, kMaxListed);
  const State<T> state{nms,
                       chunk_size,
                       kept_capacity,
                       ranked_candidates(cuda, nms),
                       cuda.scratch.take<Detection<T>>(scenes * kept_capacity),
                       most_kept > kMaxListed ? make_buckets(cuda, nms) : Buckets<T>{},
                       cuda.scratch.take<unsigned>(scenes * chunk_size * chunk_size / kWarpSize)};

  constexpr int kMaxShares = 256;  // Blocks that divide the kept boxes. This many fill the GPU.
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
