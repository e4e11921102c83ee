// The backward pass of pooling, as a gather: every gradient is written once, with no atomics.
//
// A block owns 128 channels of one chunk. Its warps first share out the regions and list those
// that hold any of the chunk's points. Then each warp sums the listed rows for eight of the points.

#include "ops/roi/words.cuh"

namespace pointops::roi {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kPointsPerWarp = kChunk / kWarps;
constexpr int kSteps = 8;  // How many regions a thread sifts for one list.

struct Listed {
  int region;
  unsigned word;
};

// Where a scene's regions lie in the list of all. Zeros stand for none.
struct Span {
  int from_end;  // The number of regions from its first one on.
  int end;
};

__global__ void find_spans(const __grid_constant__ Layout layout, Span* spans) {
  if (thread_index() >= layout.regions) return;
  const int region = thread_index();
  const int scene = layout.scene_of(region);
  const auto differs = [&](int other) {
    return other < 0 || other == layout.regions || layout.batch_indices[other] != scene;
  };
  if (differs(region - 1)) atomicMax(&spans[scene].from_end, layout.regions - region);
  if (differs(region + 1)) atomicMax(&spans[scene].end, region + 1);
}

// Null where sifting all regions is quicker than another launch.
const Span* spans_of(const Cuda& cuda, const Layout& layout) {
  if (layout.regions <= 2 * kSteps * kThreads) return nullptr;
  Span* spans = cuda.scratch.take<Span>(layout.scenes);
  check_cuda(cudaMemsetAsync(spans, 0, layout.scenes * sizeof(Span), cuda.stream));
  launch(cuda, find_spans, thread_per_item(layout.regions), layout, spans);
  return spans;
}

template <typename F, bool kMax>
class PointSums {
  using A = Accumulator<F>;

 public:
  __device__ PointSums(const Unpool<F>& unpool, int first_point, int first_channel)
      : unpool_(unpool), first_point_(first_point), channel_(first_channel + lane_index()) {}

  __device__ void add(const Listed* list, int count) {
    for (int first = 0; first < count; first += kWarpSize) {
      const Listed own = first + lane_index() < count ? list[first + lane_index()] : Listed{};
      const unsigned points = own.word >> first_point_ % kChunk & ((1 << kPointsPerWarp) - 1);
      const A weight = points != 0 ? unpool_.weight_of(own.region) : 0;
      for (unsigned lanes = ballot(points != 0); lanes != 0;) {
        const int lane = pop_lane(lanes);
        add_row(shuffle(own.region, lane), shuffle(points, lane), shuffle(weight, lane));
      }
    }
  }

  __device__ void store(int scene, int points) const {
    F* out = unpool_.feature_grads + (int64_t{scene} * points + first_point_) * unpool_.channels +
             channel_;
#pragma unroll
    for (int p = 0; p < kPointsPerWarp; ++p, out += unpool_.channels) {
#pragma unroll
      for (int c = 0; c < kChannelsPerLane; ++c) {
        if (first_point_ + p < points && exists(c)) out[c * kWarpSize] = sums_[p][c];
      }
    }
  }

 private:
  __device__ bool exists(int c) const { return channel_ + c * kWarpSize < unpool_.channels; }

  __device__ void add_row(int region, unsigned points, A weight) {
    const int64_t row = int64_t{region} * unpool_.channels + channel_;
    A grads[kChannelsPerLane];
    int winners[kChannelsPerLane];
#pragma unroll
    for (int c = 0; c < kChannelsPerLane; ++c) {
      grads[c] = exists(c) ? static_cast<A>(unpool_.grad[row + c * kWarpSize]) : 0;
      winners[c] = kMax && exists(c) ? unpool_.trace[row + c * kWarpSize] - first_point_ : -1;
    }
#pragma unroll
    for (int p = 0; p < kPointsPerWarp; ++p) {
#pragma unroll
      for (int c = 0; c < kChannelsPerLane; ++c) {
        if (kMax ? winners[c] == p : points >> p & 1) sums_[p][c] += grads[c] * weight;
      }
    }
  }

  const Unpool<F>& unpool_;
  const int first_point_;
  const int channel_;
  A sums_[kPointsPerWarp][kChannelsPerLane] = {};
};

template <typename Words, typename F, bool kMax>
__global__ void __launch_bounds__(kThreads)
    unpool_chunk(const __grid_constant__ Words words, const __grid_constant__ Unpool<F> unpool,
                 const Span* spans, int slices) {
  __shared__ Listed lists[kWarps][kSteps * kWarpSize];
  __shared__ int counts[kWarps];
  const Layout& layout = words.layout();
  const int scene = blockIdx.x / slices / layout.chunks();
  const int chunk = blockIdx.x / slices % layout.chunks();
  const auto word_of = words.for_chunk(scene, chunk);
  PointSums<F, kMax> sums(unpool, chunk * kChunk + warp_index() * kPointsPerWarp,
                          blockIdx.x % slices * kChannelsPerWarp);

  const Span span = spans == nullptr ? Span{layout.regions, layout.regions} : spans[scene];
  for (int first = layout.regions - span.from_end; first < span.end; first += kSteps * kThreads) {
    unsigned in_scene = 0;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const int region = first + step * kThreads + threadIdx.x;
      in_scene |= (region < layout.regions && layout.batch_indices[region] == scene) << step;
    }
    if (!__syncthreads_or(in_scene)) continue;

    int count = 0;
    for (int step = 0; step < kSteps; ++step) {
      const int region = first + step * kThreads + threadIdx.x;
      const unsigned word = word_of(region, in_scene >> step & 1);
      const unsigned lanes = ballot(word != 0);
      if (word != 0) lists[warp_index()][count + rank_among(lanes)] = {region, word};
      count += __popc(lanes);
    }
    if (lane_index() == 0) counts[warp_index()] = count;
    __syncthreads();
    for (int warp = 0; warp < kWarps; ++warp) sums.add(lists[warp], counts[warp]);
  }
  sums.store(scene, layout.points);
}

}  // namespace

template <typename Members, typename F>
void unpool(const Cuda& cuda, const Members& members, const Unpool<F>& unpool) {
  const auto words = words_of(cuda, members, Asked::kForChunk);
  using Words = std::decay_t<decltype(words)>;
  const int slices = ceil_div(unpool.channels, kChannelsPerWarp);
  const int64_t chunks = int64_t{members.layout.scenes} * members.layout.chunks();
  launch(
      cuda,
      unpool.reduce == Reduce::kMax ? unpool_chunk<Words, F, true> : unpool_chunk<Words, F, false>,
      {chunks * slices, kThreads}, words, unpool, spans_of(cuda, members.layout), slices);
}

#define INSTANTIATE(F) POINTOPS_INSTANTIATE_FOR_MEMBERS(unpool, const Cuda&, Unpool<F>)
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::roi
