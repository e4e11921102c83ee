// Vector loads and stores of a matrix's rows. A pack is the piece of a row that one thread owns: 16
// bytes if the row divides into those, or else one channel.
#pragma once

#include <cstring>

#include "core/features.h"

namespace pointops {

// A matrix that is read in packs of this size must start at a multiple of it.
constexpr int kPackBytes = 16;

template <typename T, int kWidth>
struct alignas(smaller<size_t>(sizeof(T) * kWidth, kPackBytes)) Pack {
  T values[kWidth];

  template <typename From>
  __device__ void add(const Pack<From, kWidth>& other, T weight = 1) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values[i] += weight * static_cast<T>(other.values[i]);
  }

  template <typename To>
  __device__ Pack<To, kWidth> to() const {
    Pack<To, kWidth> converted;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      converted.values[i] = static_cast<To>(static_cast<Accumulator<To>>(values[i]));
    }
    return converted;
  }
};

// Calls `body` with the channels in a pack, as a compile-time value.
template <typename F, typename Body>
void with_pack_width(int channels, Body&& body) {
  constexpr int kFullWidth = kPackBytes / sizeof(F);
  with_constant<kFullWidth, 1>(channels % kFullWidth == 0 ? kFullWidth : 1, body);
}

// One pack of every row of a matrix.
template <int kWidth>
struct Column {
  int pack;
  int packs;  // In a row.

  // Unsigned, so that it takes one multiply-add.
  __device__ uint64_t offset_of(unsigned row) const {
    return uint64_t{row} * static_cast<unsigned>(packs) + static_cast<unsigned>(pack);
  }

  // Row -1 reads as zeros.
  template <typename T>
  __device__ Pack<T, kWidth> load(const T* matrix, int row) const {
    using Result = Pack<T, kWidth>;
    // As plain bits, a pack of halves moves in one instruction and stays packed in registers.
    using Bits = std::conditional_t<sizeof(Result) == sizeof(uint4), uint4, Result>;
    Bits bits{};
    if (row >= 0) bits = reinterpret_cast<const Bits*>(matrix)[offset_of(row)];
    Result result;
    memcpy(&result, &bits, sizeof(result));
    return result;
  }

  template <typename T>
  __device__ void store(T* matrix, int row, const Pack<T, kWidth>& values) const {
    using Bits = std::conditional_t<sizeof(values) == sizeof(uint4), uint4, Pack<T, kWidth>>;
    Bits bits;
    memcpy(&bits, &values, sizeof(bits));
    reinterpret_cast<Bits*>(matrix)[offset_of(row)] = bits;
  }
};

}  // namespace pointops
