// The stereo volume and its backward pass: one matrix product for each row of the images.

#include <ATen/ops/empty.h>

#include "torch/checks.h"
#include "torch/define_op.h"

namespace pointops {
namespace {

// Returns the shape of the volume.
std::vector<int64_t> check_maps(const Tensor& fmap1, const Tensor& fmap2) {
  const Argument first{"fmap1", fmap1};
  check_features(first, first);
  check_shape(first, "(N, C, H, W1)", std::vector<int64_t>(4, kAnySize));
  check_device({"fmap2", fmap2}, first);
  check_same_type({"fmap2", fmap2}, first);
  check_shape({"fmap2", fmap2}, "(N, C, H, W2)",
              {fmap1.size(0), fmap1.size(1), fmap1.size(2), kAnySize});
  std::vector<int64_t> shape{fmap1.size(0), fmap1.size(2), fmap1.size(3), fmap2.size(3)};
  check_result_size("the maps' widths", shape);
  return shape;
}

// BLAS picks its kernel, and so its rounding, by strides and alignment. This makes both the same
// for every input.
Tensor packed(const Tensor& tensor) {
  const bool aligned = reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % 64 == 0;
  if (!aligned || !tensor.is_contiguous()) return tensor.clone(at::MemoryFormat::Contiguous);
  return tensor.view(-1).view(tensor.sizes());  // Axes of size 1 may have had any stride.
}

// A view of maps (N, C, H, W) as matrices (N, H, C, W).
Tensor by_row(const Tensor& maps) { return maps.transpose(1, 2); }

// out = scale * left @ right, for batches of (N, H) matrices. In a feature map the axes N and H
// cannot be merged into one without a copy, so this loops over the shorter of the two.
void multiply(const Tensor& out, const Tensor& left, const Tensor& right, double scale) {
  if (out.numel() == 0) return;
  const int axis = out.size(0) <= out.size(1) ? 0 : 1;
  // On the CPU only float32 and float64 are quick, and only with a contiguous result.
  const auto wide = out.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
  for (int64_t i = 0; i < out.size(axis); ++i) {
    const Tensor slice = out.select(axis, i);
    const Tensor a = left.select(axis, i);
    const Tensor b = right.select(axis, i);
    if (out.is_cuda() || (slice.is_contiguous() && out.scalar_type() == wide)) {
      slice.baddbmm_(a, b, 0, scale);
    } else {
      const Tensor product = at::empty(slice.sizes(), out.options().dtype(wide));
      slice.copy_(product.baddbmm_(a.to(wide), b.to(wide), 0, scale));
    }
  }
}

}  // namespace

Tensor stereo_volume(const Tensor& fmap1, const Tensor& fmap2, double scale) {
  const Tensor volume = at::empty(check_maps(fmap1, fmap2), fmap1.options());
  multiply(volume, by_row(packed(fmap1)).mT(), by_row(packed(fmap2)), scale);
  return volume;
}

Tensors2 stereo_volume_backward(const Tensor& grad, const Tensor& fmap1, const Tensor& fmap2,
                                double scale) {
  check_shape({"grad", grad}, check_maps(fmap1, fmap2));
  check_device({"grad", grad}, {"fmap1", fmap1});
  check_same_type({"grad", grad}, {"fmap1", fmap1});
  const Tensor volume_grad = packed(grad);
  const Tensor first = at::empty(fmap1.sizes(), fmap1.options());
  const Tensor second = at::empty(fmap2.sizes(), fmap2.options());
  multiply(by_row(first), by_row(packed(fmap2)), volume_grad.mT(), scale);
  multiply(by_row(second), by_row(packed(fmap1)), volume_grad, scale);
  return {first, second};
}

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<stereo_volume>(library,
                           "stereo_volume(Tensor fmap1, Tensor fmap2, float scale) -> Tensor");
  define_op<stereo_volume_backward>(library,
                                    "stereo_volume_backward(Tensor grad, Tensor fmap1, Tensor "
                                    "fmap2, float scale) -> (Tensor, Tensor)");
}

}  // namespace pointops
