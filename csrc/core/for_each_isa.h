// Compiles the file named by POINTOPS_KERNELS once for each instruction set, after simd.h, in the
// namespaces pointops::portable, ::avx2 and ::avx512. `POINTOPS_CURRENT_ISA(f(a))` then calls the
// right `f`. Arm has only the portable one, which uses NEON there.
//
// That file includes only other `_simd.h` files. All else that it needs comes before this header,
// so that no shared inline function is ever compiled with instructions that the processor may lack.

#include <algorithm>
#include <array>
#include <cstring>
#include <string>
#include <utility>

#include "core/backend.h"
#include "core/isa.h"
#include "core/portable.h"

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define POINTOPS_PRAGMA(...) _Pragma(#__VA_ARGS__)
#ifdef __clang__
#define POINTOPS_BEGIN_TARGET(features) \
  POINTOPS_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define POINTOPS_END_TARGET POINTOPS_PRAGMA(clang attribute pop)
#else
#define POINTOPS_BEGIN_TARGET(features) \
  POINTOPS_PRAGMA(GCC push_options) POINTOPS_PRAGMA(GCC target(features))
#define POINTOPS_END_TARGET POINTOPS_PRAGMA(GCC pop_options)
#endif

// NOLINTBEGIN(readability-duplicate-include)
#if !defined(POINTOPS_ONLY_ISA) || POINTOPS_ONLY_ISA == 0
namespace pointops::portable {
#define POINTOPS_VECTOR_BYTES 16
#include "core/simd.h"
#include POINTOPS_KERNELS
#undef POINTOPS_VECTOR_BYTES
}  // namespace pointops::portable
#endif

#if !defined(POINTOPS_ONLY_ISA) || POINTOPS_ONLY_ISA == 1
POINTOPS_BEGIN_TARGET("avx2,fma")
namespace pointops::avx2 {
#define POINTOPS_VECTOR_BYTES 32
#include "core/simd.h"
#include POINTOPS_KERNELS
#undef POINTOPS_VECTOR_BYTES
}  // namespace pointops::avx2
POINTOPS_END_TARGET
#endif

#if !defined(POINTOPS_ONLY_ISA) || POINTOPS_ONLY_ISA == 2
POINTOPS_BEGIN_TARGET("avx2,fma,avx512f,avx512dq,avx512bw,avx512vl")
namespace pointops::avx512 {
#define POINTOPS_VECTOR_BYTES 64
#include "core/simd.h"
#include POINTOPS_KERNELS
#undef POINTOPS_VECTOR_BYTES
}  // namespace pointops::avx512
POINTOPS_END_TARGET
#endif
// NOLINTEND(readability-duplicate-include)

#ifndef POINTOPS_ONLY_ISA
#define POINTOPS_CURRENT_ISA(...)                      \
  (current_isa() == Isa::kAvx512 ? avx512::__VA_ARGS__ \
   : current_isa() == Isa::kAvx2 ? avx2::__VA_ARGS__   \
                                 : portable::__VA_ARGS__)
#elif POINTOPS_ONLY_ISA == 2
#define POINTOPS_CURRENT_ISA(...) avx512::__VA_ARGS__
#elif POINTOPS_ONLY_ISA == 1
#define POINTOPS_CURRENT_ISA(...) avx2::__VA_ARGS__
#else
#define POINTOPS_CURRENT_ISA(...) portable::__VA_ARGS__
#endif
