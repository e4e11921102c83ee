// Membership words on the CPU.
#pragma once

#include <algorithm>
#include <vector>

#include "ops/roi/roi.h"

namespace pointops::roi {

// The points of a chunk, transposed, with NaN past the scene's end; and their bounds.
template <typename T>
struct Chunk {
  T at[3][kChunk];
  T low[3];
  T high[3];
};

template <typename T>
struct CpuBoxes {
  Layout layout;
  Region<T>* regions;
  Chunk<T>* chunks;  // (B, chunks)
};

template <typename T>
CpuBoxes<T> prepared(const Boxes<T>& boxes, Scratch& scratch) {
  const Layout& layout = boxes.layout;
  const int64_t count = int64_t{layout.scenes} * layout.chunks();
  const CpuBoxes<T> result{layout, scratch.take<Region<T>>(layout.regions),
                           scratch.take<Chunk<T>>(count)};
  for (int region = 0; region < layout.regions; ++region)
    result.regions[region] = boxes.region(region);
  parallel_for(count, sizeof(Chunk<T>), [&](int64_t number) {
    const auto scene = static_cast<int>(number / layout.chunks());
    const auto first = static_cast<int>(number % layout.chunks() * kChunk);
    Chunk<T>& chunk = result.chunks[number];
    for (int axis = 0; axis < 3; ++axis) {
      T low = kInfinity<T>;
      T high = -kInfinity<T>;
      for (int i = 0; i < kChunk; ++i) {
        const T value = first + i < layout.points ? boxes.point(scene, first + i)[axis] : kNaN<T>;
        chunk.at[axis][i] = value;
        low = std::min(low, value);
        high = std::max(high, value);
      }
      chunk.low[axis] = low;
      chunk.high[axis] = high;
    }
  });
  return result;
}

inline Mask prepared(const Mask& mask, Scratch& /*scratch*/) { return mask; }

// The regions of each scene, in order.
inline std::vector<std::vector<int>> regions_by_scene(const Layout& layout) {
  std::vector<std::vector<int>> lists(layout.scenes);
  for (int region = 0; region < layout.regions; ++region)
    lists[layout.scene_of(region)].push_back(region);
  return lists;
}

}  // namespace pointops::roi
