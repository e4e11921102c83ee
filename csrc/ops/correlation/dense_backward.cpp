#include "ops/correlation/dense_backward.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "ops/correlation/arguments.h"

namespace pointops {
namespace {

using correlation::CheckedLookup;

constexpr int kAlignment = 8;  // Tensor cores want the sides of a matrix to be multiples of this.

// A view of channel-blocked maps as (pairs, positions, blocks, block).
Tensor by_position(const Tensor& maps) { return maps.flatten(2, -2).transpose(1, 2); }

// One map and its gradient, as matrices (pairs, positions, channels) padded with rows of zeros.
struct Matrices {
  Tensor features, grads;

  Matrices(const Tensor& maps, int64_t rows) {
    const Tensor view = by_position(maps);
    features = at::zeros({view.size(0), rows, view.size(2) * view.size(3)}, maps.options());
    like(view, features).copy_(view);
    grads = at::zeros(features.sizes(), correlation::accumulator_options(maps));
  }

  Tensor blocked_grads(const Tensor& maps) const {
    const Tensor result = at::empty(maps.sizes(), maps.options());
    const Tensor view = by_position(result);
    view.copy_(like(view, grads));
    return result;
  }

 private:
  static Tensor like(const Tensor& view, const Tensor& matrices) {
    return matrices.narrow(1, 0, view.size(1)).view(view.sizes());
  }
};

// sums += scale * left @ right, where `sums` may have a wider type.
void add_product(const Tensor& sums, const Tensor& left, const Tensor& right, double scale) {
  if (sums.scalar_type() == left.scalar_type()) {
    sums.baddbmm_(left, right, 1, scale);
  } else {
    sums.add_(at::empty(sums.sizes(), left.options()).baddbmm_(left, right, 0, scale));
  }
}

// Adds the gradients of up to kMaxLookups lookups. It works in chunks of at most about
// `chunk_bytes`, each of which is several whole pairs or an equal part of one pair.
template <typename Backend, typename F>
void add_grads(const Backend& backend, const correlation::LookupGrads<F>& lookups,
               const Matrices& first, const Matrices& second, double scale, int64_t chunk_bytes) {
  const int64_t pairs = lookups.shape.pairs;
  const int64_t pixels = lookups.shape.pixels();
  const int64_t pitch = second.features.size(1);
  const int64_t most = std::clamp<int64_t>(chunk_bytes / (pitch * sizeof(F)), 1, kMaxCount);
  const int64_t pair_step = std::max<int64_t>(most / pixels, 1);
  const auto shares = static_cast<int>(ceil_div(pixels, static_cast<int>(most)));
  const int64_t pixel_step = round_up(ceil_div(pixels, shares), kAlignment);
  for (int64_t pair = 0; pair < pairs; pair += pair_step) {
    for (int64_t pixel = 0; pixel < pixels; pixel += pixel_step) {
      const auto pair_count = static_cast<int>(std::min(pair_step, pairs - pair));
      const auto pixel_count = static_cast<int>(std::min(pixel_step, pixels - pixel));
      const Tensor chunk = at::zeros({pair_count, pixel_count, pitch}, first.features.options());
      correlation::write_chunk<F>(backend, lookups,
                                  {chunk.mutable_data_ptr<F>(), static_cast<int>(pair), pair_count,
                                   static_cast<int>(pixel), pixel_count, pitch});
      const auto of_pairs = [&](const Tensor& all) { return all.narrow(0, pair, pair_count); };
      const auto of_pixels = [&](const Tensor& all) {
        return of_pairs(all).narrow(1, pixel, pixel_count);
      };
      add_product(of_pixels(first.grads), chunk, of_pairs(second.features), scale);
      add_product(of_pairs(second.grads), chunk.mT(), of_pixels(first.features), scale);
    }
  }
}

}  // namespace

Tensors2 corr_lookups_backward(at::TensorList grads, const Tensor& maps1, const Tensor& maps2,
                               at::TensorList coords, c10::SymInt height2, c10::SymInt width2,
                               int64_t levels, int64_t radius, double scale, int64_t chunk_bytes) {
  TORCH_CHECK_VALUE(!grads.empty() && grads.size() == coords.size(),
                    "grads and coords must be as many, and at least one, got ", grads.size(),
                    " and ", coords.size());
  TORCH_CHECK_VALUE(chunk_bytes > 0, "chunk_bytes must be positive, got ", chunk_bytes);
  std::vector<CheckedLookup> checked;
  for (size_t n = 0; n < grads.size(); ++n) {
    checked.push_back(correlation::checked_pyramid(maps1, maps2, coords[n], std::nullopt,
                                                   height2.expect_int(), width2.expect_int(),
                                                   levels, radius, scale)
                          .checked);
    correlation::check_like({"grad", grads[n]}, {"fmap1", maps1}, checked[n].pyramid_shape());
  }
  if (maps1.numel() == 0 || maps2.numel() == 0)
    return {at::zeros(maps1.sizes(), maps1.options()), at::zeros(maps2.sizes(), maps2.options())};

  const at::NoTF32Guard full_precision;
  const correlation::Lookup& shape = checked[0].lookup();
  Matrices first(maps1, shape.pixels());
  Matrices second(maps2, round_up(maps2.size(2), kAlignment));
  dispatch_features(maps1, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    for (size_t n = 0; n < grads.size();) {
      correlation::LookupGrads<F> lookups{shape, 0, {}};
      std::vector<Tensor> contiguous;
      for (; n < grads.size() && lookups.count < correlation::kMaxLookups; ++n) {
        const Tensor& grad = contiguous.emplace_back(grads[n].contiguous());
        const correlation::Lookup& lookup = checked[n].lookup();
        lookups.entries[lookups.count++] = {grad.const_data_ptr<F>(), lookup.coords,
                                            lookup.double_coords};
      }
      add_grads(backend, lookups, first, second, scale, chunk_bytes);
    }
  });
  first.features.reset();  // Makes room for the results.
  second.features.reset();
  return {first.blocked_grads(maps1), second.blocked_grads(maps2)};
}

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<corr_lookups_backward>(
      library,
      "corr_lookups_backward(Tensor[] grads, Tensor maps1, Tensor maps2, Tensor[] coords, SymInt "
      "height2, SymInt width2, int num_levels, int radius, float scale, int chunk_bytes) -> "
      "(Tensor, Tensor)");
}

}  // namespace pointops
