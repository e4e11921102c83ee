#include "ops/stereo/stereo.h"

#include <ATen/ops/empty.h>

#include "torch/checks.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops {
namespace {

using stereo::Shape;

// `sizes` are a volume's: (N, H, W1, W2).
Shape checked_shape(at::IntArrayRef sizes, int64_t levels, int64_t radius) {
  TORCH_CHECK_VALUE(0 <= radius && radius <= stereo::kMaxRadius, "radius must lie in [0, ",
                    stereo::kMaxRadius, "], got ", radius);
  TORCH_CHECK_VALUE(1 <= levels && levels <= stereo::kMaxLevels, "num_levels must lie in [1, ",
                    stereo::kMaxLevels, "], got ", levels);
  TORCH_CHECK_VALUE(0 <= sizes[3] && sizes[3] <= stereo::kMaxWidth,
                    "the second image's width must be at most ", stereo::kMaxWidth, ", got ",
                    sizes[3]);
  const int64_t image_pixels = sizes[1] * sizes[2];
  check_count("pixels", std::max<int64_t>(sizes[0], 1) * image_pixels);
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  return {narrow(sizes[0] * image_pixels), narrow(image_pixels), narrow(sizes[3]), narrow(levels),
          narrow(radius)};
}

Shape checked_volume(const Tensor& volume, int64_t levels, int64_t radius) {
  check_features({"volume", volume}, {"volume", volume});
  check_shape({"volume", volume}, "(N, H, W1, W2)", std::vector<int64_t>(4, kAnySize));
  return checked_shape(volume.sizes(), levels, radius);
}

std::vector<int64_t> coarse_shape(at::IntArrayRef sizes, const Shape& shape) {
  return {sizes[0], sizes[1], sizes[2], shape.coarse_start(shape.levels)};
}

std::vector<int64_t> samples_shape(at::IntArrayRef sizes, const Shape& shape) {
  return {sizes[0], int64_t{shape.levels} * shape.side(), sizes[1], sizes[2]};
}

// These two return a contiguous tensor.
Tensor checked_like(Argument argument, Argument first, at::IntArrayRef shape) {
  check_device(argument, first);
  check_same_type(argument, first);
  check_shape(argument, shape);
  return argument.tensor.contiguous();
}

Tensor checked_coords(const Tensor& coords, Argument first, at::IntArrayRef sizes) {
  check_device({"coords", coords}, first);
  check_floating({{"coords", coords}});
  check_shape({"coords", coords}, "(N, 1, H, W1)", {sizes[0], 1, sizes[1], sizes[2]});
  return coords.contiguous();
}

stereo::Coords coords_of(const Tensor& contiguous) {
  return {contiguous.const_data_ptr(), contiguous.scalar_type() == at::kDouble};
}

// The checked, contiguous arguments of a lookup.
struct StereoLookup {
  Shape shape;
  Tensor volume, coarse, coords;

  template <typename F>
  stereo::Pyramid<F> pyramid() const {
    return {volume.const_data_ptr<F>(), coarse.const_data_ptr<F>(),
            shape.coarse_start(shape.levels)};
  }
};

StereoLookup checked_lookup(const Tensor& volume, const Tensor& coords, const Tensor& coarse,
                            int64_t levels, int64_t radius) {
  const Argument first{"volume", volume};
  const Shape shape = checked_volume(volume, levels, radius);
  return {shape, volume.contiguous(),
          checked_like({"coarse", coarse}, first, coarse_shape(volume.sizes(), shape)),
          checked_coords(coords, first, volume.sizes())};
}

// The gradient of a volume of these `sizes`, from up to kMaxLookups lookups.
Tensor volume_grad_of(at::TensorList grads, at::TensorList coords, at::IntArrayRef sizes,
                      const Shape& shape, Argument first) {
  std::vector<std::pair<Tensor, Tensor>> lookups;
  lookups.reserve(grads.size());
  for (size_t i = 0; i < grads.size(); ++i) {
    lookups.emplace_back(checked_like({"grad", grads[i]}, first, samples_shape(sizes, shape)),
                         checked_coords(coords[i], first, sizes));
  }
  const Tensor volume_grad = at::empty(sizes, first.tensor.options());
  dispatch_features(volume_grad, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    stereo::LookupGrads<F> all{};
    for (const auto& lookup : lookups)
      all.lookups[all.count++] = {lookup.first.const_data_ptr<F>(), coords_of(lookup.second)};
    stereo::volume_backward(backend, shape, all, volume_grad.mutable_data_ptr<F>());
  });
  return volume_grad;
}

}  // namespace

Tensor stereo_pool(const Tensor& volume, int64_t levels) {
  const Shape shape = checked_volume(volume, levels, 0);
  const Tensor coarse = at::empty(coarse_shape(volume.sizes(), shape), volume.options());
  if (coarse.numel() == 0) return coarse;
  const Tensor contiguous = volume.contiguous();
  dispatch_features(volume, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    stereo::pool(backend, shape, contiguous.const_data_ptr<F>(), coarse.mutable_data_ptr<F>());
  });
  return coarse;
}

Tensor stereo_lookup(const Tensor& volume, const Tensor& coords, const Tensor& coarse,
                     int64_t levels, int64_t radius) {
  const StereoLookup lookup = checked_lookup(volume, coords, coarse, levels, radius);
  const auto sizes = samples_shape(volume.sizes(), lookup.shape);
  check_result_size("radius", sizes);
  const Tensor samples = at::empty(sizes, volume.options());
  dispatch_features(volume, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    stereo::look_up(backend, lookup.shape, lookup.pyramid<F>(), coords_of(lookup.coords),
                    samples.mutable_data_ptr<F>());
  });
  return samples;
}

Tensor stereo_lookups_backward(at::TensorList grads, at::TensorList coords, c10::SymInt width2,
                               int64_t levels, int64_t radius) {
  TORCH_CHECK_VALUE(!grads.empty() && grads.size() == coords.size(),
                    "grads and coords must be as many, and at least one, got ", grads.size(),
                    " and ", coords.size());
  const Argument first{"grad", grads[0]};
  check_features(first, first);
  check_shape(first, "(N, samples, H, W1)", std::vector<int64_t>(4, kAnySize));
  const std::vector<int64_t> sizes{grads[0].size(0), grads[0].size(2), grads[0].size(3),
                                   width2.expect_int()};
  const Shape shape = checked_shape(sizes, levels, radius);
  check_result_size("width2", sizes);
  Tensor total;
  for (size_t begin = 0; begin < grads.size(); begin += stereo::kMaxLookups) {
    const size_t count = std::min<size_t>(stereo::kMaxLookups, grads.size() - begin);
    const Tensor part =
        volume_grad_of(grads.slice(begin, count), coords.slice(begin, count), sizes, shape, first);
    total = total.defined() ? total.add_(part) : part;
  }
  return total;
}

Tensor stereo_lookup_backward(const Tensor& grad, const Tensor& coords, c10::SymInt width2,
                              int64_t levels, int64_t radius) {
  return stereo_lookups_backward(grad, coords, std::move(width2), levels, radius);
}

Tensor stereo_lookup_coords_backward(const Tensor& grad, const Tensor& volume, const Tensor& coords,
                                     const Tensor& coarse, int64_t levels, int64_t radius) {
  const StereoLookup lookup = checked_lookup(volume, coords, coarse, levels, radius);
  const Tensor contiguous =
      checked_like({"grad", grad}, {"volume", volume}, samples_shape(volume.sizes(), lookup.shape));
  const auto type = volume.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
  const Tensor coord_grads = at::empty(coords.sizes(), volume.options().dtype(type));
  dispatch_features(volume, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    stereo::coords_backward<F>(backend, lookup.shape, lookup.pyramid<F>(),
                               {contiguous.const_data_ptr<F>(), coords_of(lookup.coords)},
                               coord_grads.mutable_data_ptr<Accumulator<F>>());
  });
  return coord_grads.to(coords.scalar_type());
}

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<stereo_pool>(library, "stereo_pool(Tensor volume, int num_levels) -> Tensor");
  define_op<stereo_lookup>(library,
                           "stereo_lookup(Tensor volume, Tensor coords, Tensor coarse, int "
                           "num_levels, int radius) -> Tensor");
  define_op<stereo_lookup_backward>(library,
                                    "stereo_lookup_backward(Tensor grad, Tensor coords, SymInt "
                                    "width2, int num_levels, int radius) -> Tensor");
  define_op<stereo_lookups_backward>(library,
                                     "stereo_lookups_backward(Tensor[] grads, Tensor[] coords, "
                                     "SymInt width2, int num_levels, int radius) -> Tensor");
  define_op<stereo_lookup_coords_backward>(
      library,
      "stereo_lookup_coords_backward(Tensor grad, Tensor volume, Tensor coords, Tensor coarse, int "
      "num_levels, int radius) -> Tensor");
}

}  // namespace pointops
