// The matrix products of a shared MLP in TF32, with its norms fused into them.
//
// A hidden stage's norm and ReLU are deferred: only its product is stored, and the kernels that
// read that apply both as they load it. The sums that the norm needs in each direction are taken by
// the product that makes their terms. Only CUDA has these kernels.
#pragma once

#include "core/transpose.h"
#include "ops/norm/norm.h"

namespace pointops::norm {

constexpr int kMostDeferredChannels = 512;  // Their norm's coefficients lie in shared memory.
constexpr int kMostProductRows = 1 << 29;   // So that a row past the end is still an int.

// Row-major, and perhaps only some columns of a wider matrix. No size is zero.
struct Matrix {
  float* values;
  int rows, columns, stride;
  bool is_packed;  // Whether its rows divide into aligned packs of 16 bytes.
};

// What a stage maps: `matrix` itself, or else `transform` of it.
struct Operand {
  Matrix matrix;
  bool is_deferred;
  Transform<float> transform;
};

// Each row of a product has `slots` rows of `matrix` added to it. With no slots, nothing is.
struct Addend {
  Matrix matrix{};
  IndexTable table{{}, 1, 1, 1};
  int slots = 0;
  const float* shares = nullptr;  // The weight of each slot, or null for ones.

  POINTOPS_INLINE float share(int slot) const {
    return shares != nullptr && slot >= 0 ? shares[slot] : 1;
  }
};

bool has_tf32(const Cuda& cuda);

// `result` is `input` times the transpose of `linear`, plus `addend`. Its statistics go to `sink`.
void map_forward(const Cuda& cuda, const Operand& input, const Matrix& linear, const Addend& addend,
                 const Matrix& result, const StatisticsSink<float>& sink);

// `result` is `grad` times `linear`. If `input` is deferred, this fills its norm's `sink` too.
void map_backward(const Cuda& cuda, const Matrix& grad, const Matrix& linear, const Operand& input,
                  const Matrix& result, const GradientSink<float>& sink);

// Writes the gradient of the addend's matrix in its place. The order of these sums varies.
void scatter_to_addend(const Cuda& cuda, const Matrix& grad, const Addend& addend);

// `result` is the transpose of `grad` times `input`.
void sum_outer_products(const Cuda& cuda, const Matrix& grad, const Operand& input,
                        const Matrix& result);

}  // namespace pointops::norm
