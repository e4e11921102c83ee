// Checks the offsets of a packed batch before any kernel trusts them. A thread owns one offset.

#include "core/launch.cuh"
#include "spatial/offsets.h"

namespace pointops {
namespace {

__global__ void check_offsets(const int64_t* offsets, int count, int64_t total) {
  const int64_t i = thread_index();
  if (i > count) return;
  POINTOPS_DEVICE_ASSERT((i == 0 ? offsets[i] == 0 : offsets[i] >= offsets[i - 1]) &&
                             (i < count || offsets[i] == total),
                         "pointops: offsets must rise from 0 to the number of points");
}

}  // namespace

void assert_valid_offsets(const Cuda& cuda, const int64_t* offsets, int count, int64_t total) {
  launch(cuda, check_offsets, thread_per_item(int64_t{count} + 1), offsets, count, total);
}

}  // namespace pointops
