// The arguments that every op on one or two batches of clouds starts with.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>

#include "spatial/clouds.h"
#include "torch/checks.h"

namespace pointops {

// A checked batch of clouds. Its tensors are contiguous, and shaped as the caller gave them.
struct CloudBatch {
  at::Tensor points;        // (B, N, D), or (N, D) for one cloud or a packed batch.
  at::Tensor lengths;       // int64; undefined when every cloud is full.
  at::Tensor offsets = {};  // int64, (B + 1,); undefined unless packed.

  bool is_packed() const { return offsets.defined(); }
  int64_t capacity() const { return points.size(-2); }

  int64_t count() const {
    if (is_packed()) return offsets.size(0) - 1;
    return points.dim() == 3 ? points.size(0) : 1;
  }

  // (B,) or (), and (B, N) or (N,): the shapes of results.
  at::DimVector per_cloud() const {
    return is_packed() || points.dim() == 3 ? at::DimVector{count()} : at::DimVector{};
  }
  at::IntArrayRef per_point() const { return points.sizes().slice(0, points.dim() - 1); }

  template <typename T>
  Clouds<T> view() const {
    return {points.const_data_ptr<T>(),
            lengths.defined() ? lengths.const_data_ptr<int64_t>() : nullptr,
            static_cast<int>(count()),
            static_cast<int>(capacity()),
            static_cast<int>(points.size(-1)),
            is_packed() ? offsets.const_data_ptr<int64_t>() : nullptr};
  }
};

struct CloudPair {
  CloudBatch x, y;
};

// Raises unless kernels can count the `clouds`, and the points and axes of x and y, in an int.
void check_counts(const at::Tensor& x, const at::Tensor& y, int64_t clouds);

at::Tensor checked_lengths(const char* name, const std::optional<at::Tensor>& lengths,
                           Argument cloud);

// The arguments `lengths` and `offsets` of an op on one batch. Offsets on CUDA are checked by a
// kernel, which is queued here, ahead of any that trusts them.
CloudBatch checked_batch(Argument points, const std::optional<at::Tensor>& lengths,
                         const std::optional<at::Tensor>& offsets);

// If x and y are the same memory, so are their contiguous copies, which lets one BVH serve both.
CloudPair checked_pair(const at::Tensor& x, const at::Tensor& y,
                       const std::optional<at::Tensor>& x_lengths = std::nullopt,
                       const std::optional<at::Tensor>& y_lengths = std::nullopt,
                       const std::optional<at::Tensor>& x_offsets = std::nullopt,
                       const std::optional<at::Tensor>& y_offsets = std::nullopt);

// Warns if both clouds look like (B, D, N). `checked_pair` includes this.
void warn_if_transposed(Argument first, Argument second);

// How the losses of a batch's pairs become the result.
class Reduction {
 public:
  explicit Reduction(std::string_view name);

  at::Tensor apply(const at::Tensor& losses) const;

  // Checks the result's gradient, and expands it to one entry for each pair without a copy. The
  // gradient of a pair's loss is its entry times `factor`.
  at::Tensor broadcast(const at::Tensor& grad, const CloudBatch& clouds) const;
  double factor(const CloudBatch& clouds) const;

 private:
  bool keeps_pairs_;
  bool averages_;
};

}  // namespace pointops
