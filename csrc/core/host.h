// What passes between the kernels' library, which links no PyTorch, and the ATen layer that loads
// it. No std::string may cross, here or in a family's header: PyTorch 2.6 can have the old string
// ABI.
#pragma once

#include "core/backend.h"
#include "core/device_caps.h"

namespace pointops {

// The memory and threads that kernels borrow from PyTorch.
struct Host {
  // A null allocator stands for the CPU's.
  std::shared_ptr<void> (*allocate)(c10::Allocator* allocator, size_t bytes);
  int (*thread_count)();
  // Runs `work` on about `threads` threads, or on all if there are fewer.
  void (*run_on_threads)(int64_t threads, const std::function<void()>& work);
};

// Must be set before any kernel runs.
Host& host();

// For the tests. Returns the caps that held before.
DeviceCaps exchange_device_caps(const DeviceCaps& caps);

// The kernels have a CUDA runtime of their own. This makes a device current for it on this thread,
// and throws if the driver is too old for it.
void use_cuda_device(int index);

}  // namespace pointops
