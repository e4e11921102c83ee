// A pass for one vector of neighbouring targets, a lane for each. A vector of sources at a time is
// tested against the targets' AABB, and those near enough to matter are added one by one.

#include "geometry/metric_simd.h"
#include "ops/emd/approx/math_simd.h"

// Vectors, one for each axis: in registers for static dimensions, otherwise on the heap.
template <typename T, int kDims>
class PerAxis {
  struct alignas(POINTOPS_VECTOR_BYTES) Aligned {
    Vec<T> lanes;
  };

 public:
  explicit PerAxis(int dims) {
    if constexpr (kDims == kDynamicDims) values_.resize(dims);
  }

  POINTOPS_INLINE Vec<T>& operator[](int axis) { return values_[axis].lanes; }

 private:
  std::conditional_t<kDims == kDynamicDims, std::vector<Aligned>, std::array<Aligned, kDims>>
      values_{};
};

// Kahan's summation, a few terms at a time: moves `recent` into `total`, but for what is rounded
// off. Plain sums drop small terms and round equal ones alike, and both make or lose mass.
template <typename V>
POINTOPS_INLINE void carry(V& recent, V& total) {
  const V sum = total + recent;
  recent -= sum - total;
  total = sum;
}

template <int kDims, emd::Cost kCost, bool kOverX, typename T>
void sum_vector(const emd::CpuPass<T>& work, int first) {
  const emd::Pass<T> pass = work.pass;
  const emd::CpuPoints<T> targets = work.targets;
  const emd::CpuPoints<T> sources = work.sources;
  const int dims = kDims == kDynamicDims ? targets.dims : kDims;
  const int lanes = std::min(kLanes<T>, targets.count - first);

  PerAxis<T, kDims> coords(dims), low(dims), high(dims), grads(dims);
  for (int axis = 0; axis < dims; ++axis) {
    coords[axis] = load(targets.coords[axis] + first);
    for (int lane = lanes; lane < kLanes<T>; ++lane) coords[axis][lane] = coords[axis][0];
    low[axis] = splat(lane_min(coords[axis]));
    high[axis] = splat(lane_max(coords[axis]));
  }

  Vec<T> kernel_sum{};    // K * the source's scaling. For x, both are of the previous round.
  Vec<T> mass_or_cost{};  // For x: this round's K * the source's mass. For y: the cost.
  Vec<T> kernel_total{}, mass_total{};
  for (int start = 0; start < sources.count; start += kLanes<T>) {
    Vec<T> gaps{};
    for (int axis = 0; axis < dims; ++axis) {
      const Vec<T> along = load(sources.coords[axis] + start);
      gaps = add_axis(gaps, gap(low[axis] - along, along - high[axis]));
    }
    const uint32_t present = (1U << std::min(kLanes<T>, sources.count - start)) - 1;
    const uint32_t in_range = ~movemask(pass.exponent * gaps < pass.min_power) & present;
    if (in_range == 0) continue;
    for (uint32_t rest = in_range; rest != 0; rest &= rest - 1) {
      const int source = start + lowest_bit(rest);
      Vec<T> squared{};
      for (int axis = 0; axis < dims; ++axis) {
        squared = add_axis(squared, coords[axis] - sources.coords[axis][source]);
      }
      const Vec<T> k = exp2(pass.exponent * squared);
      const Vec<T> moved = (kOverX ? fourth_power(k) : k) * sources.scaling()[source];
      kernel_sum += moved;
      if (kOverX) mass_or_cost += max(k, splat(pass.min_k)) * sources.mass()[source];
      if (kCost == emd::Cost::kNone) continue;
      const Vec<T> grad_weight = gradient_weight(kCost, moved, squared);
      if (!kOverX) mass_or_cost += grad_weight * squared;
      for (int axis = 0; axis < dims; ++axis) {
        grads[axis] += grad_weight * (coords[axis] - sources.coords[axis][source]);
      }
    }
    carry(kernel_sum, kernel_total);
    if (kOverX) carry(mass_or_cost, mass_total);
  }
  kernel_sum += kernel_total;
  mass_or_cost += mass_total;

  for (int lane = 0; lane < lanes; ++lane) {
    const int target = first + lane;
    const int64_t index = targets.index[target];
    const emd::MassAndScaling<T> before{targets.mass()[target], targets.scaling()[target]};
    const auto after = kOverX ? before.update_x(kernel_sum[lane], mass_or_cost[lane])
                              : before.update_y(kernel_sum[lane]);
    targets.mass()[target] = after.mass;
    targets.scaling()[target] = after.scaling;
    if (kCost == emd::Cost::kNone) {
      if (work.scalings != nullptr) work.scalings[index] = after.scaling;
      continue;
    }
    const T scaling = kOverX ? before.scaling : after.scaling;
    if (!kOverX) work.costs[index] += scaling * mass_or_cost[lane];
    for (int axis = 0; axis < dims && work.grads != nullptr; ++axis) {
      work.grads[index * dims + axis] += scaling * grads[axis][lane];
    }
  }
}

template <int kDims, emd::Cost kCost, bool kOverX, typename T>
void sum_targets(const emd::CpuPass<T>& work, int begin, int end) {
  [[maybe_unused]] const emd::FlushDenormals flush(!work.is_tiny);
  for (int first = begin; first < end; first += kLanes<T>)
    sum_vector<kDims, kCost, kOverX>(work, first);
}
