// CUB's device-wide algorithms.
#pragma once

#include "core/launch.cuh"

namespace pointops {

// Runs `algorithm(storage, bytes)` twice, as CUB requires: the first call only reports how much
// temporary storage the second needs.
template <typename Algorithm>
void run_cub(const Cuda& cuda, Algorithm algorithm) {
  size_t bytes = 0;
  check_cuda(algorithm(nullptr, bytes));
  check_cuda(algorithm(cuda.scratch.take<char>(bytes), bytes));
}

}  // namespace pointops
