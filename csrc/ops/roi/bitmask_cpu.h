// What the CPU kernels precompute to find bitmasks (see roi.h) quickly.
#pragma once

#include <algorithm>
#include <vector>

#include "ops/roi/roi.h"

namespace pointops::roi {

// The points of a chunk as a structure of arrays, with NaN past the scene's end, and their AABB.
template <typename T>
struct Chunk {
  T xyz[3][kChunkSize];
  T low[3];
  T high[3];
};

template <typename T>
struct CpuBoxes {
  Layout layout;
  RotatedBox<T>* rotated_boxes;  // (R,)
  Chunk<T>* chunks;              // (B, chunks)
};

template <typename T>
CpuBoxes<T> prepare(const Boxes<T>& boxes, Scratch& scratch) {
  const Layout& layout = boxes.layout;
  const int64_t count = int64_t{layout.scenes} * layout.chunks();
  const CpuBoxes<T> result{layout, scratch.take<RotatedBox<T>>(layout.regions),
                           scratch.take<Chunk<T>>(count)};
  for (int region = 0; region < layout.regions; ++region)
    result.rotated_boxes[region] = boxes.rotated_box(region);
  parallel_for(count, sizeof(Chunk<T>), [&](int64_t index) {
    const auto scene = static_cast<int>(index / layout.chunks());
    const auto first = static_cast<int>(index % layout.chunks() * kChunkSize);
    Chunk<T>& chunk = result.chunks[index];
    for (int axis = 0; axis < 3; ++axis) {
      T low = kInfinity<T>;
      T high = -kInfinity<T>;
      for (int i = 0; i < kChunkSize; ++i) {
        const T value = first + i < layout.points ? boxes.point(scene, first + i)[axis] : kNaN<T>;
        chunk.xyz[axis][i] = value;
        low = std::min(low, value);
        high = std::max(high, value);
      }
      chunk.low[axis] = low;
      chunk.high[axis] = high;
    }
  });
  return result;
}

// A mask needs no preparation.
inline Mask prepare(const Mask& mask, Scratch& /*scratch*/) { return mask; }

// The regions of each scene, in order.
inline std::vector<std::vector<int>> regions_by_scene(const Layout& layout) {
  std::vector<std::vector<int>> lists(layout.scenes);
  for (int region = 0; region < layout.regions; ++region)
    lists[layout.scene_of(region)].push_back(region);
  return lists;
}

// Calls `body(scene, begin, end)` in parallel, for ranges of chunks that cover every scene.
template <typename Body>
void for_each_chunk_range(const Layout& layout, int channels, Body body) {
  constexpr int kChunksPerTask = 8;
  const int64_t tasks_per_scene = ceil_div(layout.chunks(), kChunksPerTask);
  if (layout.scenes * tasks_per_scene == 0) return;
  const int64_t cost = int64_t{kChunkSize} * (layout.regions / layout.scenes + channels);
  parallel_for(layout.scenes * tasks_per_scene, cost, [&](int64_t task) {
    const int begin = static_cast<int>(task % tasks_per_scene) * kChunksPerTask;
    body(static_cast<int>(task / tasks_per_scene), begin,
         std::min(begin + kChunksPerTask, layout.chunks()));
  });
}

}  // namespace pointops::roi
