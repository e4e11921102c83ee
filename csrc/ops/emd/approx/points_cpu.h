// The data layouts of the approximate EMD's CPU kernels.
#pragma once

#include <algorithm>

#include "ops/emd/approx/approx.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace pointops::emd {

constexpr int kWidestVector = 16;

// Rows of one value for each point, zeroed, and padded so that any vector that starts at a point
// can be loaded.
template <typename T>
class PaddedRows {
 public:
  PaddedRows(Scratch& scratch, int rows, int points)
      : stride_(round_up(points, kWidestVector) + kWidestVector),
        values_(scratch.take<T>(rows * stride_)) {
    std::fill_n(values_, rows * stride_, T{0});
  }

  T* operator[](int row) const { return values_ + row * stride_; }

 private:
  int64_t stride_;
  T* values_;
};

// The points of one cloud that still take part, in Hilbert order, as a structure of arrays.
template <typename T>
struct CpuPoints {
  int count;
  int dims;
  int* index;  // Each point's row in the input.
  PaddedRows<T> coords;
  PaddedRows<T> mass_and_scaling;

  T* mass() const { return mass_and_scaling[0]; }
  T* scaling() const { return mass_and_scaling[1]; }
};

// Whether points lie so close to `origin` that denormal squared distances matter.
template <typename T>
bool are_tiny(const T* origin, const T* points, int64_t count, int dims) {
  const T limit = std::sqrt(std::numeric_limits<T>::min()) / std::numeric_limits<T>::epsilon();
  for (int64_t i = 0; i < count * dims; ++i) {
    if (!(std::abs(points[i] - origin[i % dims]) < limit)) return false;
  }
  return true;
}

// Distant points give many denormal products, and x86 takes about a hundred cycles for each.
class FlushDenormals {
 public:
#ifdef __x86_64__
  explicit FlushDenormals(bool flush = true) {
    _mm_setcsr(before_ | (flush ? _MM_FLUSH_ZERO_ON : 0));
  }
  ~FlushDenormals() { _mm_setcsr(before_); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
  unsigned before_ = _mm_getcsr();
#else
  explicit FlushDenormals(bool /*flush*/ = true) {}
#endif
};

// One pass over one pair.
template <typename T>
struct CpuPass {
  Pass<T> pass;
  const CpuPoints<T>& targets;
  const CpuPoints<T>& sources;
  T* grads;      // (N, D), to add to. Null when not wanted, as are the scalings.
  T* costs;      // (M,), in input order.
  T* scalings;   // (N,), for this round.
  bool is_tiny;  // See `are_tiny`.
};

}  // namespace pointops::emd
