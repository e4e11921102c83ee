// The few helpers that host and device code share.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#ifdef __CUDACC__
#undef NDEBUG  // Device assertions guard memory, so release builds keep them.
#include <cassert>
#define POINTOPS_INLINE __host__ __device__ __forceinline__
#define POINTOPS_NOINLINE __host__ __device__ __noinline__
#define POINTOPS_UNROLL _Pragma("unroll")
#define POINTOPS_NO_UNROLL _Pragma("unroll 1")
#else
#define POINTOPS_INLINE inline __attribute__((always_inline))
#define POINTOPS_NOINLINE __attribute__((noinline))
#define POINTOPS_UNROLL _Pragma("GCC unroll 32")
#define POINTOPS_NO_UNROLL
#endif

// Checks a value that lives on the GPU. For CPU tensors the op has checked it before the kernel.
#ifdef __CUDA_ARCH__
#define POINTOPS_DEVICE_ASSERT(condition, message) assert((condition) && message)
#else
#define POINTOPS_DEVICE_ASSERT(condition, message)
#endif

namespace pointops {

template <typename T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

template <typename T>
constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();

template <typename Int>
POINTOPS_INLINE constexpr Int ceil_div(Int value, int divisor) {
  return (value + divisor - 1) / divisor;
}

// ceil_div by 2^bits, which cannot overflow.
POINTOPS_INLINE constexpr int ceil_shift(int value, int bits) { return ((value - 1) >> bits) + 1; }

template <typename Int>
POINTOPS_INLINE constexpr Int round_up(Int value, int step) {
  return ceil_div(value, step) * step;
}

// Integer division by way of a float reciprocal: floor(value / n), given `inverse` = 1 / n. It is
// exact for values below 2^21, and far quicker than a division.
POINTOPS_INLINE int small_quotient(int value, float inverse) {
  return static_cast<int>((static_cast<float>(value) + 0.5F) * inverse);
}

// The base-2 logarithm, rounded up, for constants.
POINTOPS_INLINE constexpr int bits_for(int64_t count) {
  int bits = 0;
  while ((int64_t{1} << bits) < count) ++bits;
  return bits;
}

// The same in one instruction, for a count that is not a constant.
POINTOPS_INLINE int ceil_log2(int count) {
  if (count <= 1) return 0;
#ifdef __CUDA_ARCH__
  return 32 - __clz(count - 1);
#else
  return 32 - __builtin_clz(count - 1);
#endif
}

POINTOPS_INLINE int count_bits(uint32_t word) {
#ifdef __CUDA_ARCH__
  return __popc(word);
#else
  return __builtin_popcount(word);
#endif
}

// The position of the lowest set bit, or -1.
POINTOPS_INLINE int lowest_bit(uint32_t word) {
#ifdef __CUDA_ARCH__
  return __ffs(word) - 1;
#else
  return __builtin_ffs(static_cast<int>(word)) - 1;
#endif
}

// By value, unlike std::min and std::max, so that device code can pass constants.
template <typename T>
POINTOPS_INLINE constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
POINTOPS_INLINE constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

// Turns infinities into NaN, which fails every comparison and so needs no test in a hot loop.
template <typename T>
POINTOPS_INLINE T finite_or_nan(T value) {
  return std::isfinite(value) ? value : kNaN<T>;
}

// Turns a run-time value into a template argument: calls `body` with the listed constant that
// equals `value`, or with the last one if none does.
template <auto kFirst, auto... kRest, typename Body>
void with_constant(decltype(kFirst) value, Body&& body) {
  if constexpr (sizeof...(kRest) > 0) {
    if (value != kFirst) return with_constant<kRest...>(value, body);
  }
  body(std::integral_constant<decltype(kFirst), kFirst>{});
}

}  // namespace pointops
