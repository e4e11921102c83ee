// The point-in-box ops: the whole (R, N) mask, each point's first box, and each box's points.

#include "ops/roi/bitmask.cuh"

namespace pointops::roi {
namespace {

constexpr int kBytesPerStore = sizeof(uint4);

// Expands the low 16 bits to 16 bytes of 0 or 1. The multiplication copies bit k of a nibble to bit
// 8k.
__device__ uint4 bits_to_bytes(unsigned bits) {
  const auto four = [=](int first) { return (bits >> first & 15) * 0x00204081 & 0x01010101; };
  return {four(0), four(4), four(8), four(12)};
}

// A warp writes one tile of one row of the mask. Each lane computes the bitmask of one chunk,
// and shuffles then hand each lane the bits of the bytes that it stores. Rows start at any address,
// so the aligned middle, [head, tail), gets 16-byte stores, and the at most 30 bytes around it get
// a lane each.
template <typename T>
__global__ void write_mask_tile(const __grid_constant__ BitmasksFromBoxes<T> bitmasks, int tiles,
                                bool* mask) {
  wait_for_prior_grid();
  const Layout& layout = bitmasks.layout();
  const int64_t task = thread_index() / kWarpSize;
  if (task >= int64_t{layout.regions} * tiles) return;
  const int region = task / tiles;
  const int tile = task - int64_t{region} * tiles;
  const unsigned bitmask =
      bitmasks.for_region(region, layout.scene_of(region), tile * kWarpSize + lane_index());

  bool* out = mask + int64_t{region} * layout.points + tile * kTileSize;
  const int count = min(kTileSize, layout.points - tile * kTileSize);
  const int head = min(count, static_cast<int>(-reinterpret_cast<uintptr_t>(out) % kBytesPerStore));
  const int tail = count - (count - head) % kBytesPerStore;
  const auto bits_from = [&](int point) {
    return __funnelshift_r(shuffle(bitmask, point / kChunkSize),
                           shuffle(bitmask, point / kChunkSize + 1), point);
  };
#pragma unroll
  for (int step = 0; step < kTileSize; step += kWarpSize * kBytesPerStore) {
    const int point = head + step + lane_index() * kBytesPerStore;
    const unsigned bits = bits_from(point);
    if (point < tail) *reinterpret_cast<uint4*>(out + point) = bits_to_bytes(bits);
  }
  if (head == 0 && tail == count) return;
  const int point = lane_index() < head ? lane_index() : tail + lane_index() - head;
  const unsigned bits = bits_from(point);
  if (point < count) out[point] = bits & 1;
}

// A warp owns a leaf, and a lane one point. The lanes cull 64 boxes at a time against the leaf's
// AABB, then test their points against the survivors in rising order, until every point has a box.
template <typename T>
__global__ void first_box_of_leaf(const __grid_constant__ BitmasksFromBoxes<T> bitmasks,
                                  int64_t* first) {
  wait_for_prior_grid();
  const Layout& layout = bitmasks.layout();
  const int task = thread_index() / kWarpSize;
  if (task >= int64_t{layout.scenes} * layout.chunks()) return;
  const int scene = task / layout.chunks();
  const int count = layout.regions / layout.scenes;
  const RotatedBox<T>* boxes = bitmasks.rotated_boxes + scene * count;
  const auto leaf = bitmasks.leaf(scene, task % layout.chunks());

  constexpr int kBoxesAtOnce = 2 * kWarpSize;
  int found = -1;
  for (int start = 0; start < count && ballot(found < 0) != 0; start += kBoxesAtOnce) {
    unsigned survivors[kBoxesAtOnce / kWarpSize];
#pragma unroll
    for (int i = 0; i < kBoxesAtOnce / kWarpSize; ++i) {
      const int box = start + i * kWarpSize + lane_index();
      const RotatedBox<T> own = boxes[min(box, count - 1)];
      survivors[i] = ballot(own.may_overlap(leaf.aabb.low, leaf.aabb.high) & (box < count));
    }
#pragma unroll
    for (int i = 0; i < kBoxesAtOnce / kWarpSize; ++i) {
      while (survivors[i] != 0) {
        const int box = start + i * kWarpSize + pop_lane(survivors[i]);
        if (bitmasks.is_inside(leaf.point, boxes[box]) && found < 0) found = box;
      }
    }
  }
  if (leaf.index() < layout.points) first[int64_t{scene} * layout.points + leaf.index()] = found;
}

// A block owns a region.
template <typename T>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize)
    list_region(const __grid_constant__ BitmasksFromBoxes<T> bitmasks, const PointLists lists) {
  __shared__ uint16_t indices[kMaxWarps * kTileSize];
  wait_for_prior_grid();
  const int region = blockIdx.x;
  const int scene = bitmasks.layout().scene_of(region);
  int64_t* row = lists.indices + int64_t{region} * lists.slots;
  int used = 0;
  for_each_point_list(bitmasks, region, scene, indices, [&](int count, int first_point) {
    const int first_row = scene * bitmasks.layout().points + first_point;
    count = min(count, lists.slots - used);
    for (int i = threadIdx.x; i < count; i += blockDim.x) row[used + i] = first_row + indices[i];
    used += count;
    return used < lists.slots;
  });
  for (int i = used + threadIdx.x; i < lists.slots; i += blockDim.x) row[i] = -1;
  if (threadIdx.x == 0) lists.counts[region] = used;
}

}  // namespace

template <typename T>
void write_mask(const Cuda& cuda, const Boxes<T>& boxes, bool* mask) {
  const int tiles = ceil_div(boxes.layout.points, kTileSize);
  launch(cuda, write_mask_tile<T>,
         thread_per_item(int64_t{boxes.layout.regions} * tiles * kWarpSize).dependent(),
         prepare_bitmasks(cuda, boxes), tiles, mask);
}

template <typename T>
void find_first_box(const Cuda& cuda, const Boxes<T>& boxes, int64_t* first) {
  const int64_t chunks = int64_t{boxes.layout.scenes} * boxes.layout.chunks();
  launch(cuda, first_box_of_leaf<T>, thread_per_item(chunks * kWarpSize).dependent(),
         prepare_bitmasks(cuda, boxes), first);
}

template <typename T>
void list_points(const Cuda& cuda, const Boxes<T>& boxes, const PointLists& lists) {
  const int warps = std::clamp(ceil_div(boxes.layout.points, kTileSize), 1, kMaxWarps);
  launch(cuda, list_region<T>, Grid{boxes.layout.regions, warps * kWarpSize}.dependent(),
         prepare_bitmasks(cuda, boxes), lists);
}

template void write_mask(const Cuda&, const Boxes<float>&, bool*);
template void write_mask(const Cuda&, const Boxes<double>&, bool*);
template void find_first_box(const Cuda&, const Boxes<float>&, int64_t*);
template void find_first_box(const Cuda&, const Boxes<double>&, int64_t*);
template void list_points(const Cuda&, const Boxes<float>&, const PointLists&);
template void list_points(const Cuda&, const Boxes<double>&, const PointLists&);

}  // namespace pointops::roi
