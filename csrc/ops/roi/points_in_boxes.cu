// The point-in-box ops: the whole (R, N) mask, and each point's first box.

#include "ops/roi/bitmask.cuh"

namespace pointops::roi {
namespace {

constexpr int kSegmentSize = kChunkSize * kWarpSize;  // The points of 32 chunks.
constexpr int kBytesPerStore = sizeof(uint4);

// Expands the low 16 bits to 16 bytes of 0 or 1. The multiplication copies bit k of a nibble to bit
// 8k.
__device__ uint4 bits_to_bytes(unsigned bits) {
  const auto four = [=](int first) { return (bits >> first & 15) * 0x00204081 & 0x01010101; };
  return {four(0), four(4), four(8), four(12)};
}

// A warp writes one segment of one row of the mask. Each lane computes the bitmask of one chunk,
// and shuffles then hand each lane the bits of the bytes that it stores. Rows start at any address,
// so the aligned middle, [head, tail), gets 16-byte stores, and the at most 30 bytes around it get
// a lane each.
template <typename T>
__global__ void write_mask_segment(const __grid_constant__ BitmasksFromBoxes<T> bitmasks,
                                   int segments, bool* mask) {
  const Layout& layout = bitmasks.layout();
  const int64_t task = thread_index() / kWarpSize;
  if (task >= int64_t{layout.regions} * segments) return;
  const int region = task / segments;
  const int segment = task - int64_t{region} * segments;
  const unsigned bitmask =
      bitmasks.for_region(region, layout.scene_of(region), segment * kWarpSize + lane_index());

  bool* out = mask + int64_t{region} * layout.points + segment * kSegmentSize;
  const int count = min(kSegmentSize, layout.points - segment * kSegmentSize);
  const int head = min(count, static_cast<int>(-reinterpret_cast<uintptr_t>(out) % kBytesPerStore));
  const int tail = count - (count - head) % kBytesPerStore;
  const auto bits_from = [&](int point) {
    return __funnelshift_r(shuffle(bitmask, point / kChunkSize),
                           shuffle(bitmask, point / kChunkSize + 1), point);
  };
#pragma unroll
  for (int step = 0; step < kSegmentSize; step += kWarpSize * kBytesPerStore) {
    const int point = head + step + lane_index() * kBytesPerStore;
    const unsigned bits = bits_from(point);
    if (point < tail) *reinterpret_cast<uint4*>(out + point) = bits_to_bytes(bits);
  }
  if (head == 0 && tail == count) return;
  const int point = lane_index() < head ? lane_index() : tail + lane_index() - head;
  const unsigned bits = bits_from(point);
  if (point < count) out[point] = bits & 1;
}

// A warp owns a chunk, and a lane one point. The lanes cull 32 boxes at a time against the chunk's
// AABB, then test their points against the survivors in rising order, until every point has a box.
template <typename T>
__global__ void first_box_of_chunk(const __grid_constant__ BitmasksFromBoxes<T> bitmasks,
                                   int64_t* first) {
  const Layout& layout = bitmasks.layout();
  const int task = thread_index() / kWarpSize;
  if (task >= int64_t{layout.scenes} * layout.chunks()) return;
  const int scene = task / layout.chunks();
  const int chunk = task % layout.chunks();
  const int count = layout.regions / layout.scenes;
  const RotatedBox<T>* boxes = bitmasks.rotated_boxes + scene * count;
  const LanePoint point(bitmasks.boxes, scene, chunk);
  const Aabb<T, 3> aabb = point.aabb();

  int found = -1;
  for (int start = 0; start < count && ballot(found < 0) != 0; start += kWarpSize) {
    const int candidate = start + lane_index();
    const bool overlaps =
        candidate < count && RotatedBox<T>(boxes[candidate]).may_overlap(aabb.low, aabb.high);
    for (unsigned lanes = ballot(overlaps); lanes != 0;) {
      const int box = start + pop_lane(lanes);
      if (point.is_inside(boxes[box]) && found < 0) found = box;
    }
  }
  const int index = chunk * kChunkSize + lane_index();
  if (index < layout.points) first[int64_t{scene} * layout.points + index] = found;
}

}  // namespace

template <typename T>
void write_mask(const Cuda& cuda, const Boxes<T>& boxes, bool* mask) {
  const int segments = ceil_div(boxes.layout.points, kSegmentSize);
  launch(cuda, write_mask_segment<T>,
         thread_per_item(int64_t{boxes.layout.regions} * segments * kWarpSize),
         prepare_bitmasks(cuda, boxes, Access::kByRegion), segments, mask);
}

template <typename T>
void find_first_box(const Cuda& cuda, const Boxes<T>& boxes, int64_t* first) {
  const int64_t chunks = int64_t{boxes.layout.scenes} * boxes.layout.chunks();
  launch(cuda, first_box_of_chunk<T>, thread_per_item(chunks * kWarpSize),
         prepare_bitmasks(cuda, boxes, Access::kByChunk), first);
}

template void write_mask(const Cuda&, const Boxes<float>&, bool*);
template void write_mask(const Cuda&, const Boxes<double>&, bool*);
template void find_first_box(const Cuda&, const Boxes<float>&, int64_t*);
template void find_first_box(const Cuda&, const Boxes<double>&, int64_t*);

}  // namespace pointops::roi
