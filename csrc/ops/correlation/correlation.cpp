#include "ops/correlation/correlation.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "torch/checks.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops {
namespace {

using correlation::Lookup;

// Checks the arguments of a `Lookup`, and keeps the coordinates that it points to alive.
class CheckedLookup {
 public:
  // `image` is (N, H1, W1), and `image2` is (H2, W2).
  CheckedLookup(const Tensor& coords, Argument first, at::IntArrayRef image, at::IntArrayRef image2,
                int64_t levels, int64_t radius) {
    check_device({"coords", coords}, first);
    check_floating({{"coords", coords}});
    const std::vector<int64_t> shape{image[0], 2, image[1], image[2]};
    const bool channels_last = coords.sizes() != shape &&
                               coords.sizes() == at::IntArrayRef{image[0], image[1], image[2], 2};
    TORCH_CHECK_VALUE(!channels_last, "coords must have shape (N, 2, H1, W1), got ",
                      describe(coords.sizes()),
                      ". For (N, H1, W1, 2) input, pass coords.permute(0, 3, 1, 2)");
    check_shape({"coords", coords}, "(N, 2, H1, W1)", shape);
    TORCH_CHECK_VALUE(0 <= radius && radius <= correlation::kMaxRadius, "radius must lie in [0, ",
                      correlation::kMaxRadius, "], got ", radius);
    TORCH_CHECK_VALUE(1 <= levels && levels <= bits_for(correlation::kMaxSide) + 1,
                      "num_levels must be 1 or more, and leave every level a pixel, got ", levels);
    for (const int64_t side : {image[1], image[2], image2[0], image2[1]}) {
      TORCH_CHECK_VALUE(0 <= side && side <= correlation::kMaxSide,
                        "an image's side must be at most ", correlation::kMaxSide, ", got ", side);
    }
    check_count("pairs", image[0]);
    check_count("pixels in an image", std::max(image[1] * image[2], image2[0] * image2[1]));
    coords_ = coords.contiguous();
    const auto narrow = [](int64_t value) { return static_cast<int>(value); };
    lookup_ = {narrow(image[0]),  narrow(image[1]),         narrow(image[2]),
               narrow(image2[0]), narrow(image2[1]),        narrow(levels),
               narrow(radius),    coords_.const_data_ptr(), coords.scalar_type() == at::kDouble};
  }

  const Lookup& lookup() const { return lookup_; }
  const Tensor& coords() const { return coords_; }

  // The shapes of the results of `corr_index` and of `corr_lookup`.
  std::vector<int64_t> index_shape() const {
    return {lookup_.pairs, lookup_.side(), lookup_.side(), lookup_.height, lookup_.width};
  }

  std::vector<int64_t> pyramid_shape() const {
    return {lookup_.pairs, int64_t{lookup_.levels} * lookup_.side() * lookup_.side(),
            lookup_.height, lookup_.width};
  }

 private:
  Tensor coords_;
  Lookup lookup_{};
};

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

// Checked feature maps, in the channel-blocked layout that `CorrPyramid` gives them.
struct BlockedMaps {
  Tensor first, second, frames;
  double scale;

  template <typename F>
  correlation::Maps<F> view() const {
    return {first.const_data_ptr<F>(),
            second.const_data_ptr<F>(),
            static_cast<int>(first.size(1)),
            first.size(2) * first.size(3),
            second.size(2),
            frames.defined() ? indices_of(frames) : Indices{},
            {static_cast<int>(first.size(0)), static_cast<int>(second.size(0))},
            static_cast<Accumulator<F>>(scale)};
  }
};

struct Pyramid {
  CheckedLookup checked;
  BlockedMaps maps;
};

// Kernels read 16 bytes at a time.
Tensor aligned(const Tensor& tensor) {
  const Tensor contiguous = tensor.contiguous();
  return reinterpret_cast<uintptr_t>(contiguous.const_data_ptr()) % 16 == 0 ? contiguous
                                                                            : contiguous.clone();
}

void check_like(Argument argument, Argument first, at::IntArrayRef shape) {
  check_device(argument, first);
  check_same_type(argument, first);
  check_shape(argument, shape);
}

Pyramid checked_pyramid(const Tensor& maps1, const Tensor& maps2, const Tensor& coords,
                        const MaybeTensor& frames, int64_t height2, int64_t width2, int64_t levels,
                        int64_t radius, double scale) {
  const Argument first{"fmap1", maps1};
  check_features(first, first);
  const int64_t block_channels = correlation::kChannelBlockBytes / maps1.element_size();
  check_shape(first, "(frames, blocks, H1, W1, block)",
              {kAnySize, kAnySize, kAnySize, kAnySize, block_channels});
  if (frames) {
    check_integer({"frames", *frames}, first);
    check_shape({"frames", *frames}, "(N, 2)", {kAnySize, 2});
    check_range_on_cpu({"frames[:, 0]", frames->select(1, 0)}, 0, maps1.size(0) - 1);
    check_range_on_cpu({"frames[:, 1]", frames->select(1, 1)}, 0, maps2.size(0) - 1);
  }
  const int64_t pairs = frames ? frames->size(0) : maps1.size(0);
  const CheckedLookup checked(coords, first, {pairs, maps1.size(2), maps1.size(3)},
                              {height2, width2}, levels, radius);
  const int64_t cells = checked.lookup().level(static_cast<int>(levels)).start;
  check_like({"fmap2", maps2}, first,
             {frames ? maps2.size(0) : pairs, maps1.size(1), cells, block_channels});
  return {checked,
          {aligned(maps1), aligned(maps2), frames ? frames->contiguous() : Tensor(), scale}};
}

template <typename Source>
Tensor samples(const CheckedLookup& checked, const Source& source, const Tensor& like,
               at::IntArrayRef shape) {
  const Tensor result = at::empty(shape, like.options());
  dispatch_features(like, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    correlation::look_up(backend, checked.lookup(), source.template view<F>(),
                         correlation::Output<F>{result.mutable_data_ptr<F>(), nullptr, nullptr});
  });
  return result;
}

at::TensorOptions accumulator_options(const Tensor& features) {
  return features.options().dtype(features.scalar_type() == at::kDouble ? at::kDouble : at::kFloat);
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
