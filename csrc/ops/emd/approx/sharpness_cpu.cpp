// The sizes of sharpness.h on the CPU: a task for each pair, with a selection for each end of an
// axis.

#include <algorithm>
#include <vector>

#include "ops/emd/approx/sharpness.h"

namespace pointops::emd {
namespace {

template <typename T>
double size_of(const Clouds<T>& clouds, int cloud) {
  const int length = clouds.length(cloud);
  const int trimmed = trimmed_count(length);
  std::vector<T> values(length);
  double size = 0;
  for (int axis = 0; axis < clouds.dims && length > 0; ++axis) {
    for (int i = 0; i < length; ++i) {
      values[i] = clouds.point(cloud, i)[axis];
      if (!std::isfinite(values[i])) return 0;  // The pair's results are NaN anyway.
    }
    const auto end = values.begin() + trimmed + 1;
    std::partial_sort(values.begin(), end, values.end());
    const double low = values[trimmed];
    std::partial_sort(values.begin(), end, values.end(), std::greater<>());
    size = std::max(size, values[trimmed] - low);
  }
  return size;
}

}  // namespace

template <typename T>
const T* find_sharpness(Cpu cpu, const Clouds<T>& x, const Clouds<T>& y) {
  T* sharpness = cpu.scratch.take<T>(x.count);
  parallel_for(x.count, 8 * (int64_t{x.capacity} + y.capacity) * x.dims, [&](int64_t task) {
    const auto pair = static_cast<int>(task);
    sharpness[pair] = sharpness_for<T>(std::max(size_of(x, pair), size_of(y, pair)));
  });
  return sharpness;
}

template const float* find_sharpness(Cpu, const Clouds<float>&, const Clouds<float>&);
template const double* find_sharpness(Cpu, const Clouds<double>&, const Clouds<double>&);

}  // namespace pointops::emd
