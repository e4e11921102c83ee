#include "core/backend.h"

#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <atomic>

namespace pointops {

Scratch::Scratch() : allocator_(c10::GetCPUAllocator()) {}

void* Scratch::take_bytes(size_t bytes) {
  auto block = std::make_shared<c10::DataPtr>(allocator_->allocate(bytes));
  blocks_.push_back(block);
  return block->get();
}

int thread_count() { return at::get_num_threads(); }

void parallel_for(int64_t count, int64_t cost, const std::function<void(int64_t)>& task) {
  constexpr int64_t kMinCostPerThread = 1 << 15;  // Operations: about the cost of waking one.
  const int64_t grain = std::max<int64_t>(1, kMinCostPerThread / std::max<int64_t>(cost, 1));
  std::atomic<int64_t> next{0};
  at::parallel_for(0, count, grain, [&](int64_t /*begin*/, int64_t /*end*/) {
    for (int64_t first = next.fetch_add(grain); first < count; first = next.fetch_add(grain)) {
      for (int64_t i = first; i < std::min(first + grain, count); ++i) task(i);
    }
  });
}

void parallel_for_outer(int64_t count, int64_t cost, const std::function<void(int64_t)>& task) {
  if (count >= at::get_num_threads()) return parallel_for(count, cost, task);
  for (int64_t i = 0; i < count; ++i) task(i);
}

}  // namespace pointops
