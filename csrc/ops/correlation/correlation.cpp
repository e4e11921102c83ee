#include "ops/correlation/correlation.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "ops/correlation/arguments.h"

namespace pointops {
namespace {

using correlation::accumulator_options;
using correlation::check_like;
using correlation::checked_pyramid;
using correlation::CheckedLookup;
using correlation::Lookup;
using correlation::Pyramid;

CheckedLookup checked_volume_lookup(const Tensor& volume, const Tensor& coords, int64_t radius) {
  check_features({"volume", volume}, {"volume", volume});
  check_shape({"volume", volume}, "(N, H1, W1, H2, W2)", std::vector<int64_t>(5, kAnySize));
  return {coords, {"volume", volume}, volume.sizes().slice(0, 3), volume.sizes().slice(3), 1,
          radius};
}

struct StoredVolume {
  Tensor values;
  int64_t cells;

  template <typename F>
  correlation::Volume<F> view() const {
    return {values.const_data_ptr<F>(), cells};
  }
};

template <typename Source>
Tensor samples(const CheckedLookup& checked, const Source& source, const Tensor& like,
               at::IntArrayRef shape) {
  check_result_size("radius", shape);
  const Tensor result = at::empty(shape, like.options());
  dispatch_features(like, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    correlation::look_up(backend, checked.lookup(), source.template view<F>(),
                         correlation::Output<F>{result.mutable_data_ptr<F>(), nullptr, nullptr});
  });
  return result;
}

template <typename Source>
Tensor coord_grads(const CheckedLookup& checked, const Source& source, const Tensor& grad) {
  const Lookup& lookup = checked.lookup();
  const Tensor contiguous = grad.contiguous();
  const Tensor partial_sums =
      at::zeros({partial_sum_count(lookup), lookup.pairs, 2, lookup.height, lookup.width},
                accumulator_options(grad));
  dispatch_features(grad, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    correlation::look_up(backend, lookup, source.template view<F>(),
                         correlation::Output<F>{nullptr, contiguous.const_data_ptr<F>(),
                                                partial_sums.mutable_data_ptr<Accumulator<F>>()});
  });
  return partial_sums.sum(0).to(checked.coords().scalar_type());
}

StoredVolume one_level(const Tensor& volume) {
  return {volume.contiguous(), volume.size(3) * volume.size(4)};
}

}  // namespace

Tensor corr_index(const Tensor& volume, const Tensor& coords, int64_t radius) {
  const CheckedLookup checked = checked_volume_lookup(volume, coords, radius);
  return samples(checked, one_level(volume), volume, checked.index_shape());
}

Tensor corr_index_backward(const Tensor& grad, const Tensor& volume, const Tensor& coords,
                           int64_t radius) {
  const CheckedLookup checked = checked_volume_lookup(volume, coords, radius);
  check_like({"grad", grad}, {"volume", volume}, checked.index_shape());
  const Tensor contiguous = grad.contiguous();
  const Tensor volume_grad = at::empty(volume.sizes(), volume.options());
  dispatch_features(volume, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    correlation::volume_backward(backend, checked.lookup(), contiguous.const_data_ptr<F>(),
                                 volume_grad.mutable_data_ptr<F>());
  });
  return volume_grad;
}

Tensor corr_index_coords_backward(const Tensor& grad, const Tensor& volume, const Tensor& coords,
                                  int64_t radius) {
  const CheckedLookup checked = checked_volume_lookup(volume, coords, radius);
  check_like({"grad", grad}, {"volume", volume}, checked.index_shape());
  return coord_grads(checked, one_level(volume), grad);
}

Tensor corr_lookup(const Tensor& maps1, const Tensor& maps2, const Tensor& coords,
                   const MaybeTensor& frames, const MaybeTensor& volume, c10::SymInt height2,
                   c10::SymInt width2, int64_t levels, int64_t radius, double scale) {
  const auto [checked, maps] = checked_pyramid(maps1, maps2, coords, frames, height2.expect_int(),
                                               width2.expect_int(), levels, radius, scale);
  if (!volume) return samples(checked, maps, maps1, checked.pyramid_shape());
  const int64_t cells = std::max(volume->size(-1), maps2.size(2));  // Rows may be padded.
  check_like({"volume", *volume}, {"fmap1", maps1},
             {checked.lookup().pairs, checked.lookup().pixels(), cells});
  return samples(checked, StoredVolume{volume->contiguous(), cells}, maps1,
                 checked.pyramid_shape());
}

Tensors2 corr_lookup_backward(const Tensor& grad, const Tensor& maps1, const Tensor& maps2,
                              const Tensor& coords, const MaybeTensor& frames, c10::SymInt height2,
                              c10::SymInt width2, int64_t levels, int64_t radius, double scale) {
  const Pyramid pyramid = checked_pyramid(maps1, maps2, coords, frames, height2.expect_int(),
                                          width2.expect_int(), levels, radius, scale);
  check_like({"grad", grad}, {"fmap1", maps1}, pyramid.checked.pyramid_shape());
  if (grad.is_cuda()) at::globalContext().alertNotDeterministic("pointops.CorrPyramid's backward");
  const Tensor contiguous = grad.contiguous();
  const Tensor first = at::zeros(maps1.sizes(), accumulator_options(grad));
  const Tensor second = at::zeros(maps2.sizes(), accumulator_options(grad));
  dispatch_features(grad, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    using A = Accumulator<F>;
    correlation::maps_backward<F>(backend, pyramid.checked.lookup(), pyramid.maps.view<F>(),
                                  {contiguous.const_data_ptr<F>(), first.mutable_data_ptr<A>(),
                                   second.mutable_data_ptr<A>()});
  });
  return {first.to(grad.scalar_type()), second.to(grad.scalar_type())};
}

Tensor corr_lookup_coords_backward(const Tensor& grad, const Tensor& maps1, const Tensor& maps2,
                                   const Tensor& coords, const MaybeTensor& frames,
                                   c10::SymInt height2, c10::SymInt width2, int64_t levels,
                                   int64_t radius, double scale) {
  const auto [checked, maps] = checked_pyramid(maps1, maps2, coords, frames, height2.expect_int(),
                                               width2.expect_int(), levels, radius, scale);
  check_like({"grad", grad}, {"fmap1", maps1}, checked.pyramid_shape());
  return coord_grads(checked, maps, grad);
}

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<corr_index>(library, "corr_index(Tensor volume, Tensor coords, int radius) -> Tensor");
  define_op<corr_index_backward>(
      library,
      "corr_index_backward(Tensor grad, Tensor volume, Tensor coords, int radius) -> Tensor");
  define_op<corr_index_coords_backward>(library,
                                        "corr_index_coords_backward(Tensor grad, Tensor volume, "
                                        "Tensor coords, int radius) -> Tensor");
  define_op<corr_lookup>(
      library,
      "corr_lookup(Tensor maps1, Tensor maps2, Tensor coords, Tensor? frames, Tensor? volume, "
      "SymInt height2, SymInt width2, int num_levels, int radius, float scale) -> Tensor");
  define_op<corr_lookup_backward>(library,
                                  "corr_lookup_backward(Tensor grad, Tensor maps1, Tensor maps2, "
                                  "Tensor coords, Tensor? frames, SymInt height2, SymInt width2, "
                                  "int num_levels, int radius, float scale) -> (Tensor, Tensor)");
  define_op<corr_lookup_coords_backward>(
      library,
      "corr_lookup_coords_backward(Tensor grad, Tensor maps1, Tensor maps2, Tensor coords, Tensor? "
      "frames, SymInt height2, SymInt width2, int num_levels, int radius, float scale) -> Tensor");
}

}  // namespace pointops
