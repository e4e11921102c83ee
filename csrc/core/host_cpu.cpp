#include <utility>

#include "core/host.h"

namespace pointops {

Host& host() {
  static Host lent{};
  return lent;
}

Scratch::Scratch() : allocator_(nullptr) {}

void* Scratch::take_bytes(size_t bytes) {
  return blocks_.emplace_back(host().allocate(allocator_, bytes)).get();
}

DeviceCaps exchange_device_caps(const DeviceCaps& caps) { return std::exchange(device_caps, caps); }

}  // namespace pointops
