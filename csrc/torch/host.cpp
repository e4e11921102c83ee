#include "torch/host.h"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <c10/core/CPUAllocator.h>

#include <algorithm>

#include "core/host.h"

#ifdef POINTOPS_WITH_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>
#endif

namespace pointops {
namespace {

std::shared_ptr<void> allocate_scratch(c10::Allocator* allocator, size_t bytes) {
  if (allocator == nullptr) allocator = c10::GetCPUAllocator();
  const auto block = std::make_shared<c10::DataPtr>(allocator->allocate(bytes));
  return {block, block->get()};
}

// at::parallel_for is inline, so it would use this compiler's OpenMP: none with Apple's clang, and
// with any other a second pool that ignores torch.set_num_threads. TensorIterator's loop is
// compiled into PyTorch.
void run_on_pytorch_threads(int64_t threads, const std::function<void()>& work) {
  constexpr int64_t kSlots = 4096;  // Only ever divided among the threads, never read.
  static at::TensorIterator slots = at::TensorIteratorConfig()
                                        .add_owned_input(at::detail::empty_cpu({kSlots}, at::kByte))
                                        .build();
  slots.for_each([&](char**, const int64_t*, int64_t, int64_t) { work(); },
                 std::max<int64_t>(1, kSlots / threads));
}

}  // namespace

void lend_pytorch_to_kernels() {
  host() = {allocate_scratch, at::get_num_threads, run_on_pytorch_threads};
}

#ifdef POINTOPS_WITH_CUDA
c10::Allocator* cuda_allocator() { return c10::cuda::CUDACachingAllocator::get(); }

CUstream_st* enter_cuda_stream(c10::Device device) {
  return c10::cuda::getCurrentCUDAStream(device.index()).stream();
}
#endif

}  // namespace pointops
