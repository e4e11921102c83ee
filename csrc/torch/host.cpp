#include "torch/host.h"

#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <dlfcn.h>

#include <algorithm>

#include "core/host.h"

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
// Nothing here links to PyTorch's CUDA libraries, so that one layer also serves its CPU builds.

c10::Allocator* cuda_allocator() { return at::detail::getCUDAHooks().getCUDADeviceAllocator(); }

CUstream_st* enter_cuda_stream(c10::Device device) {
  // This is part of PyTorch's stable C interface. Its C++ streams are opaque in older versions.
  using GetStream = int32_t (*)(int32_t, void**);
  static const auto get_stream = [] {
    void* library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    void* function = library ? dlsym(library, "aoti_torch_get_current_cuda_stream") : nullptr;
    TORCH_CHECK(function != nullptr,
                "pointops runs on a GPU only with a PyTorch for NVIDIA's CUDA");
    return reinterpret_cast<GetStream>(function);
  }();
  void* stream = nullptr;
  TORCH_CHECK(get_stream(device.index(), &stream) == 0, "PyTorch gave no stream for ", device);
  use_cuda_device(device.index());
  return static_cast<CUstream_st*>(stream);
}
#endif

}  // namespace pointops
