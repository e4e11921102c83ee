#include "ops/emd/approx/approx.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "ops/emd/fixed_match/overflow.h"
#include "torch/checks.h"
#include "torch/cloud_pair.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops {
namespace {

std::vector<int64_t> match_shape(const CloudBatch& rows, const CloudBatch& columns) {
  auto shape = rows.per_point().vec();
  shape.push_back(columns.capacity());
  return shape;
}

}  // namespace

Tensor approx_match(const Tensor& x, const Tensor& y, bool fixed_widths, bool transposed,
                    bool last_round) {
  const CloudPair pair = checked_pair(x, y);
  const Tensor match = at::empty(
      transposed ? match_shape(pair.y, pair.x) : match_shape(pair.x, pair.y), x.options());
  if (match.numel() == 0) return match;
  const Tensor u = at::zeros({pair.x.count(), emd::kRounds, pair.x.capacity()}, x.options());
  const Tensor v = at::zeros({pair.y.count(), emd::kRounds, pair.y.capacity()}, x.options());
  dispatch(x, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    const emd::Side<T> of_x{pair.x.view<T>(), nullptr, u.mutable_data_ptr<T>()};
    const emd::Side<T> of_y{pair.y.view<T>(), nullptr, v.mutable_data_ptr<T>()};
    const T* sharpness =
        fixed_widths ? nullptr : emd::find_sharpness(backend, of_x.clouds, of_y.clouds);
    emd::solve<T>(backend, {{of_x, of_y}, sharpness, emd::Cost::kNone, nullptr, last_round});
    emd::write_match<T>(backend, {transposed ? of_y : of_x, transposed ? of_x : of_y, sharpness,
                                  match.mutable_data_ptr<T>()});
  });
  return match;
}

Tensors3 match_cost(const Tensor& x, const Tensor& y, const Tensor& match, bool squared) {
  const CloudPair pair = checked_pair(x, y);
  check_floating({{"x", x}, {"match", match}});
  check_shape({"match", match}, match_shape(pair.x, pair.y));
  const Tensor weights = match.contiguous();

  const int64_t row_tiles = ceil_div(pair.x.capacity(), emd::MatchCost<float>::kTile);
  const int64_t column_tiles = ceil_div(pair.y.capacity(), emd::MatchCost<float>::kTile);
  const auto partial_sums = [&](std::vector<int64_t> shape) {
    if (x.dim() == 3) shape.insert(shape.begin(), x.size(0));
    return at::empty(shape, x.options());
  };
  const Tensor costs = partial_sums({row_tiles * column_tiles});
  const Tensor x_grads = partial_sums({column_tiles, pair.x.capacity(), x.size(-1)});
  const Tensor y_grads = partial_sums({row_tiles, pair.y.capacity(), x.size(-1)});
  dispatch(x, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    emd::match_cost<T>(backend, {pair.x.view<T>(), pair.y.view<T>(), weights.const_data_ptr<T>(),
                                 emd::cost_of(squared), costs.mutable_data_ptr<T>(),
                                 x_grads.mutable_data_ptr<T>(), y_grads.mutable_data_ptr<T>()});
  });
  const Tensor cost = costs.sum(-1);
  const Tensor x_grad = x_grads.sum(-3);
  const Tensor y_grad = y_grads.sum(-3);
  mark_overflow(pair, cost, x_grad, y_grad);
  return {cost, x_grad, y_grad};
}

Tensors3 approx_emd(const Tensor& x, const Tensor& y, const MaybeTensor& x_lengths,
                    const MaybeTensor& y_lengths, bool squared, std::string_view reduction,
                    bool fixed_widths, bool last_round) {
  const Reduction over_batch(reduction);
  const CloudPair pair = checked_pair(x, y, x_lengths, y_lengths);
  const Tensor losses = at::empty(pair.x.per_cloud(), x.options());
  const Tensor x_grads = at::empty(x.sizes(), x.options());
  const Tensor y_grads = at::empty(y.sizes(), x.options());
  dispatch(x, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    const T* sharpness =
        fixed_widths ? nullptr : emd::find_sharpness(backend, pair.x.view<T>(), pair.y.view<T>());
    emd::solve<T>(backend, {{{pair.x.view<T>(), x_grads.mutable_data_ptr<T>(), nullptr},
                             {pair.y.view<T>(), y_grads.mutable_data_ptr<T>(), nullptr}},
                            sharpness,
                            emd::cost_of(squared),
                            losses.mutable_data_ptr<T>(),
                            last_round});
  });
  mark_overflow(pair, losses, x_grads, y_grads);
  return {over_batch.apply(losses), x_grads, y_grads};
}

// Saved programs know `fixed_widths`, which only the adapters set, by the name `whole_masses`.
TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<approx_match>(library,
                          "approx_match(Tensor x, Tensor y, bool whole_masses, bool transposed, "
                          "bool last_round=True) -> Tensor");
  define_op<match_cost>(
      library,
      "match_cost(Tensor x, Tensor y, Tensor match, bool squared) -> (Tensor, Tensor, Tensor)");
  define_op<approx_emd>(library,
                        "approx_emd(Tensor x, Tensor y, Tensor? x_lengths, Tensor? y_lengths, bool "
                        "squared, str reduction, bool whole_masses, bool last_round=True) "
                        "-> (Tensor, Tensor, Tensor)");
}

}  // namespace pointops
