// Threads own regions where the result is by region, and runs of chunks where it is by point.

#include "ops/roi/words_cpu.h"

#define POINTOPS_KERNELS "ops/roi/roi_simd.h"
#include "core/for_each_isa.h"

namespace pointops::roi {
namespace {

// Calls `body(scene, begin, end)` for runs of chunks.
template <typename Body>
void for_each_run(const Layout& layout, int channels, Body body) {
  constexpr int kChunksPerRun = 8;
  const int64_t runs = ceil_div(layout.chunks(), kChunksPerRun);
  if (layout.scenes * runs == 0) return;
  const int64_t cost = int64_t{kChunk} * (layout.regions / layout.scenes + channels);
  parallel_for(layout.scenes * runs, cost, [&](int64_t task) {
    const int begin = static_cast<int>(task % runs) * kChunksPerRun;
    body(static_cast<int>(task / runs), begin, std::min(begin + kChunksPerRun, layout.chunks()));
  });
}

}  // namespace

template <typename T>
void write_mask(Cpu /*cpu*/, const Boxes<T>& boxes, bool* mask) {
  Scratch scratch;
  const auto members = prepared(boxes, scratch);
  parallel_for(boxes.layout.regions, boxes.layout.points, [&](int64_t region) {
    POINTOPS_CURRENT_ISA(
        write_row(members, static_cast<int>(region), mask + region * boxes.layout.points));
  });
}

template <typename T>
void find_first_box(Cpu /*cpu*/, const Boxes<T>& boxes, int64_t* first) {
  Scratch scratch;
  const auto members = prepared(boxes, scratch);
  for_each_run(boxes.layout, 1, [&](int scene, int begin, int end) {
    POINTOPS_CURRENT_ISA(
        first_boxes(members, scene, begin, end, first + int64_t{scene} * boxes.layout.points));
  });
}

template <typename Members, typename F>
void pool(Cpu /*cpu*/, const Members& given, const Pool<F>& pool) {
  Scratch scratch;
  const auto members = prepared(given, scratch);
  parallel_for(given.layout.regions, given.layout.points + pool.channels, [&](int64_t region) {
    POINTOPS_CURRENT_ISA(pool_region(members, pool, static_cast<int>(region)));
  });
}

template <typename Members, typename F>
void unpool(Cpu /*cpu*/, const Members& given, const Unpool<F>& unpool) {
  Scratch scratch;
  const auto members = prepared(given, scratch);
  const auto regions = regions_by_scene(given.layout);
  for_each_run(given.layout, unpool.channels, [&](int scene, int begin, int end) {
    POINTOPS_CURRENT_ISA(unpool_chunks(members, unpool, regions[scene], scene, begin, end));
  });
}

template void write_mask(Cpu, const Boxes<float>&, bool*);
template void write_mask(Cpu, const Boxes<double>&, bool*);
template void find_first_box(Cpu, const Boxes<float>&, int64_t*);
template void find_first_box(Cpu, const Boxes<double>&, int64_t*);

#define INSTANTIATE(F)                                 \
  POINTOPS_INSTANTIATE_FOR_MEMBERS(pool, Cpu, Pool<F>) \
  POINTOPS_INSTANTIATE_FOR_MEMBERS(unpool, Cpu, Unpool<F>)
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::roi
