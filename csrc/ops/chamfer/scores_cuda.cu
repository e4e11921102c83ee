// A thread for each item.

#include "core/launch.cuh"
#include "ops/chamfer/scores.h"

namespace pointops::chamfer {
namespace {

template <typename Step>
__global__ void run_step(const __grid_constant__ Step step) {
  wait_for_prior_grid();
  if (thread_index() < step.count(blockIdx.y)) step(blockIdx.y, thread_index());
}

}  // namespace

template <typename Step>
void for_each(const Cuda& cuda, const Step& step) {
  const Grid grid = thread_per_item(larger(step.count(0), step.count(1)), 2);
  launch(cuda, run_step<Step>, grid.dependent(), step);
}

POINTOPS_INSTANTIATE_SCORE_STEPS(const Cuda&, float)
POINTOPS_INSTANTIATE_SCORE_STEPS(const Cuda&, double)

}  // namespace pointops::chamfer
