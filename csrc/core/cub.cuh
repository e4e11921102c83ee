// CUB's device-wide algorithms.
#pragma once

#include "core/launch.cuh"

namespace pointops {

// They are called twice: first to learn how much memory they need.
template <typename Algorithm>
void run_cub(const Cuda& cuda, Algorithm algorithm) {
  size_t bytes = 0;
  check_cuda(algorithm(nullptr, bytes));
  check_cuda(algorithm(cuda.scratch.take<char>(bytes), bytes));
}

}  // namespace pointops
