#include "ops/chamfer/scores.h"

namespace pointops::chamfer {

template <typename Step>
void for_each(Cpu /*cpu*/, const Step& step) {
  constexpr int kItemsPerTask = 1024;
  constexpr int64_t kCostPerItem = 30;
  for (int side = 0; side < 2; ++side) {
    const int64_t count = step.count(side);
    parallel_for(ceil_div(count, kItemsPerTask), kItemsPerTask * kCostPerItem, [&](int64_t task) {
      const int64_t end = smaller((task + 1) * kItemsPerTask, count);
      for (int64_t item = task * kItemsPerTask; item < end; ++item)
        step(side, static_cast<int>(item));
    });
  }
}

POINTOPS_INSTANTIATE_SCORE_STEPS(Cpu, float)
POINTOPS_INSTANTIATE_SCORE_STEPS(Cpu, double)

}  // namespace pointops::chamfer
