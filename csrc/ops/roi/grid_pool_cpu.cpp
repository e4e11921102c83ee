// A task of the forward pass owns a region, and one of the backward pass a range of chunks.

#include "ops/roi/bitmask_cpu.h"
#include "ops/roi/grid_pool.h"

#define POINTOPS_KERNELS "ops/roi/grid_pool_simd.h"
#include "core/for_each_isa.h"

namespace pointops::roi {

template <typename T, typename F>
void pool_grid(Cpu cpu, const Boxes<T>& boxes, const GridPool<F>& pool) {
  const auto source = prepare(boxes, cpu.scratch);
  parallel_for(boxes.layout.regions, boxes.layout.points + pool.channels, [&](int64_t region) {
    POINTOPS_CURRENT_ISA(pool_cells(boxes, source, pool, static_cast<int>(region)));
  });
}

template <typename T, typename F>
void pool_grid_backward(Cpu cpu, const Boxes<T>& boxes, const GridPoolBackward<F>& args) {
  const auto source = prepare(boxes, cpu.scratch);
  const auto regions = regions_by_scene(boxes.layout);
  for_each_chunk_range(boxes.layout, args.channels, [&](int scene, int begin, int end) {
    POINTOPS_CURRENT_ISA(gather_from_cells(boxes, source, args, regions[scene], scene, begin, end));
  });
}

POINTOPS_INSTANTIATE_GRID_POOL(Cpu, float, float)
POINTOPS_INSTANTIATE_GRID_POOL(Cpu, float, double)
POINTOPS_INSTANTIATE_GRID_POOL(Cpu, double, float)
POINTOPS_INSTANTIATE_GRID_POOL(Cpu, double, double)

}  // namespace pointops::roi
