// The registered norms. They change no argument, so the compiler and torch.func can take them.

#include "ops/norm/norm.h"
#include "ops/norm/tensors.h"
#include "torch/define_op.h"
#include "torch/eager.h"

namespace pointops::norm {
namespace {

using Maybe = const MaybeTensor&;

Arguments arguments_of(Kind kind, double eps, bool relu, bool is_training, const Tensor& x,
                       Maybe weight, Maybe bias, Maybe mask, Maybe residual, Maybe idx) {
  return {kind,
          eps,
          relu,
          is_training,
          x,
          or_undefined(weight),
          or_undefined(bias),
          or_undefined(mask),
          or_undefined(residual),
          or_undefined(idx)};
}

Tensors2 batch_norm(const Tensor& x, Maybe weight, Maybe bias, Maybe residual, Maybe mask,
                    Maybe mean, Maybe variance, double eps, bool relu) {
  const Arguments arguments = arguments_of(Kind::kChannelsLast, eps, relu, !mean && !variance, x,
                                           weight, bias, mask, residual, {});
  Saved saved;
  const Tensor y = forward(arguments, {or_undefined(mean), or_undefined(variance), {}, {}}, &saved);
  return {y, saved.statistics};
}

Tensors4 batch_norm_backward(const Tensor& grad, const Tensor& x, Maybe weight, Maybe bias,
                             Maybe residual, Maybe mask, const Tensor& statistics, double eps,
                             bool relu, bool training) {
  const Arguments arguments =
      arguments_of(Kind::kChannelsLast, eps, relu, training, x, weight, bias, mask, residual, {});
  const Gradients grads = backward(grad, arguments, {statistics, {}, {}, {}, {}});
  return {grads.x, grads.weight, grads.bias, residual ? grads.residual : x.new_empty({0})};
}

Tensors6 pooled_norm(const Tensor& x, Maybe weight, Maybe bias, Maybe mask, Maybe idx, Maybe mean,
                     Maybe variance, double eps) {
  const Arguments arguments =
      arguments_of(Kind::kPooled, eps, true, !mean && !variance, x, weight, bias, mask, {}, idx);
  Saved saved;
  const Tensor y = forward(arguments, {or_undefined(mean), or_undefined(variance), {}, {}}, &saved);
  return {y, saved.statistics, saved.extremes, saved.slots, saved.counts, saved.means};
}

Tensors3 pooled_norm_backward(const Tensor& grad, const Tensor& x, Maybe weight, Maybe bias,
                              Maybe mask, Maybe idx, const Tensor& statistics,
                              const Tensor& extremes, const Tensor& slots, const Tensor& counts,
                              const Tensor& means, double eps, bool training) {
  const Arguments arguments =
      arguments_of(Kind::kPooled, eps, true, training, x, weight, bias, mask, {}, idx);
  const Gradients grads = backward(grad, arguments, {statistics, extremes, slots, counts, means});
  return {grads.x, grads.weight, grads.bias};
}

}  // namespace

Tensor repeat_by_dispatcher(const Arguments& a, Saved& saved) {
  const MaybeTensor mean = a.is_training ? MaybeTensor() : saved.statistics[kMean];
  const MaybeTensor variance = a.is_training ? MaybeTensor() : saved.statistics[kVariance];
  Tensor y;
  if (a.kind == Kind::kPooled) {
    std::tie(y, saved.statistics, saved.extremes, saved.slots, saved.counts, saved.means) =
        find_op<decltype(pooled_norm)>("pointops::pooled_norm")
            .call(a.x, or_none(a.weight), or_none(a.bias), or_none(a.mask), or_none(a.idx), mean,
                  variance, a.eps);
  } else {
    std::tie(y, saved.statistics) =
        find_op<decltype(batch_norm)>("pointops::batch_norm")
            .call(a.x, or_none(a.weight), or_none(a.bias), or_none(a.residual), or_none(a.mask),
                  mean, variance, a.eps, a.relu);
  }
  return y;
}

Gradients backward_by_dispatcher(const Tensor& grad, const Arguments& a, const Saved& saved) {
  Gradients grads;
  if (a.kind == Kind::kPooled) {
    std::tie(grads.x, grads.weight, grads.bias) =
        find_op<decltype(pooled_norm_backward)>("pointops::pooled_norm_backward")
            .call(grad, a.x, or_none(a.weight), or_none(a.bias), or_none(a.mask), or_none(a.idx),
                  saved.statistics, saved.extremes, saved.slots, saved.counts, saved.means, a.eps,
                  a.is_training);
    return grads;
  }
  const int64_t axis = a.kind == Kind::kChannelsSecond ? 1 : -1;
  const auto last = [&](const Tensor& t) { return t.defined() ? t.movedim(axis, -1) : t; };
  std::tie(grads.x, grads.weight, grads.bias, grads.residual) =
      find_op<decltype(batch_norm_backward)>("pointops::batch_norm_backward")
          .call(last(grad), last(a.x), or_none(a.weight), or_none(a.bias),
                or_none(last(a.residual)), or_none(a.mask), saved.statistics, a.eps, a.relu,
                a.is_training);
  grads.x = grads.x.movedim(-1, axis);
  grads.residual = a.residual.defined() ? grads.residual.movedim(-1, axis) : Tensor();
  return grads;
}

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<batch_norm>(library,
                        "batch_norm(Tensor x, Tensor? weight, Tensor? bias, Tensor? residual, "
                        "Tensor? mask, Tensor? mean, Tensor? variance, float eps, bool relu) -> "
                        "(Tensor, Tensor)");
  define_op<batch_norm_backward>(
      library,
      "batch_norm_backward(Tensor grad, Tensor x, Tensor? weight, Tensor? bias, Tensor? residual, "
      "Tensor? mask, Tensor statistics, float eps, bool relu, bool training) -> "
      "(Tensor, Tensor, Tensor, Tensor)");
  define_op<pooled_norm>(library,
                         "pooled_norm(Tensor x, Tensor? weight, Tensor? bias, Tensor? mask, "
                         "Tensor? idx, Tensor? mean, Tensor? variance, float eps) -> "
                         "(Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)");
  define_op<pooled_norm_backward>(
      library,
      "pooled_norm_backward(Tensor grad, Tensor x, Tensor? weight, Tensor? bias, Tensor? mask, "
      "Tensor? idx, Tensor statistics, Tensor extremes, Tensor slots, Tensor counts, Tensor means, "
      "float eps, bool training) -> (Tensor, Tensor, Tensor)");
}

}  // namespace pointops::norm
