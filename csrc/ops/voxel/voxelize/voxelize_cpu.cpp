// A task owns a cloud and visits its points in order, numbering each voxel as it first appears.

#include <numeric>
#include <vector>

#include "ops/voxel/voxelize/voxelize.h"

#define POINTOPS_KERNELS "ops/voxel/voxelize/voxelize_simd.h"
#include "core/for_each_isa.h"

namespace pointops::voxelization {
namespace {

constexpr int kCostPerPoint = 30;

template <typename T>
Extremes<T> extremes_of(const Clouds<T>& clouds) {
  Extremes<T> extremes;
  for (const T* point = clouds.points; point != clouds.points + 3 * clouds.slots(); point += 3) {
    if (is_finite(point, 3)) extremes.add(point, point);
  }
  return extremes;
}

// Fills the cloud's part of `inverse` with voxel numbers that start at 0, and returns their count.
template <typename T>
int number_voxels(const Voxelization<T>& job, int cloud) {
  constexpr int kBlockSize = 64;  // Points whose slots are prefetched together.
  const int size = job.clouds.extent(cloud);
  const Probing<> probing{Probing<>::slots_for(std::min(size, job.max_voxels))};
  std::vector<int> table(probing.slots);  // Indices into `voxel_keys`, or 0 if empty.
  Scratch scratch;
  auto* const voxel_keys = scratch.take<int64_t>(std::min(size, job.max_voxels) + int64_t{2});
  voxel_keys[0] = kOutside;
  int voxels = 0;
  // A branch on whether the voxel is new would often be mispredicted, so only collisions branch.
  const auto number_of = [&](int64_t key) {
    uint32_t slot = probing.first(key);
    while (std::min<uint64_t>(table[slot], voxel_keys[table[slot]] ^ key) != 0) {
      slot = probing.next(slot);
    }
    const int is_new =
        static_cast<int>(table[slot] == 0) & static_cast<int>(voxels < job.max_voxels);
    voxel_keys[voxels + 1] = key;
    voxels += is_new;
    return (table[slot] += is_new * voxels) - 1;
  };

  for (int first = 0; first < size; first += kBlockSize) {
    const int count = std::min(kBlockSize, size - first);
    int64_t* keys = job.inverse + job.clouds.slot(cloud, first);
    POINTOPS_CURRENT_ISA(write_keys(job.lattice, job.clouds.point(cloud, first), count, keys));
    for (int i = 0; i < count; ++i) __builtin_prefetch(&table[probing.first(keys[i])]);
    for (int i = 0; i < count; ++i) keys[i] = keys[i] == kOutside ? -1 : number_of(keys[i]);
  }
  return voxels;
}

template <typename T>
void write_voxels(const Voxelization<T>& job, int cloud, int64_t start, int64_t end,
                  const Voxels& voxels) {
  std::fill(voxels.indices + start * job.max_points, voxels.indices + end * job.max_points, -1);
  const int first_row = job.clouds.first_index(cloud);
  const int size = job.clouds.extent(cloud);
  int64_t* inverse = job.inverse + first_row;
  // Each voxel's first point, found without a branch: every point is written to the entry of the
  // next voxel, which moves on once that voxel's first point has been written.
  std::vector<int> firsts(end - start + 1);
  int64_t next = 0;
  for (int i = 0; i < size; ++i) {
    if (inverse[i] < 0) continue;
    firsts[next] = i;
    next += static_cast<int>(inverse[i] == next);
    const int64_t voxel = inverse[i] += start;
    const int64_t earlier = voxels.counts[voxel]++;
    if (earlier < job.max_points) voxels.indices[voxel * job.max_points + earlier] = first_row + i;
  }
  const Lattice<T> lattice = job.lattice;
  const T* const points = job.clouds.point(cloud, 0);
  for (int64_t i = 0; i < end - start; ++i) {
    lattice.store_coords(cloud, points + int64_t{3} * firsts[i], voxels.coords + 4 * (start + i));
  }
}

}  // namespace

template <typename T>
void find_voxels(Cpu /*cpu*/, const Voxelization<T>& given, const Allocate<T>& allocate) {
  Voxelization<T> job = given;
  if (job.fits_lattice) job.lattice = extremes_of(job.clouds).fit(job.lattice);
  const int clouds = job.clouds.count;
  const int64_t cost = kCostPerPoint * job.clouds.slots() / std::max(clouds, 1);
  std::vector<int> starts(clouds + 1);
  parallel_for(clouds, cost, [&](int64_t cloud) {
    starts[cloud + 1] = number_voxels(job, static_cast<int>(cloud));
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  const Voxels voxels = allocate(starts.back(), job.lattice);
  parallel_for(clouds, cost, [&](int64_t cloud) {
    write_voxels(job, static_cast<int>(cloud), starts[cloud], starts[cloud + 1], voxels);
  });
}

template void find_voxels(Cpu, const Voxelization<float>&, const Allocate<float>&);
template void find_voxels(Cpu, const Voxelization<double>&, const Allocate<double>&);

}  // namespace pointops::voxelization
