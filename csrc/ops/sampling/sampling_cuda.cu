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

// The same above kMaxLowDims, where a step reads all the points and a round makes fewer picks.
template <typename T>
int longest_without_tree(const Sampling<T>& sampling) {
  constexpr int kFewPicks = 256;
  constexpr int kFewPoints = 1024;
  const Clouds<T>& clouds = sampling.clouds;
  if (clouds.dims > kMaxBvhDims || sampling.max_count <= kFewPicks) return clouds.capacity;
  return smaller(kFewPoints, clouds.capacity);
}

}  // namespace

template <typename T>
void sample_farthest(const Cuda& cuda, const Sampling<T>& sampling) {
  const Clouds<T>& clouds = sampling.clouds;
  const bool is_low = clouds.dims <= kMaxLowDims;
  const int limit = is_low ? longest_stepped(cuda, sampling) : longest_without_tree(sampling);
  const bool lengths_vary = clouds.is_packed() || clouds.lengths != nullptr;
  if (clouds.capacity <= limit || lengths_vary) {
    (is_low ? sampling::sample_in_steps<T> : sampling::sample_features<T>)(cuda, sampling, limit);
  }
  if (clouds.capacity > limit) sampling::sample_in_rounds(cuda, sampling, limit);
}

template void sample_farthest(const Cuda&, const Sampling<float>&);
template void sample_farthest(const Cuda&, const Sampling<double>&);

}  // namespace pointops
