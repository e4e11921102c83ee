#include <algorithm>
#include <array>
#include <numeric>

#include "spatial/order/hilbert.h"

#define POINTOPS_KERNELS "spatial/order/hilbert_simd.h"
#include "core/for_each_isa.h"

namespace pointops {
namespace {

template <typename T, int kDims>
Curve<T, kDims> fit_curve(const T* points, int length) {
  std::array<const T*, kCurveSamples> samples{};
  int count = 0;
  for (int sample = 0; sample < kCurveSamples; ++sample) {
    const T* point = points + int64_t{sample_index(sample, length)} * kDims;
    if (is_finite(point, kDims)) samples[count++] = point;
  }
  std::array<T, kCurveSamples> values{};
  const auto kth_smallest = [&](int rank) {
    if (rank >= count) return T{1};
    std::nth_element(values.begin(), values.begin() + rank, values.begin() + count);
    return values[rank];
  };

  Curve<T, kDims> curve{};
  std::array<T, kCurveSamples> max_norm{};
  for (int axis = 0; axis < kDims; ++axis) {
    for (int i = 0; i < count; ++i) values[i] = samples[i][axis];
    curve.centre[axis] = kth_smallest(count / 2);
    for (int i = 0; i < count; ++i) {
      max_norm[i] = std::max(max_norm[i], std::abs(samples[i][axis] - curve.centre[axis]));
    }
  }
  values = max_norm;
  const auto zeros = static_cast<int>(std::count(max_norm.begin(), max_norm.begin() + count, T{0}));
  curve.inverse_radius = 1 / kth_smallest(radius_rank(count, zeros));
  return curve;
}

// A stable LSD radix sort on the keys' leading bits. A comparison sort would cost more than the
// work that the order saves.
void sort_by_keys(const uint32_t* keys, int count, int* order) {
  constexpr int kMaxDigitBits = 10;
  const int bits = curve_bits_for(count);
  const int passes = ceil_div(bits, kMaxDigitBits);
  const int digit_bits = ceil_div(bits, passes);

  struct Entry {
    uint32_t key;
    int index;
  };
  Scratch scratch;
  auto* from = scratch.take<Entry>(count);
  auto* to = scratch.take<Entry>(count);
  for (int i = 0; i < count; ++i) from[i] = {keys[i], i};
  for (int shift = kCurveBits - passes * digit_bits; shift < kCurveBits; shift += digit_bits) {
    const auto digit = [&](Entry entry) { return (entry.key >> shift) & ((1U << digit_bits) - 1); };
    std::array<int, 1 << kMaxDigitBits> starts{};
    for (int i = 0; i < count; ++i) ++starts[digit(from[i])];
    std::exclusive_scan(starts.begin(), starts.begin() + (1 << digit_bits), starts.begin(), 0);
    for (int i = 0; i < count; ++i) to[starts[digit(from[i])]++] = from[i];
    std::swap(from, to);
  }
  for (int i = 0; i < count; ++i) order[i] = from[i].index;
}

}  // namespace

template <typename T>
void hilbert_order(const Clouds<T>& clouds, int cloud, int* order) {
  const int length = clouds.length(cloud);
  if (!has_static_dims(clouds.dims) || length <= kCurveSamples)
    return std::iota(order, order + length, 0);

  Scratch scratch;
  auto* keys = scratch.take<uint32_t>(length);
  const T* points = clouds.point(cloud, 0);
  with_static_dims(clouds.dims, [&](auto dims) {
    POINTOPS_CURRENT_ISA(curve_keys(fit_curve<T, dims>(points, length), points, length, keys));
  });
  sort_by_keys(keys, length, order);
}

template <typename T>
Both<const int*> hilbert_order(Cpu cpu, const Clouds<T>& x, const Clouds<T>& y) {
  if (!has_static_dims(x.dims)) return {};
  const auto sorted = [&](const Clouds<T>& clouds) {
    constexpr int64_t kCostPerPoint = 50;
    int* order = cpu.scratch.take<int>(clouds.slots());
    parallel_for(clouds.count, kCostPerPoint * clouds.capacity, [&](int64_t task) {
      const auto cloud = static_cast<int>(task);
      hilbert_order(clouds, cloud, order + clouds.padded_slot(cloud, 0));
    });
    return order;
  };
  return {sorted(x), sorted(y)};
}

template void hilbert_order(const Clouds<float>&, int, int*);
template void hilbert_order(const Clouds<double>&, int, int*);
template Both<const int*> hilbert_order(Cpu, const Clouds<float>&, const Clouds<float>&);
template Both<const int*> hilbert_order(Cpu, const Clouds<double>&, const Clouds<double>&);

}  // namespace pointops
