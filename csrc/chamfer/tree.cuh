// Search trees on the GPU. A family is as wide as a warp, so a lane can hold one child.
#pragma once

#include <algorithm>

#include "chamfer/chamfer.h"
#include "chamfer/tree.h"
#include "common/box.cuh"
#include "common/curve.h"
#include "common/launch.cuh"

namespace pointops::chamfer {

template <typename T, int kDims>
struct alignas(16) TreePoint {
  T at[kDims];  // All NaN for padding and for points that are not finite.
  int index;    // In the cloud as given.
};

template <typename T, int kDims>
struct alignas(16) TreeNode {
  Box<T, kDims> box;
  int lowest_index;  // Lets a search pass over ties. kNotFound if the node is empty.

  __device__ static TreeNode empty() { return {Box<T, kDims>::empty(), kNotFound}; }

  __device__ TreeNode merged_over_warp() const {
    return {box.merged_over_warp(), warp_min(lowest_index)};
  }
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

constexpr int kFamilyThreads = kWarpSize * kWarpSize;

// A block gathers the points of one family of leaves, a warp for each leaf, and bounds both levels.
template <typename T, int kDims>
__global__ void __launch_bounds__(kFamilyThreads)
    build_leaves(const __grid_constant__ Both<Clouds<T>> both,
                 const __grid_constant__ Both<const int*> orders,
                 const __grid_constant__ Both<Trees<T, kDims>> forest, int families) {
  using Node = TreeNode<T, kDims>;
  __shared__ Node leaves[kWarpSize];
  await_earlier_kernels();
  const Clouds<T>& clouds = both[blockIdx.y];
  const Trees<T, kDims>& trees = forest[blockIdx.y];
  const int cloud = blockIdx.x / families;
  const int family = blockIdx.x % families;
  const int position = family * kFamilyThreads + threadIdx.x;
  if (cloud >= clouds.count || family * kFamilyThreads >= clouds.capacity) return;

  TreePoint<T, kDims> point;
  point.index = position;
  if (position < clouds.capacity) {
    point.index = orders[blockIdx.y][clouds.slot(cloud, position)];
  }
  const T* given = clouds.point(cloud, point.index);
  const bool usable = position < clouds.length(cloud) && is_finite(given, kDims);
#pragma unroll
  for (int axis = 0; axis < kDims; ++axis) point.at[axis] = usable ? given[axis] : kNaN<T>;
  if (position < trees.shape.points) trees.points(cloud)[position] = point;

  const Node leaf =
      Node{Box<T, kDims>::around(point.at), usable ? point.index : kNotFound}.merged_over_warp();
  if (lane_index() == 0) leaves[warp_index()] = leaf;
  __syncthreads();
  if (warp_index() > 0) return;
  trees.nodes(cloud, 0)[family * kWarpSize + lane_index()] = leaves[lane_index()];
  const Node parent = leaves[lane_index()].merged_over_warp();
  if (lane_index() == 0 && trees.shape.top > 0) trees.nodes(cloud, 1)[family] = parent;
}

// A warp bounds one node of a higher level.
template <typename T, int kDims>
__global__ void build_level(const __grid_constant__ Both<Trees<T, kDims>> forest, int level,
                            int width) {
  using Node = TreeNode<T, kDims>;
  await_earlier_kernels();
  const Trees<T, kDims>& trees = forest[blockIdx.y];
  const int cloud = blockIdx.x / width;
  const int node = blockIdx.x % width;
  if (cloud >= trees.count || node >= trees.shape.width[level]) return;
  const int child = node * kWarpSize + lane_index();
  const bool exists = child < trees.shape.width[level - 1];
  const Node parent =
      (exists ? trees.nodes(cloud, level - 1)[child] : Node::empty()).merged_over_warp();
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

  const int families = ceil_div(taller.width[0], kWarpSize);
  launch(cuda, build_leaves<T, kDims>, Grid{count * families, kFamilyThreads, 2}.early(),
         Both<Clouds<T>>{x, y}, sort_along_curve(cuda, x, y), forest, families);
  for (int level = 2; level <= taller.top; ++level) {
    const int width = taller.width[level];
    launch(cuda, build_level<T, kDims>, Grid{count * width, kWarpSize, 2}.early(), forest, level,
           width);
  }
  return forest;
}

}  // namespace pointops::chamfer
