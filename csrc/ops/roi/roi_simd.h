// The CPU kernels: plain loops over a chunk's points or a row's channels, which the compiler
// vectorises for each instruction set.

#include "ops/roi/bitmask_simd.h"

template <typename T>
void write_mask_row(const roi::CpuBoxes<T>& boxes, int region, bool* row) {
  std::fill_n(row, boxes.layout.points, false);
  for_each_point_inside(boxes, region, boxes.layout.scene_of(region), 0, boxes.layout.chunks(),
                        [&](int point) { row[point] = true; });
}

template <typename T>
void first_boxes(const roi::CpuBoxes<T>& boxes, int scene, int begin, int end, int64_t* first) {
  const int count = boxes.layout.regions / boxes.layout.scenes;
  std::fill(first + int64_t{begin} * kChunkSize,
            first + std::min(end * kChunkSize, boxes.layout.points), -1);
  // Backwards, so that the first box is written last.
  for (int box = count - 1; box >= 0; --box) {
    for_each_point_inside(boxes, scene * count + box, scene, begin, end,
                          [&](int point) { first[point] = box; });
  }
}

template <typename T>
void list_region(const roi::CpuBoxes<T>& boxes, const roi::PointLists& lists, int region) {
  const int scene = boxes.layout.scene_of(region);
  int64_t* row = lists.indices + int64_t{region} * lists.slots;
  int used = 0;
  for (int chunk = 0; chunk < boxes.layout.chunks() && used < lists.slots; ++chunk) {
    for_each_point_inside(boxes, region, scene, chunk, chunk + 1, [&](int point) {
      if (used < lists.slots) row[used++] = int64_t{scene} * boxes.layout.points + point;
    });
  }
  std::fill(row + used, row + lists.slots, -1);
  lists.counts[region] = used;
}

template <typename Source, typename F>
void pool_region(const Source& source, const roi::Pool<F>& pool, int region) {
  using A = Accumulator<F>;
  const int scene = source.layout.scene_of(region);
  const int channels = pool.channels;
  const F* rows = pool.features + int64_t{scene} * source.layout.points * channels;

  if (pool.reduce == roi::Reduce::kMax) {
    std::vector<roi::Argmax<A>> best(channels);
    for_each_point_inside(source, region, scene, 0, source.layout.chunks(), [&](int point) {
      const F* row = rows + int64_t{point} * channels;
      for (int c = 0; c < channels; ++c) best[c].update({static_cast<A>(row[c]), point});
    });
    for (int c = 0; c < channels; ++c) pool.store_max(region, c, best[c]);
    return;
  }

  // Short blocks with a float64 total keep the rounding error independent of the count.
  constexpr int kBlockSize = 128;
  std::vector<A> block_sum(channels);
  std::vector<double> total(channels);
  int count = 0;
  for_each_point_inside(source, region, scene, 0, source.layout.chunks(), [&](int point) {
    const F* row = rows + int64_t{point} * channels;
    for (int c = 0; c < channels; ++c) block_sum[c] += static_cast<A>(row[c]);
    if (++count % kBlockSize != 0) return;
    for (int c = 0; c < channels; ++c) total[c] += std::exchange(block_sum[c], 0);
  });
  pool.argmax_or_counts[region] = count;
  for (int c = 0; c < channels; ++c)
    pool.store_sum(region, c, static_cast<A>(total[c] + block_sum[c]), count);
}

// Writes the feature gradients of chunks [begin, end) of a scene, whose regions are `regions`.
template <typename Source, typename F>
void pool_backward_chunks(const Source& source, const roi::PoolBackward<F>& args,
                          const std::vector<int>& regions, int scene, int begin, int end) {
  using A = Accumulator<F>;
  const int64_t channels = args.channels;
  const int first = begin * kChunkSize;
  std::vector<A> sums((std::min(end * kChunkSize, source.layout.points) - first) * channels);
  for (const int region : regions) {
    const F* grad = args.grad + region * channels;
    for_each_point_inside(source, region, scene, begin, end, [&](int point) {
      A* row = sums.data() + (point - first) * channels;
      if (args.reduce == roi::Reduce::kMax) {
        const int* argmax = args.argmax_or_counts + region * channels;
        for (int64_t c = 0; c < channels; ++c)
          row[c] += argmax[c] == point ? static_cast<A>(grad[c]) : 0;
      } else {
        const A weight = args.weight_of(region);
        for (int64_t c = 0; c < channels; ++c) row[c] += static_cast<A>(grad[c]) * weight;
      }
    });
  }
  std::copy(sums.begin(), sums.end(),
            args.feature_grads + (int64_t{scene} * source.layout.points + first) * channels);
}
