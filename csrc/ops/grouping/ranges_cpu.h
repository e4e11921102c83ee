// How the CPU's threads share rows, slots or queries.
#pragma once

#include <algorithm>

#include "core/backend.h"
#include "core/portable.h"

namespace pointops::grouping {

// Calls `body(cloud, begin, end)` for ranges of each cloud's items, counted over the whole batch.
template <typename Body>
void for_each_range(int clouds, int items_per_cloud, int64_t cost_per_item, Body body) {
  constexpr int64_t kCostPerRange = 1 << 14;
  const int size =
      static_cast<int>(std::clamp<int64_t>(kCostPerRange / cost_per_item, 1, items_per_cloud));
  const int64_t ranges = ceil_div(items_per_cloud, size);
  parallel_for(clouds * ranges, size * cost_per_item, [&](int64_t task) {
    const int cloud = static_cast<int>(task / ranges);
    const int begin = cloud * items_per_cloud + static_cast<int>(task % ranges) * size;
    body(cloud, begin, std::min(begin + size, (cloud + 1) * items_per_cloud));
  });
}

}  // namespace pointops::grouping
