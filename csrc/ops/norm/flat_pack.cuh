// Packs of a tensor that is addressed as one long array.
#pragma once

#include "core/pack.cuh"

namespace pointops::norm {

// Offsets count packs. Single values are read and written in the type of their sums.
template <typename T, int kWidth>
struct FlatPack : Pack<T, kWidth> {
  // As plain bits, a pack of halves or bytes moves in one instruction and stays packed in
  // registers.
  static constexpr int kBytes = sizeof(T) * kWidth;
  using Bits = std::conditional_t<
      kBytes == 16, uint4,
      std::conditional_t<kBytes == 8, uint2,
                         std::conditional_t<kBytes == 4, uint32_t, Pack<T, kWidth>>>>;

  // A pack that does not exist reads as zeros.
  static __device__ FlatPack load(const T* tensor, int64_t offset, bool exists) {
    Bits bits{};
    if (exists) bits = reinterpret_cast<const Bits*>(tensor)[offset];
    FlatPack pack;
    memcpy(&pack, &bits, kBytes);
    return pack;
  }

  static __device__ FlatPack load(const T* tensor, int64_t offset) {
    return load(tensor, offset, offset >= 0);
  }

  __device__ void store(T* tensor, int64_t offset) const {
    Bits bits;
    memcpy(&bits, this, kBytes);
    reinterpret_cast<Bits*>(tensor)[offset] = bits;
  }

  __device__ Accumulator<T> operator[](int i) const {
    return static_cast<Accumulator<T>>(this->values[i]);
  }
  __device__ void set(int i, Accumulator<T> value) { this->values[i] = static_cast<T>(value); }
};

}  // namespace pointops::norm
