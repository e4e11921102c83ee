// A thread owns a point. A table slot holds the lowest index of its key, so a prefix sum over the
// points that find themselves there numbers the voxels in order of first appearance.

#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_scan.cuh>

#include "core/cub.cuh"
#include "core/transpose.h"
#include "core/warp.cuh"
#include "ops/voxel/voxelize/fit.cuh"

namespace pointops::voxelization {
namespace {

constexpr int kTileBits = 8;
constexpr unsigned kEmpty = ~0U;

struct State {
  int total;
  int64_t* keys;    // (total,)
  unsigned* table;  // The lowest row with each key, or kEmpty.
  unsigned* slots;  // (total,): where each point's key is, or kEmpty outside the grid.
  int* ranks;       // (total + 1,): how many first points come before each point.
  int* starts;      // (clouds + 1,): the number of each cloud's first voxel.

  // 1 if a point is the first of its voxel. The scan also asks about index `total`, which gives 0.
  __host__ __device__ int operator()(int point) const {
    return point < total && slots[point] != kEmpty && table[slots[point]] == point;
  }
};

// Calls `body(cloud, row, point)` if this thread has a point.
template <typename T, typename Body>
__device__ void with_own_point(const Clouds<T>& clouds, Body body) {
  const CloudTile tile = clouds.tile(blockIdx.x, kTileBits);
  const int index = tile.first + threadIdx.x;
  if (index >= clouds.extent(tile.cloud)) return;
  body(tile.cloud, clouds.first_index(tile.cloud) + index, clouds.point(tile.cloud, index));
}

template <typename T>
__global__ void write_keys(const __grid_constant__ Voxelization<T> job, const Lattice<T>* fitted,
                           const State state) {
  const Lattice<T> lattice = fitted == nullptr ? job.lattice : *fitted;
  with_own_point(job.clouds, [&](int cloud, int row, const T* point) {
    state.keys[row] = lattice.key_of(cloud, point);
  });
}

__global__ void insert_keys(const State state) {
  wait_for_prior_grid();
  if (thread_index() >= state.total) return;
  const unsigned point = thread_index();
  const int64_t key = state.keys[point];
  const Probing<> probing{Probing<>::slots_for(state.total)};
  unsigned slot = key == kOutside ? kEmpty : probing.first(key);
  for (; key != kOutside; slot = probing.next(slot)) {
    const unsigned owner = atomicCAS(state.table + slot, kEmpty, point);
    if (owner == kEmpty) break;
    if (state.keys[owner] != key) continue;
    if (point < owner) atomicMin(state.table + slot, point);
    break;
  }
  state.slots[point] = slot;
}

// One block.
template <typename T>
__global__ void find_starts(const __grid_constant__ Voxelization<T> job, const State state) {
  const Clouds<T>& clouds = job.clouds;
  int earlier = 0;
  for (int first = 0; first <= clouds.count; first += blockDim.x) {
    const int cloud = first + threadIdx.x;
    int voxels = 0;
    if (cloud < clouds.count) {
      const int* ranks = state.ranks + clouds.first_index(cloud);
      voxels = min(ranks[clouds.extent(cloud)] - ranks[0], job.max_voxels);
    }
    const BlockScan scan = block_exclusive_scan(voxels);
    if (cloud <= clouds.count) state.starts[cloud] = earlier + scan.before;
    earlier += scan.total;
  }
}

template <typename T>
__global__ void write_voxels(const __grid_constant__ Voxelization<T> job, const State state,
                             const Voxels voxels) {
  with_own_point(job.clouds, [&](int cloud, int row, const T* point) {
    job.inverse[row] = -1;
    if (state.slots[row] == kEmpty) return;
    const int first = state.table[state.slots[row]];
    const int in_cloud = state.ranks[first] - state.ranks[job.clouds.first_index(cloud)];
    if (in_cloud >= job.max_voxels) return;
    const int64_t voxel = state.starts[cloud] + in_cloud;
    job.inverse[row] = voxel;
    atomicAdd(reinterpret_cast<unsigned long long*>(voxels.counts + voxel), 1);
    if (first == row) job.lattice.store_coords(cloud, point, voxels.coords + 4 * voxel);
  });
}

// A thread owns an entry.
__global__ void write_lists(const Transposed points, int64_t entries, int max_points,
                            int64_t* indices) {
  if (thread_index() >= entries) return;
  const int voxel = thread_index() / max_points;
  const int64_t position = points.offsets[voxel] + thread_index() % max_points;
  indices[thread_index()] = position < points.offsets[voxel + 1] ? points.slots[position] : -1;
}

}  // namespace

template <typename T>
void find_voxels(const Cuda& cuda, const Voxelization<T>& given, const Allocate<T>& allocate) {
  Voxelization<T> job = given;
  const Clouds<T>& clouds = job.clouds;
  const auto total = static_cast<int>(clouds.slots());
  const int64_t table_size = Probing<>::slots_for(total);
  Scratch& scratch = cuda.scratch;
  const State state{total,
                    scratch.take<int64_t>(total),
                    scratch.take<unsigned>(table_size),
                    scratch.take<unsigned>(total),
                    scratch.take<int>(total + 1),
                    scratch.take<int>(clouds.count + 1)};
  const Grid tiles{total == 0 ? 0 : clouds.tiles(kTileBits), 1 << kTileBits};

  check_cuda(cudaMemsetAsync(state.table, 0xff, table_size * sizeof(unsigned), cuda.stream));
  const Lattice<T>* fitted = job.fits_lattice ? fit_lattice(cuda, job) : nullptr;
  launch(cuda, write_keys<T>, tiles, job, fitted, state);
  launch(cuda, insert_keys, thread_per_item(total).dependent(), state);
  const auto is_first = thrust::make_transform_iterator(thrust::counting_iterator<int>(0), state);
  run_cub(cuda, [&](void* storage, size_t& bytes) {
    return cub::DeviceScan::ExclusiveSum(storage, bytes, is_first, state.ranks, total + 1,
                                         cuda.stream);
  });
  launch(cuda, find_starts<T>, Grid{1, threads_for(clouds.count + 1)}, job, state);

  int count = 0;
  check_cuda(cudaMemcpyAsync(&count, state.starts + clouds.count, sizeof(count),
                             cudaMemcpyDeviceToHost, cuda.stream));
  if (fitted != nullptr) {
    check_cuda(cudaMemcpyAsync(&job.lattice, fitted, sizeof(job.lattice), cudaMemcpyDeviceToHost,
                               cuda.stream));
  }
  check_cuda(cudaStreamSynchronize(cuda.stream));
  const Voxels voxels = allocate(count, job.lattice);
  launch(cuda, write_voxels<T>, tiles, job, state, voxels);

  const int64_t entries = int64_t{count} * job.max_points;
  if (entries == 0) return;
  const IndexTable by_voxel{{job.inverse, true}, 1, count, total};
  launch(cuda, write_lists, thread_per_item(entries), transpose(cuda, by_voxel, /*is_stable=*/true),
         entries, job.max_points, voxels.indices);
}

template void find_voxels(const Cuda&, const Voxelization<float>&, const Allocate<float>&);
template void find_voxels(const Cuda&, const Voxelization<double>&, const Allocate<double>&);

}  // namespace pointops::voxelization
