// The instructions of wgmma.cuh. PTX wants every register of the sums spelled out, so these are
// macros.
#pragma once

#define POINTOPS_OPERANDS_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define POINTOPS_OPERANDS_64 \
  POINTOPS_OPERANDS_32       \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define POINTOPS_OPERANDS_96 \
  POINTOPS_OPERANDS_64       \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define POINTOPS_OPERANDS_128 \
  POINTOPS_OPERANDS_96        \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define POINTOPS_OPERANDS_160 \
  POINTOPS_OPERANDS_128       \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define POINTOPS_OPERANDS_192 \
  POINTOPS_OPERANDS_160       \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define POINTOPS_OPERANDS_224                                                                \
  POINTOPS_OPERANDS_192                                                                      \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, " \
  "%111"
#define POINTOPS_OPERANDS_256                                                              \
  POINTOPS_OPERANDS_224                                                                    \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, " \
  "%126, %127"

#define POINTOPS_FOUR(i) \
  "+f"(values[i]), "+f"(values[i + 1]), "+f"(values[i + 2]), "+f"(values[i + 3])
#define POINTOPS_SIXTEEN(i) \
  POINTOPS_FOUR(i), POINTOPS_FOUR(i + 4), POINTOPS_FOUR(i + 8), POINTOPS_FOUR(i + 12)
#define POINTOPS_SUMS_64 POINTOPS_SIXTEEN(0), POINTOPS_SIXTEEN(16)
#define POINTOPS_SUMS_96 POINTOPS_SUMS_64, POINTOPS_SIXTEEN(32)
#define POINTOPS_SUMS_128 POINTOPS_SUMS_96, POINTOPS_SIXTEEN(48)
#define POINTOPS_SUMS_192 POINTOPS_SUMS_128, POINTOPS_SIXTEEN(64), POINTOPS_SIXTEEN(80)
#define POINTOPS_SUMS_256 POINTOPS_SUMS_192, POINTOPS_SIXTEEN(96), POINTOPS_SIXTEEN(112)

// `tail` has the operands after the sums, which are the array `values`.
#define POINTOPS_WGMMA(columns, depth_and_types, tail, ...)                 \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns depth_and_types \
               " {" POINTOPS_OPERANDS_##columns "}, " tail ";"              \
               : POINTOPS_SUMS_##columns                                    \
               : __VA_ARGS__)

// These two do nothing unless `columns` is kColumns. The operands are `a` and `b`.
#define POINTOPS_HALVES(columns, tail)                                                         \
  if constexpr (kColumns == columns && std::is_same_v<Math, c10::Half>) {                      \
    POINTOPS_WGMMA(columns, "k16.f32.f16.f16", tail, "l"(a), "l"(b), "n"(int{kTransposed}));   \
  } else if constexpr (kColumns == columns) {                                                  \
    POINTOPS_WGMMA(columns, "k16.f32.bf16.bf16", tail, "l"(a), "l"(b), "n"(int{kTransposed})); \
  }
#define POINTOPS_TF32(columns, tail)                                                              \
  if constexpr (kColumns == columns) {                                                            \
    POINTOPS_WGMMA(columns, "k8.f32.tf32.tf32", tail, "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), \
                   "l"(b));                                                                       \
  }
