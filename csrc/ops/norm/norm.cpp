#include <ATen/Context.h>
#include <ATen/ops/empty.h>

#include "ops/norm/pool.h"
#include "ops/norm/tensor_checks.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops::norm {
namespace {

constexpr int kAlignment = 16;  // Bytes, for the vector loads of the CUDA kernels.

// The arguments, checked and dense.
class Call {
 public:
  explicit Call(const Arguments& given) : given_(given), channels_(check_arguments(given)) {
    if (given.kind == Kind::kChannelsSecond) format_ = given.x.suggest_memory_format();
    x_ = dense(given.x);
    residual_ = dense(given.residual);
    for (auto [to, from] : {std::pair{&weight_, &given.weight},
                            {&bias_, &given.bias},
                            {&mask_, &given.mask},
                            {&idx_, &given.idx}}) {
      if (from->defined()) *to = from->contiguous();
    }
  }

  int64_t channels() const { return channels_; }
  bool is_pooled() const { return given_.kind == Kind::kPooled; }
  bool is_empty() const { return x_.numel() == 0 || (idx_.defined() && idx_.numel() == 0); }

  static Tensor aligned(const Tensor& tensor, at::MemoryFormat format) {
    if (!tensor.defined()) return tensor;
    const bool is_aligned = reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % kAlignment == 0;
    return is_aligned || tensor.is_cpu() ? tensor.contiguous(format) : tensor.clone(format);
  }
  Tensor dense(const Tensor& tensor) const { return aligned(tensor, format_); }
  Tensor empty(at::IntArrayRef shape) const { return at::empty(shape, x_.options(), format_); }
  Tensor empty(at::IntArrayRef shape, at::ScalarType type) const {
    return at::empty(shape, x_.options().dtype(type));
  }

  template <typename F>
  Input<F> input() const {
    const bool is_planar =
        given_.kind == Kind::kChannelsSecond && format_ == at::MemoryFormat::Contiguous;
    const int64_t outer = is_planar ? x_.size(0) : x_.numel() / channels_;
    return {{outer, static_cast<int>(channels_), static_cast<int>(x_.numel() / channels_ / outer)},
            data<F>(x_),
            data<F>(residual_),
            data<uint8_t>(mask_)};
  }

  template <typename F>
  Groups<F> groups() const {
    const bool is_graph = idx_.defined();
    const int64_t slots = is_graph ? idx_.size(-1) : x_.size(-2);
    const int64_t all_slots = is_graph ? idx_.numel() : x_.numel() / channels_;
    return {static_cast<int>(all_slots / slots),
            static_cast<int>(slots),
            static_cast<int>(channels_),
            data<F>(x_),
            data<uint8_t>(mask_),
            is_graph ? indices_of(idx_) : Indices{},
            is_graph ? static_cast<int>(x_.size(-2)) : 1};
  }

  template <typename F>
  Transform<F> transform(PerChannel<F> mean, PerChannel<F> variance) const {
    using A = Accumulator<F>;
    return {mean,
            variance,
            per_channel<F>(weight_),
            per_channel<F>(bias_),
            static_cast<A>(given_.eps),
            given_.relu ? 0 : kNaN<A>};
  }

  template <typename F>
  Transform<F> transform(const Tensor& statistics) const {
    auto* rows = data<Accumulator<F>>(statistics);
    return transform<F>({rows + kMean * channels_}, {rows + kVariance * channels_});
  }

  template <typename T>
  static T* data(const Tensor& tensor) {
    return tensor.defined() ? static_cast<T*>(const_cast<void*>(tensor.const_data_ptr())) : nullptr;
  }

  template <typename F>
  static PerChannel<F> per_channel(const Tensor& tensor) {
    return {data<void>(tensor), tensor.defined() && tensor.element_size() == 2};
  }

 private:
  const Arguments& given_;
  int64_t channels_;
  at::MemoryFormat format_ = at::MemoryFormat::Contiguous;
  Tensor x_, weight_, bias_, residual_, mask_, idx_;
};

template <typename F>
Extremes<F> extremes_of(const Saved& saved, bool is_graph) {
  return {Call::data<F>(saved.extremes), Call::data<uint8_t>(saved.slots),
          Call::data<uint8_t>(saved.counts),
          is_graph ? Call::data<Accumulator<F>>(saved.means) : nullptr};
}

// The pooled norm's extremes, as the input of a plain norm.
template <typename F>
Input<F> input_of(const Groups<F>& groups, const Extremes<F>& extremes) {
  return {groups.pooled_shape(), extremes.values, nullptr, extremes.counts};
}

template <typename F, typename Backend>
void run_forward(const Backend& backend, const Call& call, bool is_training, const Running& running,
                 const Saved& saved, F* y) {
  const Tensor mean = running.mean.defined() ? running.mean.contiguous() : Tensor();
  const Tensor variance = running.variance.defined() ? running.variance.contiguous() : Tensor();
  auto* statistics = Call::data<Accumulator<F>>(saved.statistics);
  StatisticsSink<F> sink{nullptr, Call::per_channel<F>(mean), Call::per_channel<F>(variance),
                         nullptr, running.momentum.value_or(-1)};
  if (is_training) {
    sink.statistics = statistics;
    sink.batches = Call::data<int64_t>(running.batches);
  }
  const Transform<F> transform = is_training
                                     ? call.transform<F>(saved.statistics)
                                     : call.transform(sink.running_mean, sink.running_variance);
  Input<F> input = call.input<F>();
  if (call.is_pooled()) {
    const Groups<F> groups = call.groups<F>();
    const Extremes<F> extremes = extremes_of<F>(saved, groups.is_graph());
    find_extremes<F>(backend, {groups, transform.weight, extremes, sink});
    input = input_of(groups, extremes);
  } else if (is_training) {
    measure(backend, input, sink);
  }
  normalize<F>(backend, {input, transform, y, is_training ? nullptr : statistics});
}

template <typename F, typename Backend>
void run_backward(const Backend& backend, const Call& call, bool is_training, const Saved& saved,
                  const F* grad, const Gradients& grads) {
  using A = Accumulator<F>;
  const A* counts = Call::data<A>(saved.statistics) + kCount * call.channels();
  Backward<F> job{call.input<F>(),
                  call.transform<F>(saved.statistics),
                  grad,
                  {is_training ? counts : nullptr, Call::per_channel<F>(grads.weight),
                   Call::per_channel<F>(grads.bias),
                   backend.scratch.template take<Correction<A>>(call.channels())},
                  Call::data<F>(grads.x),
                  Call::data<F>(grads.residual)};
  if (!call.is_pooled()) {
    sum_gradient(backend, job);
    return write_gradient(backend, job);
  }
  const Groups<F> groups = call.groups<F>();
  const Extremes<F> extremes = extremes_of<F>(saved, groups.is_graph());
  job.input = input_of(groups, extremes);
  sum_gradient(backend, job);
  spread_gradient<F>(backend, {groups, extremes, job.transform, grad, job.sink.corrections,
                               job.grad_x, at::globalContext().deterministicAlgorithms()});
}

// Models with channels last transpose (N, K, C) before a `BatchNorm1d`, and back after it. Their
// gradient then comes with channels last, and saves a copy further on if it also leaves that way.
bool comes_transposed(const Tensor& grad, const Arguments& arguments) {
  constexpr int kMostNeighbors = 64;
  return arguments.kind == Kind::kChannelsSecond && grad.dim() == 3 &&
         grad.size(2) <= kMostNeighbors && !grad.is_contiguous() && grad.stride(1) == 1;
}

}  // namespace

Tensor forward(const Arguments& arguments, const Running& running, Saved* saved) {
  const Call call(arguments);
  check_running(arguments, call.channels(), running);
  const at::DimVector shape = result_shape(arguments);
  const auto wide = statistics_type(arguments.x);
  Tensor y = call.empty(shape);
  Saved own;
  if (arguments.is_training || saved != nullptr) {
    own.statistics = call.empty({kStatistics, call.channels()}, wide);
  }
  if (call.is_pooled()) {
    own.extremes = call.empty(shape);
    own.slots = call.empty(shape, at::kByte);
    own.counts = call.empty(at::IntArrayRef(shape).slice(0, shape.size() - 1), at::kByte);
    own.means = call.empty(arguments.idx.defined() ? shape : at::DimVector{0}, wide);
  }
  if (call.is_empty()) {
    for (const Tensor& result :
         {y, own.statistics, own.extremes, own.slots, own.counts, own.means}) {
      if (result.defined()) result.zero_();
    }
    if (arguments.is_training && running.batches.defined()) running.batches.add_(1);
  } else {
    dispatch_features(y, [&](const auto& backend, auto zero) {
      run_forward(backend, call, arguments.is_training, running, own,
                  y.mutable_data_ptr<decltype(zero)>());
    });
  }
  if (saved != nullptr) *saved = std::move(own);
  return y;
}

Gradients backward(const Tensor& grad, const Arguments& arguments, const Saved& saved) {
  if (comes_transposed(grad, arguments)) {
    Arguments transposed = arguments;
    transposed.kind = Kind::kChannelsLast;
    transposed.x = arguments.x.transpose(1, 2);
    Gradients grads = backward(grad.transpose(1, 2), transposed, saved);
    grads.x = grads.x.transpose(1, 2);
    return grads;
  }
  const Call call(arguments);
  check_saved(grad, arguments, call.channels(), saved);
  const Tensor& x = arguments.x;
  const auto per_channel = [&](const Tensor& like) {
    return call.empty({call.channels()}, like.defined() ? like.scalar_type() : statistics_type(x));
  };
  Gradients grads{call.empty(x.sizes()), per_channel(arguments.weight), per_channel(arguments.bias),
                  arguments.residual.defined() ? call.empty(x.sizes()) : Tensor()};
  if (call.is_empty()) {
    for (const Tensor& result : {grads.x, grads.weight, grads.bias}) result.zero_();
    return grads;
  }
  const Tensor dense = call.dense(grad);
  const Saved dense_saved{Call::aligned(saved.statistics, at::MemoryFormat::Contiguous),
                          call.dense(saved.extremes), call.dense(saved.slots),
                          call.dense(saved.counts), call.dense(saved.means)};
  dispatch_features(x, [&](const auto& backend, auto zero) {
    run_backward(backend, call, arguments.is_training, dense_saved,
                 dense.const_data_ptr<decltype(zero)>(), grads);
  });
  return grads;
}

}  // namespace pointops::norm
