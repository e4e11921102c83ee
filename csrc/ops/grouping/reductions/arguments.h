// The checks that the reductions' ATen functions share.
#pragma once

#include "ops/grouping/arguments.h"
#include "ops/grouping/reductions/reduce.h"

namespace pointops::grouping {

// Features (total, ...), seen as a matrix.
struct Matrix {
  int total;
  int channels;
  at::DimVector row_shape;

  explicit Matrix(Argument argument) {
    const at::IntArrayRef shape = argument.tensor.sizes();
    TORCH_CHECK_VALUE(!shape.empty(), argument.name, " must have shape (total, ...), got ()");
    row_shape = at::DimVector(shape.slice(1));
    check_count("rows of features", shape[0]);
    check_count("channels", c10::multiply_integers(row_shape));
    total = static_cast<int>(shape[0]);
    channels = static_cast<int>(c10::multiply_integers(row_shape));
  }

  bool is_empty() const { return total == 0 || channels == 0; }

  at::DimVector shape_with(int64_t rows) const {
    at::DimVector shape{rows};
    shape.append(row_shape);
    return shape;
  }
};

// Returns the contiguous index.
inline Tensor checked_index(const Tensor& index, int64_t size, bool allows_unused,
                            const Matrix& matrix, Argument first) {
  check_integer({"index", index}, first);
  check_shape({"index", index}, "(total,)", {matrix.total});
  TORCH_CHECK_VALUE(0 <= size && size <= kMaxCount, "size must lie in [0, ", kMaxCount, "], got ",
                    size);
  check_result_size("size", matrix.shape_with(size));
  check_range_on_cpu({"index", index}, allows_unused ? -1 : 0, size - 1);
  return index.contiguous();
}

inline IndexTable table_of(const Tensor& index, int64_t size, bool allows_unused) {
  return {indices_of(index), 1, static_cast<int>(size), static_cast<int>(index.numel()),
          allows_unused};
}

// Returns the contiguous offsets. CUDA's kernel asserts what their values must be.
inline Tensor checked_offsets(const Tensor& offsets, bool covers_all, const Matrix& matrix,
                              Argument first) {
  check_integer({"offsets", offsets}, first);
  TORCH_CHECK_VALUE(offsets.dim() == 1 && offsets.numel() > 0,
                    "offsets must have shape (B + 1,), got ", describe(offsets.sizes()));
  check_count("offsets", offsets.numel());
  check_result_size("offsets", matrix.shape_with(offsets.numel() - 1));
  Tensor contiguous = offsets.contiguous();
  if (!offsets.is_cpu()) return contiguous;
  const Indices values = indices_of(contiguous);
  const int64_t last = offsets.numel() - 1;
  for (int64_t i = 0; i <= last; ++i) {
    const bool is_pinned = covers_all && (i == 0 || i == last);
    const int64_t low = covers_all && i == last ? matrix.total : i == 0 ? 0 : values[i - 1];
    const int64_t high = is_pinned && i == 0 ? 0 : matrix.total;
    TORCH_CHECK_VALUE(low <= values[i] && values[i] <= high,
                      covers_all
                          ? "offsets must rise from 0 to the number of rows, "
                          : "offsets must never fall, and lie from 0 to the number of rows, ",
                      matrix.total, ", got ", values[i], " at position ", i);
  }
  return contiguous;
}

inline Segments segments_of(const Tensor& offsets, bool covers_all, const Matrix& matrix,
                            int* index) {
  return {indices_of(offsets), static_cast<int>(offsets.numel() - 1), matrix.total, covers_all,
          index};
}

// A tensor that a forward pass saved. Kernels check the values that they index with.
inline Tensor checked_record(Argument record, at::ScalarType type, at::IntArrayRef shape,
                             int64_t channels, Argument first) {
  check_device(record, first);
  TORCH_CHECK_TYPE(record.tensor.scalar_type() == type, record.name, " must be ", describe(type),
                   ", got ", describe(record.tensor.scalar_type()));
  check_shape(record, shape);
  return contiguous_and_aligned(record.tensor, channels);
}

}  // namespace pointops::grouping
