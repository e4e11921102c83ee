// The choice between steps and rounds. Each cloud goes by its own length, which kernels read, so
// the host need not know a packed batch's sizes.

#include "ops/sampling/sampling.cuh"

namespace pointops {
namespace {

// The length up to which steps are quicker. The times are microseconds on an H100.
template <typename T>
int longest_stepped(const Cuda& cuda, const Sampling<T>& sampling) {
  constexpr double kPerStep = 0.155;
  constexpr double kPerStepAndPoint = 4e-5;
  constexpr double kForRounds = 270;
  constexpr double kForRoundsPerPoint = 8e-4;
  constexpr int kAlwaysStepped = 1024;

  const Clouds<T>& clouds = sampling.clouds;
  const int waves = ceil_div(clouds.count, multiprocessor_count(cuda));
  const double rounds = kForRounds + kForRoundsPerPoint * static_cast<double>(clouds.slots());
  int length = smaller(sampling::longest_for_steps<T>(clouds.dims), clouds.capacity);
  const auto steps = [&] {
    return waves * (kPerStep + kPerStepAndPoint * length) * smaller(sampling.max_count, length);
  };
  while (length > kAlwaysStepped && steps() > rounds) length = (1 << ceil_log2(length)) / 2;
  return length;
}

}  // namespace

template <typename T>
void sample_farthest(const Cuda& cuda, const Sampling<T>& sampling) {
  const Clouds<T>& clouds = sampling.clouds;
  if (clouds.dims > kMaxLowDims) return sampling::sample_features(cuda, sampling);
  const int limit = longest_stepped(cuda, sampling);
  const bool lengths_vary = clouds.is_packed() || clouds.lengths != nullptr;
  if (clouds.capacity <= limit || lengths_vary) sampling::sample_in_steps(cuda, sampling, limit);
  if (clouds.capacity > limit) sampling::sample_in_rounds(cuda, sampling, limit);
}

template void sample_farthest(const Cuda&, const Sampling<float>&);
template void sample_farthest(const Cuda&, const Sampling<double>&);

}  // namespace pointops
