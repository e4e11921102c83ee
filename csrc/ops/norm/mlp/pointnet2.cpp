#include "ops/norm/mlp/pointnet2.h"

#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/custom_function.h>

#include "ops/norm/mlp/mlp.h"
#include "ops/norm/mlp/on_gpu.h"
#include "torch/define_op.h"
#include "torch/eager.h"

namespace pointops::norm {
namespace {

// The matrices may lie apart, as in the slice of channels that torch.cat's backward pass hands on.
bool has_dense_matrices_on_gpu(const Tensor& x) {
  return is_plain(x) && x.is_cuda() && x.dim() == 3 &&
         (x.is_contiguous() || (x.stride(2) == 1 && x.stride(1) == x.size(2)));
}

bool is_constant(const Tensor& x, at::ScalarType type) {
  return has_dense_matrices_on_gpu(x) && x.is_contiguous() && x.scalar_type() == type &&
         !(x.requires_grad() && at::GradMode::is_enabled());
}

// Between `part` (B, N, C) and the rows of `whole` (B, *, N) from `first` on.
void transpose_part(const Tensor& part, const Tensor& whole, int64_t first, bool to_whole) {
  const int64_t points = part.size(1), channels = part.size(2);
  const int bytes = static_cast<int>(part.element_size());
  void* rows = const_cast<void*>(part.const_data_ptr());
  void* planes =
      static_cast<char*>(const_cast<void*>(whole.const_data_ptr())) + first * points * bytes;
  const int64_t narrow = part.stride(0), wide = whole.stride(0);
  on_gpu(part, [&](const auto& cuda) {
    transpose_matrices(cuda, to_whole ? Transposition{part.size(0), points, channels, rows, planes,
                                                      narrow, wide, bytes}
                                      : Transposition{part.size(0), channels, points, planes, rows,
                                                      wide, narrow, bytes});
  });
}

struct JoinTransposed : torch::autograd::Function<JoinTransposed> {
  using Context = torch::autograd::AutogradContext;
  using Tensors = torch::autograd::variable_list;

  static Tensor forward(Context* context, at::TensorList parts) {
    std::vector<int64_t> starts{0};
    for (const Tensor& part : parts) starts.push_back(starts.back() + part.size(2));
    Tensor whole =
        at::empty({parts[0].size(0), starts.back(), parts[0].size(1)}, parts[0].options());
    for (size_t i = 0; i < parts.size(); ++i) transpose_part(parts[i], whole, starts[i], true);
    if (context != nullptr) context->saved_data["starts"] = std::move(starts);
    return whole;
  }

  static Tensors backward(Context* context, const Tensors& grad) {
    const Tensor& whole = grad[0];
    const auto starts = context->saved_data["starts"].toDimVector();
    Tensors parts;
    for (size_t i = 0; i + 1 < starts.size(); ++i) {
      const int64_t channels = starts[i + 1] - starts[i];
      if (is_backward_watched(whole) || !has_dense_matrices_on_gpu(whole)) {
        parts.push_back(whole.narrow(1, starts[i], channels).transpose(1, 2));
        continue;
      }
      parts.push_back(at::empty({whole.size(0), whole.size(2), channels}, whole.options()));
      transpose_part(parts.back(), whole, starts[i], false);
    }
    return parts;
  }
};

}  // namespace

MaybeTensor try_join_transposed(const std::vector<Tensor>& parts) {
  bool needs_grad = false;
  for (const Tensor& part : parts) {
    const bool fits = has_dense_matrices_on_gpu(part) && part.is_floating_point() &&
                      (part.element_size() == 2 || part.element_size() == 4) &&
                      part.options().type_equal(parts[0].options()) &&
                      part.device() == parts[0].device() &&
                      part.sizes().slice(0, 2) == parts[0].sizes().slice(0, 2);
    if (!fits) return {};
    needs_grad |= part.requires_grad();
  }
  if (parts.empty()) return {};
  return needs_grad && at::GradMode::is_enabled() ? JoinTransposed::apply(at::TensorList(parts))
                                                  : JoinTransposed::forward(nullptr, parts);
}

std::optional<Tensors2> try_fill_balls(const Tensor& xyz, const Tensor& centres,
                                       const Tensor& idx) {
  if (!is_constant(xyz, at::kFloat) || !is_constant(centres, at::kFloat) ||
      !is_constant(idx, at::kLong) || xyz.numel() == 0 || idx.numel() > INT32_MAX) {
    return {};
  }
  const auto size = [](const Tensor& x, int axis) { return static_cast<int>(x.size(axis)); };
  const Tensor filled = at::empty(idx.sizes(), idx.options().dtype(at::kInt));
  const Tensor offsets = at::empty({idx.size(0), idx.size(1), idx.size(2), 3}, xyz.options());
  on_gpu(xyz, [&](const auto& cuda) {
    fill_balls(cuda,
               {size(xyz, 0), size(xyz, 1), size(idx, 1), size(idx, 2), xyz.const_data_ptr<float>(),
                centres.const_data_ptr<float>(), idx.const_data_ptr<int64_t>(),
                filled.mutable_data_ptr<int>(), offsets.mutable_data_ptr<float>()});
  });
  return Tensors2(filled, offsets);
}

bool try_weigh_three(const Tensor& distances, const Tensor& idx, float least_sum) {
  if (!is_constant(distances, at::kFloat) || !is_constant(idx, at::kLong)) return false;
  on_gpu(idx, [&](const auto& cuda) {
    weigh_three(cuda, idx.numel() / 3, distances.mutable_data_ptr<float>(),
                idx.mutable_data_ptr<int64_t>(), least_sum);
  });
  return true;
}

}  // namespace pointops::norm
