// The checked arguments of the correlation ops.
#pragma once

#include "ops/correlation/correlation.h"
#include "torch/checks.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops::correlation {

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
    TORCH_CHECK_VALUE(0 <= radius && radius <= kMaxRadius, "radius must lie in [0, ", kMaxRadius,
                      "], got ", radius);
    TORCH_CHECK_VALUE(1 <= levels && levels <= bits_for(kMaxSide) + 1,
                      "num_levels must be 1 or more, and leave every level a pixel, got ", levels);
    for (const int64_t side : {image[1], image[2], image2[0], image2[1]}) {
      TORCH_CHECK_VALUE(0 <= side && side <= kMaxSide, "an image's side must be at most ", kMaxSide,
                        ", got ", side);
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

// Checked feature maps, in the channel-blocked layout that `CorrPyramid` gives them.
struct BlockedMaps {
  Tensor first, second, frames;
  double scale;

  template <typename F>
  Maps<F> view() const {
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
inline Tensor aligned(const Tensor& tensor) {
  const Tensor contiguous = tensor.contiguous();
  return reinterpret_cast<uintptr_t>(contiguous.const_data_ptr()) % 16 == 0 ? contiguous
                                                                            : contiguous.clone();
}

inline void check_like(Argument argument, Argument first, at::IntArrayRef shape) {
  check_device(argument, first);
  check_same_type(argument, first);
  check_shape(argument, shape);
}

inline Pyramid checked_pyramid(const Tensor& maps1, const Tensor& maps2, const Tensor& coords,
                               const MaybeTensor& frames, int64_t height2, int64_t width2,
                               int64_t levels, int64_t radius, double scale) {
  const Argument first{"fmap1", maps1};
  check_features(first, first);
  const int64_t block_channels = kChannelBlockBytes / maps1.element_size();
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

inline at::TensorOptions accumulator_options(const Tensor& features) {
  return features.options().dtype(features.scalar_type() == at::kDouble ? at::kDouble : at::kFloat);
}

}  // namespace pointops::correlation
