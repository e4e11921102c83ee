// How the CPU kernels are spread over threads. A task owns one region where the result has a row
// per region, and a range of chunks where it has a row per point, so no two tasks write the same
// element.

#include "ops/roi/bitmask_cpu.h"

#define POINTOPS_KERNELS "ops/roi/roi_simd.h"
#include "core/for_each_isa.h"

namespace pointops::roi {

template <typename T>
void write_mask(Cpu cpu, const Boxes<T>& boxes, bool* mask) {
  const auto source = prepare(boxes, cpu.scratch);
  parallel_for(boxes.layout.regions, boxes.layout.points, [&](int64_t region) {
    POINTOPS_CURRENT_ISA(
        write_mask_row(source, static_cast<int>(region), mask + region * boxes.layout.points));
  });
}

template <typename T>
void find_first_box(Cpu cpu, const Boxes<T>& boxes, int64_t* first) {
  const auto source = prepare(boxes, cpu.scratch);
  for_each_chunk_range(boxes.layout, 1, [&](int scene, int begin, int end) {
    POINTOPS_CURRENT_ISA(
        first_boxes(source, scene, begin, end, first + int64_t{scene} * boxes.layout.points));
  });
}

template <typename T>
void list_points(Cpu cpu, const Boxes<T>& boxes, const PointLists& lists) {
  const auto source = prepare(boxes, cpu.scratch);
  parallel_for(boxes.layout.regions, boxes.layout.points, [&](int64_t region) {
    POINTOPS_CURRENT_ISA(list_region(source, lists, static_cast<int>(region)));
  });
}

template <typename Source, typename F>
void pool(Cpu cpu, const Source& input, const Pool<F>& pool) {
  const auto source = prepare(input, cpu.scratch);
  parallel_for(input.layout.regions, input.layout.points + pool.channels, [&](int64_t region) {
    POINTOPS_CURRENT_ISA(pool_region(source, pool, static_cast<int>(region)));
  });
}

template <typename Source, typename F>
void pool_backward(Cpu cpu, const Source& input, const PoolBackward<F>& args) {
  const auto source = prepare(input, cpu.scratch);
  const auto regions = regions_by_scene(input.layout);
  for_each_chunk_range(input.layout, args.channels, [&](int scene, int begin, int end) {
    POINTOPS_CURRENT_ISA(pool_backward_chunks(source, args, regions[scene], scene, begin, end));
  });
}

template void write_mask(Cpu, const Boxes<float>&, bool*);
template void write_mask(Cpu, const Boxes<double>&, bool*);
template void find_first_box(Cpu, const Boxes<float>&, int64_t*);
template void find_first_box(Cpu, const Boxes<double>&, int64_t*);
template void list_points(Cpu, const Boxes<float>&, const PointLists&);
template void list_points(Cpu, const Boxes<double>&, const PointLists&);

#define INSTANTIATE(F)                                 \
  POINTOPS_INSTANTIATE_FOR_SOURCES(pool, Cpu, Pool<F>) \
  POINTOPS_INSTANTIATE_FOR_SOURCES(pool_backward, Cpu, PoolBackward<F>)
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::roi
