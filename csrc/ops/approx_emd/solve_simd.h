// A pass for one vector of neighbouring owners, a lane for each. A vector of sources at a time is
// tested against the owners' bounding box, and those within reach are taken one by one.

#include "geometry/metric_simd.h"
#include "ops/approx_emd/math_simd.h"

// Vectors, one for each axis: in registers for tuned dimensions, otherwise on the heap.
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

template <int kDims, emd::Cost kCost, bool kOverX, typename T>
void sweep(const emd::CpuPass<T>& work, int first) {
  const emd::Pass<T> pass = work.pass;
  const emd::CpuPoints<T> owners = work.owners;
  const emd::CpuPoints<T> sources = work.sources;
  const int dims = kDims == kDynamicDims ? owners.dims : kDims;
  const int lanes = std::min(kLanes<T>, owners.count - first);

  PerAxis<T, kDims> own(dims), low(dims), high(dims), pulls(dims);
  for (int axis = 0; axis < dims; ++axis) {
    own[axis] = load(owners.at[axis] + first);
    for (int lane = lanes; lane < kLanes<T>; ++lane) own[axis][lane] = own[axis][0];
    low[axis] = splat(lane_min(own[axis]));
    high[axis] = splat(lane_max(own[axis]));
  }

  Vec<T> weights{};  // K * the source's potential.
  Vec<T> extras{};   // For x: the next round's K * the source's mass. For y: the cost.
  for (int start = 0; start < sources.count; start += kLanes<T>) {
    Vec<T> gaps{};
    for (int axis = 0; axis < dims; ++axis) {
      const Vec<T> at = load(sources.at[axis] + start);
      gaps = add_axis(gaps, gap(low[axis] - at, at - high[axis]));
    }
    const uint32_t present = (1U << std::min(kLanes<T>, sources.count - start)) - 1;
    for (uint32_t rest = movemask(gaps <= pass.reach) & present; rest != 0; rest &= rest - 1) {
      const int source = start + lowest_bit(rest);
      Vec<T> squared{};
      for (int axis = 0; axis < dims; ++axis) {
        squared = add_axis(squared, own[axis] - sources.at[axis][source]);
      }
      const Vec<T> k = exp2(pass.exponent * squared);
      const Vec<T> weight = (kOverX ? fourth_power(k) : k) * sources.potential()[source];
      weights += weight;
      if (kOverX) extras += max(k, splat(pass.least_k)) * sources.mass()[source];
      if (kCost == emd::Cost::kNone) continue;
      const Vec<T> pull = pull_of(kCost, weight, squared);
      if (!kOverX) extras += pull * squared;
      for (int axis = 0; axis < dims; ++axis) {
        pulls[axis] += pull * (own[axis] - sources.at[axis][source]);
      }
    }
  }

  for (int lane = 0; lane < lanes; ++lane) {
    const int owner = first + lane;
    const int64_t index = owners.index[owner];
    const emd::Holding<T> before{owners.mass()[owner], owners.potential()[owner]};
    const auto after =
        kOverX ? before.offer(weights[lane], extras[lane]) : before.accept(weights[lane]);
    owners.mass()[owner] = after.mass;
    owners.potential()[owner] = after.potential;
    if (kCost == emd::Cost::kNone) {
      if (work.potentials != nullptr) work.potentials[index] = after.potential;
      continue;
    }
    const T potential = kOverX ? before.potential : after.potential;
    if (!kOverX) work.costs[index] += potential * extras[lane];
    for (int axis = 0; axis < dims && work.grads != nullptr; ++axis) {
      work.grads[index * dims + axis] += potential * pulls[axis][lane];
    }
  }
}

template <int kDims, emd::Cost kCost, bool kOverX, typename T>
void sweep_owners(const emd::CpuPass<T>& work, int begin, int end) {
  [[maybe_unused]] const emd::FlushDenormals flush;
  for (int first = begin; first < end; first += kLanes<T>) sweep<kDims, kCost, kOverX>(work, first);
}
