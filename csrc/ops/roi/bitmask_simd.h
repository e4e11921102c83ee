// Bitmasks (see roi.h) on the CPU.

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
