// The CPU kernels: plain loops over a chunk's points or a row's channels, which the compiler
// vectorises for each instruction set.

using roi::kChunk;

template <typename T>
POINTOPS_INLINE uint32_t word_of(const roi::CpuBoxes<T>& boxes, int index, int scene, int number) {
  const roi::Region<T> region = boxes.regions[index];
  const roi::Chunk<T>& chunk = boxes.chunks[int64_t{scene} * boxes.layout.chunks() + number];
  if (!region.may_reach(chunk.low, chunk.high)) return 0;
  IntLike<T> inside[kChunk];
#pragma omp simd
  for (int i = 0; i < kChunk; ++i) {
    inside[i] = region.holds(chunk.at[0][i], chunk.at[1][i], chunk.at[2][i]) ? -1 : 0;
  }
  uint32_t word = 0;
  for (int i = 0; i < kChunk; i += kLanes<T>) word |= movemask(load(inside + i)) << i;
  return word;
}

POINTOPS_INLINE uint32_t word_of(const roi::Mask& mask, int region, int /*scene*/, int chunk) {
  const int64_t first = int64_t{chunk} * kChunk;
  const uint8_t* bytes = mask.values + int64_t{region} * mask.layout.points + first;
  const auto count = static_cast<int>(std::min<int64_t>(kChunk, mask.layout.points - first));
  constexpr uint8_t kOutside[kChunk] = {};
  if (count == kChunk && std::memcmp(bytes, kOutside, kChunk) == 0) return 0;
  uint32_t word = 0;
  for (int i = 0; i < count; ++i) word |= static_cast<uint32_t>(bytes[i] != 0) << i;
  return word;
}

// Calls `body(point)` for the members of a region among chunks `begin` to `end`.
template <typename Members, typename Body>
POINTOPS_INLINE void for_each_member(const Members& members, int region, int scene, int begin,
                                     int end, Body body) {
  for (int chunk = begin; chunk < end; ++chunk) {
    for (uint32_t word = word_of(members, region, scene, chunk); word != 0; word &= word - 1) {
      body(chunk * kChunk + lowest_bit(word));
    }
  }
}

template <typename T>
void write_row(const roi::CpuBoxes<T>& boxes, int region, bool* row) {
  std::fill_n(row, boxes.layout.points, false);
  for_each_member(boxes, region, boxes.layout.scene_of(region), 0, boxes.layout.chunks(),
                  [&](int point) { row[point] = true; });
}

template <typename T>
void first_boxes(const roi::CpuBoxes<T>& boxes, int scene, int begin, int end, int64_t* first) {
  const int count = boxes.layout.regions / boxes.layout.scenes;
  std::fill(first + int64_t{begin} * kChunk, first + std::min(end * kChunk, boxes.layout.points),
            -1);
  for (int box = count - 1; box >= 0; --box) {
    for_each_member(boxes, scene * count + box, scene, begin, end,
                    [&](int point) { first[point] = box; });
  }
}

template <typename Members, typename F>
void pool_region(const Members& members, const roi::Pool<F>& pool, int region) {
  using A = Accumulator<F>;
  const int scene = members.layout.scene_of(region);
  const int channels = pool.channels;
  const F* rows = pool.features + int64_t{scene} * members.layout.points * channels;

  if (pool.reduce == roi::Reduce::kMax) {
    std::vector<roi::Largest<A>> best(channels);
    for_each_member(members, region, scene, 0, members.layout.chunks(), [&](int point) {
      const F* row = rows + int64_t{point} * channels;
      for (int c = 0; c < channels; ++c) best[c].keep_larger({static_cast<A>(row[c]), point});
    });
    for (int c = 0; c < channels; ++c) pool.store_max(region, c, best[c]);
    return;
  }

  // Summing in batches keeps the rounding of a million members small.
  constexpr int kBatch = 1024;
  std::vector<A> recent(channels);
  std::vector<A> earlier(channels);
  int count = 0;
  for_each_member(members, region, scene, 0, members.layout.chunks(), [&](int point) {
    const F* row = rows + int64_t{point} * channels;
    for (int c = 0; c < channels; ++c) recent[c] += static_cast<A>(row[c]);
    if (++count % kBatch != 0) return;
    for (int c = 0; c < channels; ++c) earlier[c] += std::exchange(recent[c], 0);
  });
  pool.trace[region] = count;
  for (int c = 0; c < channels; ++c) pool.store_sum(region, c, earlier[c] + recent[c], count);
}

// Writes the gradients of chunks `begin` to `end` of a scene.
template <typename Members, typename F>
void unpool_chunks(const Members& members, const roi::Unpool<F>& unpool,
                   const std::vector<int>& regions, int scene, int begin, int end) {
  using A = Accumulator<F>;
  const int64_t channels = unpool.channels;
  const int first = begin * kChunk;
  std::vector<A> sums((std::min(end * kChunk, members.layout.points) - first) * channels);
  for (const int region : regions) {
    const F* grad = unpool.grad + region * channels;
    for_each_member(members, region, scene, begin, end, [&](int point) {
      A* row = sums.data() + (point - first) * channels;
      if (unpool.reduce == roi::Reduce::kMax) {
        const int* winners = unpool.trace + region * channels;
        for (int64_t c = 0; c < channels; ++c)
          row[c] += winners[c] == point ? static_cast<A>(grad[c]) : 0;
      } else {
        const A weight = unpool.weight_of(region);
        for (int64_t c = 0; c < channels; ++c) row[c] += static_cast<A>(grad[c]) * weight;
      }
    });
  }
  std::copy(sums.begin(), sums.end(),
            unpool.feature_grads + (int64_t{scene} * members.layout.points + first) * channels);
}
