// A bump allocator, for code that needs many arrays from one block of global or shared memory.
#pragma once

#include "core/portable.h"

namespace pointops {

// Lays arrays out one after another. Given no memory, it only adds up the bytes that they need.
class Arena {
 public:
  POINTOPS_INLINE explicit Arena(char* memory) : memory_(memory) {}

  template <typename T>
  POINTOPS_INLINE T* take(int64_t count) {
    T* values = memory_ == nullptr ? nullptr : reinterpret_cast<T*>(memory_ + bytes_);
    bytes_ += (count * int64_t{sizeof(T)} + kAlignment - 1) & -kAlignment;
    return values;
  }

  POINTOPS_INLINE int64_t bytes() const { return bytes_; }

 private:
  static constexpr int64_t kAlignment = 64;

  char* memory_;
  int64_t bytes_ = 0;
};

}  // namespace pointops
