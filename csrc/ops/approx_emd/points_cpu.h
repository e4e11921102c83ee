// What the CPU kernels of the EMD work on.
#pragma once

#include <algorithm>

#include "ops/approx_emd/approx_emd.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace pointops::emd {

constexpr int kWidestVector = 16;

// Rows of one value for each point, zeroed, and padded so that any vector that starts at a point
// can be loaded.
template <typename T>
class Rows {
 public:
  Rows(Scratch& scratch, int rows, int points)
      : stride_(round_up(points, kWidestVector) + kWidestVector),
        values_(scratch.take<T>(rows * stride_)) {
    std::fill_n(values_, rows * stride_, T{0});
  }

  T* operator[](int row) const { return values_ + row * stride_; }

 private:
  int64_t stride_;
  T* values_;
};

// The points of one cloud that are still in play, in curve order.
template <typename T>
struct CpuPoints {
  int count;
  int dims;
  int* index;  // In the cloud as given.
  Rows<T> at;
  Rows<T> holdings;

  T* mass() const { return holdings[0]; }
  T* potential() const { return holdings[1]; }
};

// Far points make many products too small to be normal, and x86 takes a hundred cycles for each.
class FlushDenormals {
#ifdef __x86_64__
 public:
  FlushDenormals() { _mm_setcsr(before_ | _MM_FLUSH_ZERO_ON); }
  ~FlushDenormals() { _mm_setcsr(before_); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
  unsigned before_ = _mm_getcsr();
#endif
};

// One pass over one pair.
template <typename T>
struct CpuPass {
  Pass<T> pass;
  const CpuPoints<T>& owners;
  const CpuPoints<T>& sources;
  T* grads;       // (N, D), to add to. Null when not wanted, as are the potentials.
  T* costs;       // (M,), by index as given.
  T* potentials;  // (N,), for this round.
};

}  // namespace pointops::emd
