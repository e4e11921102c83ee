// The shared MLP in float32 on a GPU that may round to TF32, as PyTorch's convolutions do by
// default.

#include <ATen/Context.h>
#include <ATen/ops/empty.h>

#include "ops/norm/mlp/mlp.h"
#include "ops/norm/mlp/on_gpu.h"
#include "ops/norm/mlp/products.h"
#include "ops/norm/tensor_checks.h"
#include "torch/define_op.h"

namespace pointops::norm::in_tf32 {
namespace {

// A build for the CPU alone instantiates none of the templates here, which leaves helpers unused.

float* floats(const Tensor& tensor) {
  return tensor.defined() ? const_cast<float*>(tensor.const_data_ptr<float>()) : nullptr;
}

// Some columns of a contiguous tensor whose rows have `stride` values.
Matrix matrix_of(const Tensor& tensor, int64_t stride, int64_t first, int64_t columns) {
  float* values = floats(tensor) + first;
  const auto bytes = reinterpret_cast<uintptr_t>(values) | (stride | columns) * sizeof(float);
  return {values, static_cast<int>(tensor.numel() / stride), static_cast<int>(columns),
          static_cast<int>(stride), bytes % 16 == 0};
}

Matrix rows_of(const Tensor& rows) { return matrix_of(rows, rows.size(-1), 0, rows.size(-1)); }

// The columns of a linear map, or of its gradient, that go with `input`.
[[maybe_unused]] Matrix columns_of(const Tensor& linear, int64_t first, const Operand& input) {
  return matrix_of(linear, linear.size(1), first, input.matrix.columns);
}

Operand as_stored(const Tensor& rows) { return {rows_of(rows), false, {}}; }

// The result of a stage whose norm is deferred. Without statistics, it uses the running ones.
Operand as_deferred(const Stage& stage, const Trace& trace) {
  Transform<float> transform{{floats(stage.running.mean)},  {floats(stage.running.variance)},
                             {floats(stage.weight)},        {floats(stage.bias)},
                             static_cast<float>(stage.eps), 0};
  if (float* statistics = floats(trace.saved.statistics)) {
    transform.mean = {statistics + kMean * trace.product.size(-1)};
    transform.variance = {statistics + kVariance * trace.product.size(-1)};
  }
  return {rows_of(trace.product), true, transform};
}

[[maybe_unused]] Operand input_of_stage(const Mlp& mlp, const Traces& traces, size_t place) {
  return traces[place].input.defined() ? as_stored(traces[place].input)
                                       : as_deferred(mlp.stages[place - 1], traces[place - 1]);
}

[[maybe_unused]] Tensor empty_rows(const Tensor& like, int64_t channels) {
  at::DimVector shape(like.sizes());
  shape.back() = channels;
  return at::empty(shape, like.options());
}

// Makes the statistics of a deferred norm in training, and says where they and their updates go.
[[maybe_unused]] StatisticsSink<float> sink_of(const Running& running, Trace& trace) {
  trace.saved.statistics =
      at::empty({kStatistics, trace.product.size(-1)}, trace.product.options());
  return {floats(trace.saved.statistics),
          {floats(running.mean)},
          {floats(running.variance)},
          data_or_null<int64_t>(running.batches),
          running.momentum.value_or(-1)};
}

// `mapped` has a row for each of `mlp.features`.
[[maybe_unused]] Addend addend_of(const Mlp& mlp, const Tensor& mapped) {
  const int clouds = mapped.dim() == 3 ? static_cast<int>(mapped.size(0)) : 1;
  return {rows_of(mapped),
          {indices_of(mlp.idx), clouds, static_cast<int>(mapped.size(-2)),
           static_cast<int>(mlp.idx.numel() / clouds)},
          mlp.shares.defined() ? static_cast<int>(mlp.idx.size(-1)) : 1,
          floats(mlp.shares)};
}

// The first linear map of `mlp.features`, which the first product then gathers.
template <typename Backend>
Addend map_features(const Backend& cuda, const Mlp& mlp, const Tensor& mapped) {
  const Operand features = as_stored(mlp.features);
  map_forward(cuda, features, columns_of(mlp.stages[0].linear, mlp.first_of_features(), features),
              {}, rows_of(mapped), {});
  return addend_of(mlp, mapped);
}

// Does what `ungather` does, by atomics unless the gradients must repeat.
template <typename Backend>
Tensor scatter(const Backend& cuda, const Mlp& mlp, const Tensor& grad) {
  if (at::globalContext().deterministicAlgorithms()) return ungather(mlp, grad);
  Tensor mapped = empty_rows(mlp.features, grad.size(-1));
  scatter_to_addend(cuda, rows_of(grad), addend_of(mlp, mapped));
  return mapped;
}

// The backward pass of a stage's linear map and of the deferred norm before it, which is `input`.
template <typename Backend>
Gradients through_norm(const Backend& cuda, const Tensor& grad, const Tensor& linear,
                       const Operand& input, const Trace& before) {
  const int channels = input.matrix.columns;
  const auto options = grad.options();
  Gradients grads{
      empty_rows(grad, channels), at::empty(channels, options), at::empty(channels, options), {}};
  const GradientSink<float> sink{floats(before.saved.statistics) + int64_t{kCount} * channels,
                                 {floats(grads.weight)},
                                 {floats(grads.bias)},
                                 cuda.scratch.template take<Correction<float>>(channels)};
  map_backward(cuda, rows_of(grad), columns_of(linear, 0, input), input, rows_of(grads.x), sink);
  const Input<float> x{{input.matrix.rows, channels, 1}, input.matrix.values, nullptr, nullptr};
  write_gradient<float>(cuda,
                        {x, input.transform, floats(grads.x), sink, floats(grads.x), nullptr});
  return grads;
}

template <typename Backend>
Tensor run_forward(const Backend& cuda, const Mlp& mlp, Traces& traces, bool keeps) {
  Tensor x = mlp.rows;
  for (size_t place = 0; place < mlp.stages.size(); ++place) {
    const Stage& stage = mlp.stages[place];
    Trace& trace = traces[place];
    const bool maps = stage.linear.defined();
    trace.product = maps ? empty_rows(mlp.rows, stage.linear.size(0)) : x;
    trace.input = std::move(x);
    const Arguments arguments = mlp.arguments(place, trace.product);
    // A backward pass needs a copy of running statistics, which only the norm's own kernel makes.
    const bool defers = maps && place + 1 < mlp.stages.size() &&
                        stage.linear.size(0) <= kMostDeferredChannels &&
                        (stage.is_training || !keeps);
    if (defers) check_running(arguments, check_arguments(arguments), stage.running);
    if (maps) {
      const bool gathers = place == 0 && mlp.features.defined();
      const Tensor mapped = gathers ? empty_rows(mlp.features, stage.linear.size(0)) : Tensor();
      const Operand input = input_of_stage(mlp, traces, place);
      map_forward(
          cuda, input, columns_of(stage.linear, gathers ? mlp.first_of_rows() : 0, input),
          gathers ? map_features(cuda, mlp, mapped) : Addend{}, rows_of(trace.product),
          defers && stage.is_training ? sink_of(stage.running, trace) : StatisticsSink<float>{});
    }
    if (!keeps) trace.input.reset();
    if (!keeps && place > 0) traces[place - 1] = {};
    x = defers ? Tensor() : norm::forward(arguments, stage.running, keeps ? &trace.saved : nullptr);
  }
  return x;
}

template <typename Backend>
void run_backward(const Backend& cuda, Tensor grad, const Mlp& mlp, const Traces& traces,
                  Wanted wanted, Mlp& grads) {
  std::optional<Gradients> of_norm;
  for (size_t place = mlp.stages.size(); place-- > 0;) {
    const Trace& trace = traces[place];
    if (!of_norm) of_norm = norm::backward(grad, mlp.arguments(place, trace.product), trace.saved);
    Stage& found = grads.stages[place];
    found.weight = of_norm->weight;
    found.bias = of_norm->bias;
    grad = of_norm->x;
    of_norm.reset();
    const Tensor& linear = mlp.stages[place].linear;
    if (!linear.defined()) break;

    if (wanted.linears) found.linear = at::empty(linear.sizes(), linear.options());
    // Returns the gradient of `input`, if that is wanted and is not deferred.
    const auto unmap = [&](const Tensor& of_product, const Operand& input, int64_t first,
                           bool wants) {
      if (wanted.linears) {
        sum_outer_products(cuda, rows_of(of_product), input,
                           columns_of(found.linear, first, input));
      }
      if (!wants || input.is_deferred) return Tensor();
      Tensor result = empty_rows(of_product, input.matrix.columns);
      map_backward(cuda, rows_of(of_product), columns_of(linear, first, input), input,
                   rows_of(result), {});
      return result;
    };
    const bool gathers = place == 0 && mlp.features.defined();
    if (gathers) {
      grads.features = unmap(scatter(cuda, mlp, grad), as_stored(mlp.features),
                             mlp.first_of_features(), wanted.features);
    }
    const Operand input = input_of_stage(mlp, traces, place);
    Tensor of_input =
        unmap(grad, input, gathers ? mlp.first_of_rows() : 0, place > 0 || wanted.rows);
    if (input.is_deferred) of_norm = through_norm(cuda, grad, linear, input, traces[place - 1]);
    grad = std::move(of_input);
  }
  grads.rows = std::move(grad);
}

}  // namespace

bool takes(const Mlp& mlp) {
  const auto fits = [&](const Tensor& tensor) {
    return !tensor.defined() ||
           (tensor.device() == mlp.rows.device() && tensor.is_contiguous() && tensor.numel() > 0 &&
            (tensor.is_same(mlp.idx) || tensor.scalar_type() == at::kFloat));
  };
  const auto is_short = [](const Tensor& rows) {
    return !rows.defined() || rows.numel() / rows.size(-1) <= kMostProductRows;
  };
  bool is_taken = !mlp.mask.defined() && fits(mlp.rows) && fits(mlp.features) && fits(mlp.idx) &&
                  fits(mlp.shares) && is_short(mlp.rows) && is_short(mlp.features);
  for (const Stage& stage : mlp.stages) {
    is_taken = is_taken && fits(stage.linear) && fits(stage.weight) && fits(stage.bias) &&
               fits(stage.running.mean) && fits(stage.running.variance);
  }
  bool has_cores = false;
  if (is_taken) on_gpu(mlp.rows, [&](const auto& cuda) { has_cores = has_tf32(cuda); });
  return has_cores;
}

Tensor forward(const Mlp& mlp, Traces* traces) {
  Traces own(traces == nullptr ? mlp.stages.size() : 0);
  Tensor y;
  on_gpu(mlp.rows, [&](const auto& cuda) {
    y = run_forward(cuda, mlp, traces == nullptr ? own : *traces, traces != nullptr);
  });
  return y;
}

Mlp backward(Tensor grad, const Mlp& mlp, const Traces& traces, Wanted wanted) {
  Mlp grads{};
  grads.stages.resize(mlp.stages.size());
  on_gpu(mlp.rows, [&](const auto& cuda) { run_backward(cuda, grad, mlp, traces, wanted, grads); });
  return grads;
}

}  // namespace pointops::norm::in_tf32
