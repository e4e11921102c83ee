// Builds the trees of bvh.cuh: sorts the points into k-d order, then bounds them from the leaves
// up.
//
// Aligned segments of 2^n positions are split along their widest axes, by partition.cuh down to
// chunks and by chunk.cuh down to leaves. The order is not repeatable from run to run.

#include "spatial/order/partition.cuh"
#include "spatial/tree/bvh.cuh"

namespace pointops {
namespace {

// A block sorts and stores the points of one chunk, and bounds the two lowest levels.
template <typename T, int kDims>
__global__ void __launch_bounds__(kChunkThreads)
    build_leaves(const __grid_constant__ BuildInput<T> input,
                 const __grid_constant__ Both<const int*> orders,
                 const __grid_constant__ Both<BvhBatch<T, kDims>> batches) {
  using Node = BvhNode<T, kDims>;
  constexpr int kLeaves = kChunkSize / kWarpSize;
  __shared__ Node leaves[kLeaves];
  wait_for_prior_grid();
  const Clouds<T>& clouds = input.clouds[blockIdx.y];
  if (blockIdx.x >= clouds.tiles(kChunkBits)) return;
  const Chunk<T, kDims> chunk(clouds, clouds.tile(blockIdx.x, kChunkBits), orders[blockIdx.y]);
  if (chunk.first >= chunk.given.length) return;
  const Bvh<T, kDims> bvh(batches[blockIdx.y], chunk.cloud, chunk.first_slot, chunk.given.length);

  const int* indices = chunk.sort_into_leaves();
#pragma unroll
  for (int i = 0; i < kChunkItems; ++i) {
    const auto point = chunk.given[indices[chunk.place(i)]];
    if (chunk.has(i)) bvh.point(chunk.first + chunk.place(i)) = point;
    const Node own{Aabb<T, kDims>::around(point.at), point.is_valid() ? point.index : kNotFound};
    const Node leaf = own.warp_union();
    if (lane_index() == 0) leaves[chunk.place(i) / kWarpSize] = leaf;
  }
  __syncthreads();
  if (threadIdx.x >= kLeaves) return;
  const int leaf = chunk.first / kWarpSize + threadIdx.x;
  const Node parent = leaves[threadIdx.x].warp_union();
  if (leaf >= bvh.width(0)) return;
  bvh.node(0, leaf) = leaves[threadIdx.x];
  if (lane_index() == 0) bvh.node(1, leaf / kWarpSize) = parent;
}

// A warp bounds one node of a higher level.
template <typename T, int kDims>
__global__ void build_level(const __grid_constant__ BuildInput<T> input,
                            const __grid_constant__ Both<BvhBatch<T, kDims>> batches, int level) {
  wait_for_prior_grid();
  const Clouds<T>& clouds = input.clouds[blockIdx.y];
  if (blockIdx.x >= clouds.tiles(node_bits(level))) return;
  const CloudTile tile = clouds.tile(blockIdx.x, node_bits(level));
  const Bvh<T, kDims> bvh(batches[blockIdx.y], clouds, tile.cloud);
  if (tile.first >= bvh.length) return;
  const int node = tile.first >> node_bits(level);
  const auto parent = bvh.node_or_empty(level - 1, node * kWarpSize + lane_index()).warp_union();
  if (lane_index() == 0) bvh.node(level, node) = parent;
}

template <typename T>
void build(const Cuda& cuda, const BuildInput<T>& input, Both<const void*> buffers) {
  with_bvh_dims<T>(input.clouds[0].dims, [&](auto dims) {
    constexpr int kDims = decltype(dims)::value;
    const Both<BvhBatch<T, kDims>> batches{
        {{input.clouds[0], buffers[0]}, {input.clouds[1], buffers[1]}}};
    const Both<const int*> orders = partition::into_chunks<kDims>(cuda, input);
    launch(cuda, build_leaves<T, kDims>, input.block_per_tile(kChunkBits, kChunkThreads), input,
           orders, batches);
    for (int level = 2; level <= top_level(input.largest_capacity()); ++level) {
      launch(cuda, build_level<T, kDims>, input.block_per_tile(node_bits(level), kWarpSize), input,
             batches, level);
    }
  });
}

template <typename T>
void* allocate(const Cuda& cuda, const Clouds<T>& clouds) {
  return cuda.scratch.take<char>(cuda_bvh_size<T>(clouds.dims).bytes(clouds.slots(), clouds.count));
}

}  // namespace

template <typename T>
BvhSize cuda_bvh_size(int dims) {
  BvhSize size{};
  with_bvh_dims<T>(dims, [&](auto padded) { size = BvhBatch<T, decltype(padded)::value>::size(); });
  return size;
}

template <typename T>
void build_bvh(const Cuda& cuda, const Clouds<T>& clouds, void* buffer) {
  build<T>(cuda, {{clouds, clouds}, 1}, {buffer, buffer});
}

template <typename T>
const void* scratch_bvh(const Cuda& cuda, const Clouds<T>& clouds) {
  void* buffer = allocate(cuda, clouds);
  build_bvh(cuda, clouds, buffer);
  return buffer;
}

template <typename T>
Both<const void*> scratch_bvhs(const Cuda& cuda, const Clouds<T>& x, const Clouds<T>& y,
                               const void* y_bvh) {
  if (are_same(x, y)) {
    const void* shared = y_bvh != nullptr ? y_bvh : scratch_bvh(cuda, y);
    return {shared, shared};
  }
  if (y_bvh != nullptr) return {scratch_bvh(cuda, x), y_bvh};
  const Both<const void*> buffers{allocate(cuda, x), allocate(cuda, y)};
  build<T>(cuda, {{x, y}, 2}, buffers);
  return buffers;
}

#define POINTOPS_INSTANTIATE(T)                                                            \
  template BvhSize cuda_bvh_size<T>(int);                                                  \
  template void build_bvh(const Cuda&, const Clouds<T>&, void*);                           \
  template const void* scratch_bvh(const Cuda&, const Clouds<T>&);                         \
  template Both<const void*> scratch_bvhs(const Cuda&, const Clouds<T>&, const Clouds<T>&, \
                                          const void*);
POINTOPS_INSTANTIATE(float)
POINTOPS_INSTANTIATE(double)

}  // namespace pointops
