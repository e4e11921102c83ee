// Where a kernel runs. Each kernel's host function is overloaded on `Cpu` and `Cuda`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

struct CUstream_st;

namespace c10 {
struct Allocator;
}

namespace pointops {

// Uninitialised memory from PyTorch's allocators, held until this object goes. On CUDA that may be
// before the kernels finish: the allocator reuses a block only for later work on the same stream.
class Scratch {
 public:
  Scratch();  // On the CPU.
  explicit Scratch(c10::Allocator* allocator) : allocator_(allocator) {}

  template <typename T>
  T* take(int64_t count) {
    return static_cast<T*>(take_bytes(count * sizeof(T)));
  }

 private:
  void* take_bytes(size_t bytes);

  c10::Allocator* allocator_;
  std::vector<std::shared_ptr<void>> blocks_;
};

struct Cpu {
  Scratch& scratch;
};

struct Cuda {
  CUstream_st* stream;
  Scratch& scratch;
};

int thread_count();

// Runs `task(0)` to `task(count - 1)` on PyTorch's threads, which take tasks as they come free.
// `cost` is a task's rough number of operations; too little work stays on the calling thread.
// A call from inside a task runs serially.
void parallel_for(int64_t count, int64_t cost, const std::function<void(int64_t)>& task);

// As `parallel_for`, for tasks that call it themselves. The threads go to whichever level has
// enough tasks for them.
void parallel_for_outer(int64_t count, int64_t cost, const std::function<void(int64_t)>& task);

}  // namespace pointops
