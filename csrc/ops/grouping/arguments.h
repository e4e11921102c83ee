// The checks and shapes of ops that take features and a table of indices into them.
#pragma once

#include "ops/grouping/grouping.h"
#include "torch/checks.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops::grouping {

// Checks the indices against the shape of the features, which is all that a backward pass has.
inline void check_indices(const Tensor& idx, at::IntArrayRef features_shape, Argument first) {
  check_integer({"idx", idx}, first);
  TORCH_CHECK_VALUE(features_shape.size() == 2 || features_shape.size() == 3,
                    "features must have shape (B, N, C) or (total, C), got ",
                    describe(features_shape));
  const bool is_padded = features_shape.size() == 3;
  const int64_t clouds = is_padded ? features_shape[0] : 1;
  const int64_t rows_per_cloud = features_shape[is_padded ? 1 : 0];
  TORCH_CHECK_VALUE(!is_padded || (idx.dim() >= 1 && idx.size(0) == clouds),
                    "idx must have shape (B, ...), here (", clouds, ", ...), got ",
                    describe(idx.sizes()));
  check_count("indices", idx.numel());
  check_count("channels", features_shape.back());
  check_count("rows of features", rows_per_cloud);
  check_count("rows of features", clouds * rows_per_cloud);
  check_range_on_cpu({"idx", idx}, -1, rows_per_cloud - 1);
}

inline void check_has_neighbor_axis(const Tensor& idx, at::IntArrayRef features_shape) {
  const bool is_padded = features_shape.size() == 3;
  TORCH_CHECK_VALUE(idx.dim() >= (is_padded ? 2 : 1), "idx must have shape ",
                    is_padded ? "(B, ..., K)" : "(..., K)", ", got ", describe(idx.sizes()));
}

inline at::ScalarType accumulator_type(const Tensor& features) {
  return features.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
}

inline at::DimVector interpolated_shape(const Tensor& idx, at::IntArrayRef features_shape) {
  at::DimVector shape(idx.sizes());
  shape.back() = features_shape.back();
  return shape;
}

// `idx` is contiguous and not empty.
inline Layout layout_of(const Tensor& idx, at::IntArrayRef features_shape,
                        int64_t slots_per_query) {
  const bool is_padded = features_shape.size() == 3;
  const int64_t clouds = is_padded ? features_shape[0] : 1;
  return {
      {indices_of(idx), static_cast<int>(clouds),
       static_cast<int>(features_shape[is_padded ? 1 : 0]), static_cast<int>(idx.numel() / clouds)},
      static_cast<int>(slots_per_query),
      static_cast<int>(features_shape.back())};
}

// `rows` may have any shape, with `channels` entries to a row.
inline Tensor contiguous_and_aligned(const Tensor& rows, int64_t channels) {
  const Tensor packed = rows.contiguous();
  const bool is_misaligned = channels * rows.element_size() % kAlignment == 0 &&
                             reinterpret_cast<uintptr_t>(packed.const_data_ptr()) % kAlignment != 0;
  return is_misaligned ? packed.clone() : packed;
}

inline Tensor contiguous_and_aligned(const Tensor& rows) {
  return contiguous_and_aligned(rows, rows.size(-1));
}

}  // namespace pointops::grouping
