// A task for each cloud.

#include "ops/chamfer/chamfer.h"

namespace pointops::chamfer {

template <typename T>
void reduce(Cpu /*cpu*/, const CloudReduction<T>& reduction) {
  const int count = reduction.sides[0].clouds.count;
  if (count == 0) return;
  int64_t slots = 0;
  for (int side = 0; side < reduction.side_count; ++side) {
    slots += reduction.sides[side].clouds.slots();
  }
  parallel_for(count, slots / count, [&](int64_t cloud) {
    reduction.store(static_cast<int>(cloud), reduction.partial(static_cast<int>(cloud), 0, 1));
  });
}

template void reduce(Cpu, const CloudReduction<float>&);
template void reduce(Cpu, const CloudReduction<double>&);

}  // namespace pointops::chamfer
