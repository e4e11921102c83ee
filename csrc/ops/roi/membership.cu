// Membership as a result of its own: the whole mask, or each point's first box.

#include "ops/roi/words.cuh"

namespace pointops::roi {
namespace {

constexpr int kSpan = kChunk * kWarpSize;  // The points that one word in each lane covers.
constexpr int kBytesPerStore = sizeof(uint4);

__device__ uint4 bits_as_bytes(unsigned bits) {
  const auto four = [=](int first) { return (bits >> first & 15) * 0x00204081 & 0x01010101; };
  return {four(0), four(4), four(8), four(12)};
}

// A warp writes one span of one row, in aligned stores of 16 bytes wherever the row begins.
template <typename T>
__global__ void write_span(const __grid_constant__ BoxWords<T> words, int spans, bool* mask) {
  const Layout& layout = words.layout();
  const int64_t task = thread_index() / kWarpSize;
  if (task >= int64_t{layout.regions} * spans) return;
  const int region = task / spans;
  const int span = task - int64_t{region} * spans;
  const unsigned word =
      words.for_region(region, layout.scene_of(region), span * kWarpSize + lane_index());

  bool* out = mask + int64_t{region} * layout.points + span * kSpan;
  const int count = min(kSpan, layout.points - span * kSpan);
  const int head = min(count, static_cast<int>(-reinterpret_cast<uintptr_t>(out) % kBytesPerStore));
  const int tail = count - (count - head) % kBytesPerStore;
  const auto bits_from = [&](int point) {
    return __funnelshift_r(shuffle(word, point / kChunk), shuffle(word, point / kChunk + 1), point);
  };
#pragma unroll
  for (int step = 0; step < kSpan; step += kWarpSize * kBytesPerStore) {
    const int point = head + step + lane_index() * kBytesPerStore;
    const unsigned bits = bits_from(point);
    if (point < tail) *reinterpret_cast<uint4*>(out + point) = bits_as_bytes(bits);
  }
  if (head == 0 && tail == count) return;
  const int point = lane_index() < head ? lane_index() : tail + lane_index() - head;
  const unsigned bits = bits_from(point);
  if (point < count) out[point] = bits & 1;
}

// A warp owns a chunk. Its lanes sift 32 boxes at a time, then all test those that come near.
template <typename T>
__global__ void first_box_of_chunk(const __grid_constant__ BoxWords<T> words, int64_t* first) {
  const Layout& layout = words.layout();
  const int task = thread_index() / kWarpSize;
  if (task >= int64_t{layout.scenes} * layout.chunks()) return;
  const int scene = task / layout.chunks();
  const int chunk = task % layout.chunks();
  const int count = layout.regions / layout.scenes;
  const Region<T>* regions = words.regions + scene * count;
  const LanePoint point(words.boxes, scene, chunk);
  const Aabb<T, 3> bounds = point.bounds();

  int found = -1;
  for (int start = 0; start < count && ballot(found < 0) != 0; start += kWarpSize) {
    const int own = start + lane_index();
    const bool near = own < count && Region<T>(regions[own]).may_reach(bounds.low, bounds.high);
    for (unsigned lanes = ballot(near); lanes != 0;) {
      const int box = start + pop_lane(lanes);
      if (point.lies_in(regions[box]) && found < 0) found = box;
    }
  }
  const int index = chunk * kChunk + lane_index();
  if (index < layout.points) first[int64_t{scene} * layout.points + index] = found;
}

}  // namespace

template <typename T>
void write_mask(const Cuda& cuda, const Boxes<T>& boxes, bool* mask) {
  const int spans = ceil_div(boxes.layout.points, kSpan);
  launch(cuda, write_span<T>, thread_per_item(int64_t{boxes.layout.regions} * spans * kWarpSize),
         words_of(cuda, boxes, Asked::kForRegion), spans, mask);
}

template <typename T>
void find_first_box(const Cuda& cuda, const Boxes<T>& boxes, int64_t* first) {
  const int64_t chunks = int64_t{boxes.layout.scenes} * boxes.layout.chunks();
  launch(cuda, first_box_of_chunk<T>, thread_per_item(chunks * kWarpSize),
         words_of(cuda, boxes, Asked::kForChunk), first);
}

template void write_mask(const Cuda&, const Boxes<float>&, bool*);
template void write_mask(const Cuda&, const Boxes<double>&, bool*);
template void find_first_box(const Cuda&, const Boxes<float>&, int64_t*);
template void find_first_box(const Cuda&, const Boxes<double>&, int64_t*);

}  // namespace pointops::roi
