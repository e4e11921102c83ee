#include "spatial/tree/bvh_cpu.h"

#define POINTOPS_KERNELS "spatial/tree/bvh_simd.h"
#include "core/for_each_isa.h"

namespace pointops {
namespace {

template <typename T>
void fit_levels(const CpuBvh<T>& bvh, int lowest) {
  for (int level = lowest; level <= bvh.top(); ++level) {
    for (int node = 0; node < bvh.width(level); ++node) {
      POINTOPS_CURRENT_ISA(fit_node(bvh, level, node));
    }
  }
}

// A task fits levels 0 and 1 above a tile of points. The few nodes higher up take a second pass.
template <typename T>
void fit_nodes(const CpuBvhBatch<T>& batch) {
  constexpr int kTileBits = 3 * kLeafBits;
  constexpr int64_t kCostPerPoint = 4;
  const Clouds<T>& clouds = batch.clouds();
  const int64_t tiles = clouds.tiles(kTileBits);
  if (tiles == 0) return;
  parallel_for(tiles, kCostPerPoint * (clouds.slots() / tiles + kLeafSize), [&](int64_t task) {
    const auto [cloud, first] = clouds.tile(static_cast<int>(task), kTileBits);
    if (first >= clouds.length(cloud)) return;
    const CpuBvh<T> bvh = batch[cloud];
    const int parent = first >> kTileBits;
    for (int node = parent * kFanout; node < std::min((parent + 1) * kFanout, bvh.width(0));
         ++node) {
      POINTOPS_CURRENT_ISA(fit_node(bvh, 0, node));
    }
    if (bvh.top() > 0) POINTOPS_CURRENT_ISA(fit_node(bvh, 1, parent));
  });
  for (int cloud = 0; cloud < clouds.count; ++cloud) fit_levels(batch[cloud], 2);
}

template <typename T>
void build(const std::vector<CpuBvhBatch<T>>& batches, int dims) {
  std::vector<CloudToSort<T>> unsorted;
  for (const CpuBvhBatch<T>& batch : batches) {
    const Clouds<T>& clouds = batch.clouds();
    for (int cloud = 0; cloud < clouds.count; ++cloud) {
      unsorted.push_back({clouds.point(cloud, 0), clouds.length(cloud), batch.leaves(cloud)});
    }
  }
  kd_sort(unsorted, dims);
  for (const CpuBvhBatch<T>& batch : batches) fit_nodes(batch);
}

template <typename T>
int64_t buffer_bytes(const Clouds<T>& clouds) {
  return cpu_bvh_size<T>(clouds.dims).bytes(clouds.slots(), clouds.count);
}

}  // namespace

template <typename T>
void fit_boxes(const CpuBvh<T>& bvh) {
  fit_levels(bvh, 0);
}

template <typename T>
BvhSize cpu_bvh_size(int dims) {
  const int64_t leaf = Leaf<T>::size(dims) * int64_t{sizeof(T)};
  const int64_t node = WideNode<T>::size(dims) * int64_t{sizeof(T)};
  return {leaf / kLeafSize + ceil_div(node, 1 << CpuBvhBatch<T>::kPointsPerNodeBits), leaf + node};
}

template <typename T>
void build_bvh(Cpu /*cpu*/, const Clouds<T>& clouds, void* buffer) {
  // Users can save or compare the buffer, so its gaps must not hold stale memory.
  constexpr int kBytesPerTask = 1 << 20;
  const int64_t bytes = buffer_bytes(clouds);
  parallel_for(ceil_div(bytes, kBytesPerTask), kBytesPerTask, [&](int64_t task) {
    const int64_t first = task * kBytesPerTask;
    std::fill_n(static_cast<char*>(buffer) + first, std::min<int64_t>(kBytesPerTask, bytes - first),
                0);
  });
  build<T>({{clouds, buffer}}, clouds.dims);
}

template <typename T>
Both<CpuBvhBatch<T>> build_bvhs(Scratch& scratch, const Clouds<T>& x, const Clouds<T>& y,
                                const void* y_bvh) {
  std::vector<CpuBvhBatch<T>> unbuilt;
  const auto allocate = [&](const Clouds<T>& clouds) {
    return unbuilt.emplace_back(clouds, scratch.take<char>(buffer_bytes(clouds)));
  };
  const CpuBvhBatch<T> of_y = y_bvh == nullptr ? allocate(y) : CpuBvhBatch<T>(y, y_bvh);
  const CpuBvhBatch<T> of_x = are_same(x, y) ? of_y : allocate(x);
  build(unbuilt, x.dims);
  return {{of_x, of_y}};
}

template void fit_boxes(const CpuBvh<float>&);
template void fit_boxes(const CpuBvh<double>&);
template BvhSize cpu_bvh_size<float>(int);
template BvhSize cpu_bvh_size<double>(int);
template void build_bvh(Cpu, const Clouds<float>&, void*);
template void build_bvh(Cpu, const Clouds<double>&, void*);
template Both<CpuBvhBatch<float>> build_bvhs(Scratch&, const Clouds<float>&, const Clouds<float>&,
                                             const void*);
template Both<CpuBvhBatch<double>> build_bvhs(Scratch&, const Clouds<double>&,
                                              const Clouds<double>&, const void*);

}  // namespace pointops
