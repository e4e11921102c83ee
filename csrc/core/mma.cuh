// The tensor cores' matrix product, and asynchronous copies to shared memory.
//
// `mma` adds the product of 16 rows and 8 columns, over 32 bytes of each, to a warp's 16 x 8 sums.
// Counted in 32-bit words, the operands lie alike in every type. Lane 4 * g + t holds
//
//   a: word t of rows g and g + 8, and then word t + 4 of both
//   b: words t and t + 4 of column g
//   c: columns 2 * t and 2 * t + 1 of row g, and then of row g + 8
//
// A product does not depend on the order of its terms, and rows and columns may stand for any
// channels. So the kernels choose orders in which each lane reads and writes whole vectors.
#pragma once

#include "core/features.h"
#include "core/warp.cuh"

namespace pointops {

// Stands for float32 features that may be rounded to TF32.
struct Tf32 {};

// The type in memory, for each type of arithmetic.
template <typename Math>
using Stored = std::conditional_t<std::is_same_v<Math, Tf32>, float, Math>;

__device__ inline int lane_group() { return lane_index() / 4; }
__device__ inline int lane_in_group() { return lane_index() % 4; }

template <int kCount>
struct alignas(smaller(4 * kCount, 16)) Words {
  uint32_t values[kCount];
};

#define POINTOPS_MMA(shape_and_types, c, a, b0, b1)    \
  asm("mma.sync.aligned." shape_and_types              \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "   \
      "{%0,%1,%2,%3};"                                 \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

__device__ inline uint32_t round_to_tf32(uint32_t bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

// What is left of a float32 when the tensor cores ignore its last 13 bits.
__device__ inline uint32_t tf32_remainder(uint32_t bits) {
  return __float_as_uint(__uint_as_float(bits) - __uint_as_float(bits & 0xffffe000));
}

// Before Ampere only float16 has this, and the host sends the other types down the plain path.
template <typename Math>
__device__ void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<Math, c10::Half>) {
    POINTOPS_MMA("m16n8k16.row.col.f32.f16.f16", c, a, b0, b1);
  } else if constexpr (std::is_same_v<Math, c10::BFloat16>) {
    POINTOPS_MMA("m16n8k16.row.col.f32.bf16.bf16", c, a, b0, b1);
  } else if constexpr (std::is_same_v<Math, Tf32>) {
    const uint32_t rounded[] = {round_to_tf32(a[0]), round_to_tf32(a[1]), round_to_tf32(a[2]),
                                round_to_tf32(a[3])};
    POINTOPS_MMA("m16n8k8.row.col.f32.tf32.tf32", c, rounded, round_to_tf32(b0), round_to_tf32(b1));
  } else {
    // Full float32 from three TF32 products (Ootomo and Yokota, 2022). The tensor cores round their
    // sums towards zero, which would add up to a bias, so the running sum is kept outside them.
    const uint32_t rest[] = {tf32_remainder(a[0]), tf32_remainder(a[1]), tf32_remainder(a[2]),
                             tf32_remainder(a[3])};
    float term[4] = {};
    POINTOPS_MMA("m16n8k8.row.col.f32.tf32.tf32", term, rest, b0, b1);
    POINTOPS_MMA("m16n8k8.row.col.f32.tf32.tf32", term, a, tf32_remainder(b0), tf32_remainder(b1));
    POINTOPS_MMA("m16n8k8.row.col.f32.tf32.tf32", term, a, b0, b1);
#pragma unroll
    for (int i = 0; i < 4; ++i) c[i] += term[i];
  }
#elif __CUDA_ARCH__ >= 750
  if constexpr (std::is_same_v<Math, c10::Half>) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
          "{%0,%1,%2,%3};"
          : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
          : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b0 : b1));
    }
  }
#endif
}

#undef POINTOPS_MMA

__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// Copies 16 bytes, or writes zeros without reading. Before Ampere it is done when it returns.
__device__ inline void copy_async(unsigned shared, const void* global, bool exists = true) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared), "l"(global),
               "r"(exists ? 16 : 0)
               : "memory");
#else
  *static_cast<uint4*>(__cvta_shared_to_generic(shared)) =
      exists ? *static_cast<const uint4*>(global) : uint4{};
#endif
}

__device__ inline void prefetch(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

// Ends a group of this thread's copies.
__device__ inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's groups but the last kPending.
template <int kPending>
__device__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

}  // namespace pointops
