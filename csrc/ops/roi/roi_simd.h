// The CPU kernels: plain loops over a chunk's points or a row's channels, which the compiler
// vectorises for each instruction set.

using roi::kChunkSize;

// Both overloads return the bitmask of a chunk's points that are inside a region.
template <typename T>
POINTOPS_INLINE uint32_t bitmask_of(const roi::CpuBoxes<T>& boxes, int region, int scene,
                                    int chunk_index) {
  const RotatedBox<T> box = boxes.rotated_boxes[region];
  const roi::Chunk<T>& chunk = boxes.chunks[int64_t{scene} * boxes.layout.chunks() + chunk_index];
  if (!box.may_overlap(chunk.low, chunk.high)) return 0;
  IntLike<T> inside[kChunkSize];
#pragma omp simd
  for (int i = 0; i < kChunkSize; ++i) {
    inside[i] = box.contains(chunk.xyz[0][i], chunk.xyz[1][i], chunk.xyz[2][i]) ? -1 : 0;
  }
  uint32_t bitmask = 0;
  for (int i = 0; i < kChunkSize; i += kLanes<T>) bitmask |= movemask(load(inside + i)) << i;
  return bitmask;
}

POINTOPS_INLINE uint32_t bitmask_of(const roi::Mask& mask, int region, int /*scene*/, int chunk) {
  const int64_t first = int64_t{chunk} * kChunkSize;
  const uint8_t* bytes = mask.values + int64_t{region} * mask.layout.points + first;
  const auto count = static_cast<int>(std::min<int64_t>(kChunkSize, mask.layout.points - first));
  constexpr uint8_t kOutside[kChunkSize] = {};
  if (count == kChunkSize && std::memcmp(bytes, kOutside, kChunkSize) == 0) return 0;
  uint32_t bitmask = 0;
  for (int i = 0; i < count; ++i) bitmask |= static_cast<uint32_t>(bytes[i] != 0) << i;
  return bitmask;
}

// Calls `body(point)` in rising order for the region's points in chunks [begin, end).
template <typename Source, typename Body>
POINTOPS_INLINE void for_each_point_inside(const Source& source, int region, int scene, int begin,
                                           int end, Body body) {
  for (int chunk = begin; chunk < end; ++chunk) {
    for (uint32_t bitmask = bitmask_of(source, region, scene, chunk); bitmask != 0;
         bitmask &= bitmask - 1) {
      body(chunk * kChunkSize + lowest_bit(bitmask));
    }
  }
}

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

  // Blocked summation keeps the rounding error small, even over a million points.
  constexpr int kBlockSize = 1024;
  std::vector<A> block_sum(channels);
  std::vector<A> total(channels);
  int count = 0;
  for_each_point_inside(source, region, scene, 0, source.layout.chunks(), [&](int point) {
    const F* row = rows + int64_t{point} * channels;
    for (int c = 0; c < channels; ++c) block_sum[c] += static_cast<A>(row[c]);
    if (++count % kBlockSize != 0) return;
    for (int c = 0; c < channels; ++c) total[c] += std::exchange(block_sum[c], 0);
  });
  pool.argmax_or_counts[region] = count;
  for (int c = 0; c < channels; ++c) pool.store_sum(region, c, total[c] + block_sum[c], count);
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
