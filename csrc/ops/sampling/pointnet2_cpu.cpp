// The steps of pointnet2.h on the CPU. A task owns a cloud.

#include "ops/sampling/pointnet2.h"

namespace pointops::sampling {

template <typename T>
void copy_candidates(Cpu /*cpu*/, const Pointnet2Sampling<T>& sampling, T* candidates) {
  const Clouds<T>& clouds = sampling.clouds;
  parallel_for(clouds.count, int64_t{clouds.capacity} * clouds.dims, [&](int64_t cloud) {
    for (int index = 0; index < clouds.capacity; ++index) {
      sampling.copy_candidate(clouds.slot(static_cast<int>(cloud), index), candidates);
    }
  });
}

template <typename T>
void store_indices(Cpu /*cpu*/, const Pointnet2Sampling<T>& sampling, const Sampling<T>& picks) {
  const Clouds<T>& clouds = sampling.clouds;
  parallel_for(clouds.count, sampling.count, [&](int64_t task) {
    const int cloud = static_cast<int>(task);
    int filler = 0;
    while (filler < clouds.capacity && !sampling.is_eligible(clouds.slot(cloud, filler))) ++filler;
    for (int step = 0; step < sampling.count; ++step) {
      sampling.store(picks, cloud, step, filler < clouds.capacity ? filler : 0);
    }
  });
}

template void copy_candidates(Cpu, const Pointnet2Sampling<float>&, float*);
template void copy_candidates(Cpu, const Pointnet2Sampling<double>&, double*);
template void store_indices(Cpu, const Pointnet2Sampling<float>&, const Sampling<float>&);
template void store_indices(Cpu, const Pointnet2Sampling<double>&, const Sampling<double>&);

}  // namespace pointops::sampling
