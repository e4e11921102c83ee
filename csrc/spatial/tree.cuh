// Search trees on the GPU. A family is as wide as a warp, so a lane can hold one child.
//
// The points lie in the order of a k-d tree: aligned stretches of 2^n positions are cut along their
// widest axes, by partition.cuh down to chunks and by chunk.cuh down to leaves. Cuts are rough, and
// points that share a bin land in any order. That changes a search's work, but never its result.
#pragma once

#include <algorithm>

#include "core/launch.cuh"
#include "spatial/partition.cuh"
#include "spatial/search.h"
#include "spatial/tree_shape_cpu.h"

namespace pointops {

template <typename T, int kDims>
struct alignas(16) TreeNode {
  Aabb<T, kDims> box;
  int lowest_index;  // Lets a search pass over ties. kNotFound if the node is empty.

  __device__ static TreeNode empty() { return {Aabb<T, kDims>::empty(), kNotFound}; }

  __device__ TreeNode warp_union() const { return {box.warp_union(), warp_min(lowest_index)}; }
};

// A tree for each cloud of a batch.
template <typename T, int kDims>
struct Trees {
  int count;
  TreeShape shape;
  TreePoint<T, kDims>* all_points;
  TreeNode<T, kDims>* all_nodes;

  __device__ TreePoint<T, kDims>* points(int cloud) const {
    return all_points + int64_t{cloud} * shape.points;
  }

  __device__ TreeNode<T, kDims>* nodes(int cloud, int level) const {
    return all_nodes + int64_t{cloud} * shape.nodes + shape.start[level];
  }
};

// A block orders and gathers the points of one chunk, and bounds the two lowest levels.
template <typename T, int kDims>
__global__ void __launch_bounds__(kChunkThreads)
    build_leaves(const __grid_constant__ Both<Clouds<T>> both,
                 const __grid_constant__ Both<int*> orders,
                 const __grid_constant__ Both<Trees<T, kDims>> forest) {
  using Node = TreeNode<T, kDims>;
  constexpr int kFamilyPoints = kWarpSize * kWarpSize;
  __shared__ Node leaves[kChunk / kWarpSize];
  wait_for_prior_grid();
  const Chunk<T, kDims> chunk(both[blockIdx.y], orders[blockIdx.y]);
  const Trees<T, kDims>& trees = forest[blockIdx.y];
  if (chunk.cloud >= trees.count || chunk.first >= trees.shape.points) return;

  const int* indices = chunk.cut_into_leaves();
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int position = chunk.first + chunk.place(i);
    const auto point = chunk.numbered(indices[chunk.place(i)]);
    if (position < trees.shape.points) trees.points(chunk.cloud)[position] = point;
    const Node own{Aabb<T, kDims>::around(point.at), point.usable() ? point.index : kNotFound};
    const Node leaf = own.warp_union();
    if (lane_index() == 0) leaves[chunk.place(i) / kWarpSize] = leaf;
  }
  __syncthreads();
  const int family = chunk.first / kFamilyPoints + warp_index();
  if (warp_index() >= kChunk / kFamilyPoints || family * kFamilyPoints >= trees.shape.points)
    return;
  trees.nodes(chunk.cloud, 0)[family * kWarpSize + lane_index()] = leaves[threadIdx.x];
  const Node parent = leaves[threadIdx.x].warp_union();
  if (lane_index() == 0 && trees.shape.top > 0) trees.nodes(chunk.cloud, 1)[family] = parent;
}

// A warp bounds one node of a higher level.
template <typename T, int kDims>
__global__ void build_level(const __grid_constant__ Both<Trees<T, kDims>> forest, int level,
                            int width) {
  using Node = TreeNode<T, kDims>;
  wait_for_prior_grid();
  const Trees<T, kDims>& trees = forest[blockIdx.y];
  const int cloud = blockIdx.x / width;
  const int node = blockIdx.x % width;
  if (cloud >= trees.count || node >= trees.shape.width[level]) return;
  const int child = node * kWarpSize + lane_index();
  const bool exists = child < trees.shape.width[level - 1];
  const Node parent = (exists ? trees.nodes(cloud, level - 1)[child] : Node::empty()).warp_union();
  if (lane_index() == 0) trees.nodes(cloud, level)[node] = parent;
}

template <typename T, int kDims>
Both<Trees<T, kDims>> build_trees(const Cuda& cuda, const Clouds<T>& x, const Clouds<T>& y) {
  const auto allocate = [&](const Clouds<T>& clouds) {
    const int64_t count = clouds.count;
    const TreeShape shape(clouds.capacity, kWarpSize);
    return Trees<T, kDims>{clouds.count, shape,
                           cuda.scratch.take<TreePoint<T, kDims>>(count * shape.points),
                           cuda.scratch.take<TreeNode<T, kDims>>(count * shape.nodes)};
  };
  const Both<Trees<T, kDims>> forest{allocate(x), allocate(y)};
  const int64_t count = std::max(x.count, y.count);
  const TreeShape& taller = forest[x.capacity < y.capacity].shape;

  const Both<int*> orders = partition::into_chunks<kDims>(cuda, x, y);
  launch(cuda, build_leaves<T, kDims>, block_each_chunk(x, y), Both<Clouds<T>>{x, y}, orders,
         forest);
  for (int level = 2; level <= taller.top; ++level) {
    const int width = taller.width[level];
    launch(cuda, build_level<T, kDims>, Grid{count * width, kWarpSize, 2}.dependent(), forest,
           level, width);
  }
  return forest;
}

}  // namespace pointops
