// The CPU kernels of grid pooling. The compiler vectorises the loops over channels.

#include "ops/roi/bitmask_simd.h"

template <typename T, typename F>
void pool_cells(const roi::Boxes<T>& boxes, const roi::CpuBoxes<T>& source,
                const roi::GridPool<F>& pool, int region) {
  const int scene = boxes.layout.scene_of(region);
  std::vector<std::pair<int, int>> members;  // Cell and point.
  roi::CellPoints* points = pool.points + int64_t{region} * pool.grid.cells();
  for_each_point_inside(source, region, scene, 0, boxes.layout.chunks(), [&](int point) {
    const int cell = pool.grid.cell_of(boxes.point(scene, point), source.rotated_boxes[region],
                                       boxes.values(region));
    if (points[cell].count == pool.max_points) return;
    points[cell] = {points[cell].count + 1, point};
    members.emplace_back(cell, point);
  });
  std::sort(members.begin(), members.end());

  const int64_t channels = pool.channels;
  const F* rows = pool.features + int64_t{scene} * boxes.layout.points * channels;
  std::vector<double> sums(channels);
  for (size_t start = 0; start < members.size();) {
    const int cell = members[start].first;
    const int count = points[cell].count;
    const int64_t entry = (int64_t{region} * pool.grid.cells() + cell) * channels;
    F* pooled = pool.pooled + entry;
    for (int i = 0; i < count; ++i) {
      const int point = members[start++].second;
      const F* row = rows + point * channels;
      if (pool.reduce != roi::Reduce::kMax) {
        for (int64_t c = 0; c < channels; ++c) sums[c] += row[c];
        continue;
      }
      int* argmax = pool.argmax + entry;
      for (int64_t c = 0; c < channels; ++c) {
        // As `Argmax`, for points that come by rising index.
        const bool wins = (i == 0) | (!(row[c] <= pooled[c]) & !std::isnan(pooled[c]));
        argmax[c] = wins ? point : argmax[c];
        pooled[c] = wins ? row[c] : pooled[c];
      }
    }
    if (pool.reduce == roi::Reduce::kMax) continue;
    const double divisor = pool.reduce == roi::Reduce::kMean ? count : 1;
    for (int64_t c = 0; c < channels; ++c)
      pooled[c] = static_cast<F>(std::exchange(sums[c], 0) / divisor);
  }
}

// Writes the feature gradients of chunks [begin, end) of a scene, whose regions are `regions`.
template <typename T, typename F>
void gather_from_cells(const roi::Boxes<T>& boxes, const roi::CpuBoxes<T>& source,
                       const roi::GridPoolBackward<F>& args, const std::vector<int>& regions,
                       int scene, int begin, int end) {
  const int64_t channels = args.channels;
  F* rows = args.feature_grads + int64_t{scene} * boxes.layout.points * channels;
  std::fill(rows + channels * begin * kChunkSize,
            rows + channels * std::min(end * kChunkSize, boxes.layout.points), F{0});
  for (const int region : regions) {
    for_each_point_inside(source, region, scene, begin, end, [&](int point) {
      const int cell = args.grid.cell_of(boxes.point(scene, point), source.rotated_boxes[region],
                                         boxes.values(region));
      args.add(int64_t{region} * args.grid.cells() + cell, point, 0, args.channels,
               rows + point * channels);
    });
  }
}
