// Batch norm with a fused ReLU and residual.
//
// Each direction reads the tensor twice: once for two sums of each channel, and once to write the
// result. The backward pass recomputes which outputs the ReLU cut off, so no output is saved. Sums
// are taken in a fixed order, and around a value of the channel, so that a mean far from zero does
// not cancel the variance.
#pragma once

#include "core/backend.h"
#include "core/features.h"

namespace pointops::norm {

// A dense tensor as (outer, channels, inner). With channels last, `inner` is 1. No size is zero.
struct Shape {
  int64_t outer;
  int channels;
  int inner;
};

// A value for each channel, or none. Beside halves, parameters may be halves or floats.
template <typename F>
struct PerChannel {
  using A = Accumulator<F>;
  void* values = nullptr;
  bool is_half = false;

  POINTOPS_INLINE A get(int channel, A fallback = 0) const {
    if (values == nullptr) return fallback;
    if (sizeof(F) == 2 && is_half) return static_cast<A>(static_cast<const F*>(values)[channel]);
    return static_cast<const A*>(values)[channel];
  }

  POINTOPS_INLINE void set(int channel, double value) const {
    if (sizeof(F) == 2 && is_half) {
      static_cast<F*>(values)[channel] = static_cast<F>(static_cast<A>(value));
    } else {
      static_cast<A*>(values)[channel] = static_cast<A>(value);
    }
  }
};

// What the norm does to one channel.
template <typename A>
struct Line {
  A mean, scale, bias;

  POINTOPS_INLINE A operator()(A x) const { return (x - mean) * scale + bias; }
};

template <typename F>
struct Transform {
  using A = Accumulator<F>;
  PerChannel<F> mean, variance, weight, bias;
  A eps;
  A floor;  // 0 for a ReLU. Otherwise NaN, which nothing is below.

  POINTOPS_INLINE A inverse_deviation(int channel) const {
#ifdef __CUDA_ARCH__
    return rsqrt(variance.get(channel) + eps);  // It has no branch to hold up the next loads.
#else
    return 1 / std::sqrt(variance.get(channel) + eps);
#endif
  }
  POINTOPS_INLINE Line<A> line(int channel) const {
    return {mean.get(channel), weight.get(channel, 1) * inverse_deviation(channel),
            bias.get(channel)};
  }
  POINTOPS_INLINE A activate(A value) const { return value < floor ? floor : value; }
  POINTOPS_INLINE A gate(A value, A grad) const { return value <= floor ? 0 : grad; }
};

// The rows of `statistics`, a matrix with a column for each channel. The variance is biased.
enum Statistic : uint8_t { kMean, kVariance, kCount, kStatistics };

// Where the statistics of a batch go.
template <typename F>
struct StatisticsSink {
  Accumulator<F>* statistics;  // Null if the batch's statistics are not wanted.
  PerChannel<F> running_mean, running_variance;
  int64_t* batches;  // May be null. It is raised by one before `write` is called.
  double momentum;   // Negative for the plain average over `batches`.

  // `sum` and `squares` are those of the values less `pivot`.
  POINTOPS_INLINE void write(int channel, int channels, double count, double pivot, double sum,
                             double squares) const {
    // On a GPU, a load that follows a store waits for it, so all loads come first.
    const double old_mean = running_mean.get(channel), old_variance = running_variance.get(channel);
    const double offset = sum / larger(count, 1.0);
    const double spread = larger(squares - sum * offset, 0.0);
    const double values[] = {pivot + offset, spread / larger(count, 1.0), count};
    for (int row = 0; row < kStatistics; ++row) {
      statistics[row * channels + channel] = static_cast<Accumulator<F>>(values[row]);
    }
    // A mask may leave too few values for a variance, which only the device knows.
    if (running_mean.values == nullptr || count < 2) return;
    const double share = momentum < 0 ? 1 / static_cast<double>(*batches) : momentum;
    running_mean.set(channel, (1 - share) * old_mean + share * values[kMean]);
    running_variance.set(channel, (1 - share) * old_variance + share * spread / (count - 1));
  }
};

// The part of a channel's gradient that comes through the batch's statistics.
template <typename A>
struct Correction {
  A offset, slope;

  POINTOPS_INLINE A operator()(A centred) const { return offset + slope * centred; }
};

// Where the sums of a backward pass go.
template <typename F>
struct GradientSink {
  using A = Accumulator<F>;
  const A* counts;  // (channels,), or null if the statistics were not the batch's.
  PerChannel<F> grad_weight, grad_bias;
  Correction<A>* corrections;

  // `sum` is that of the gradient behind the ReLU, and `product` that of it times x - mean.
  POINTOPS_INLINE void write(int channel, const Transform<F>& transform, double sum,
                             double product) const {
    const double inverse = transform.inverse_deviation(channel);
    const double scale = transform.line(channel).scale;
    const double count = counts == nullptr ? 0 : counts[channel];
    grad_weight.set(channel, product * inverse);
    grad_bias.set(channel, sum);
    corrections[channel] = {0, 0};
    if (count == 0) return;
    const double factor = -scale / count;
    corrections[channel] = {static_cast<A>(factor * sum),
                            static_cast<A>(factor * product * inverse * inverse)};
  }
};

template <typename F>
struct Input {
  Shape shape;
  const F* x;
  const F* residual;    // Added before the ReLU. May be null.
  const uint8_t* mask;  // (outer,), or null. Rows with 0 are not counted, and give 0.
};

template <typename F>
struct Forward {
  Input<F> input;
  Transform<F> transform;
  F* y;
  Accumulator<F>* copy;  // If not null, it gets the transform's mean and variance as `statistics`.

  POINTOPS_INLINE void copy_statistics(int channel) const {
    copy[kMean * input.shape.channels + channel] = transform.mean.get(channel);
    copy[kVariance * input.shape.channels + channel] = transform.variance.get(channel);
    copy[kCount * input.shape.channels + channel] = 0;
  }
};

template <typename F>
struct Backward {
  Input<F> input;
  Transform<F> transform;
  const F* grad;
  GradientSink<F> sink;
  F* grad_x;
  F* grad_residual;  // Null without a residual.
};

template <typename F>
void measure(Cpu cpu, const Input<F>& input, const StatisticsSink<F>& sink);
template <typename F>
void measure(const Cuda& cuda, const Input<F>& input, const StatisticsSink<F>& sink);

template <typename F>
void normalize(Cpu cpu, const Forward<F>& job);
template <typename F>
void normalize(const Cuda& cuda, const Forward<F>& job);

// Fills the job's sink.
template <typename F>
void sum_gradient(Cpu cpu, const Backward<F>& job);
template <typename F>
void sum_gradient(const Cuda& cuda, const Backward<F>& job);

// Writes `grad_x` and `grad_residual`, once the sink is filled.
template <typename F>
void write_gradient(Cpu cpu, const Backward<F>& job);
template <typename F>
void write_gradient(const Cuda& cuda, const Backward<F>& job);

}  // namespace pointops::norm
