// One launch for each step, with blockIdx.y as the direction.
//
// Targets' gradients add atomically. Floating-point atomics give sums that depend on their order,
// and in float32 long sums drift. Where either matters, the terms are added in 64-bit fixed point:
// the first step finds each sum's largest exponent, which sets its scale, and a third converts
// back.

#include <algorithm>

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/neighbors/gradient.h"

namespace pointops {
namespace {

// The sums of one direction, shaped like its targets' points. They start as zeros.
struct FixedPointSums {
  static constexpr int kExponentBias = 1100;  // Makes the exponent of every double positive.
  static constexpr int kNotFinite = INT32_MAX;

  unsigned long long* sums;
  int* exponents;
  int term_bits;  // The bits of the largest term. One from every query still fits in 64 bits.

  // Atomics on one address queue up. So where many queries share few targets, the blocks take turns
  // among several copies of the sums, each of `entries` entries.
  int copies;  // A power of two.
  int64_t entries;

  __device__ FixedPointSums copy(int number) const {
    return {sums + number * entries, exponents + number * entries, term_bits};
  }

  template <typename T>
  __device__ void bound(int64_t entry, T term) const {
    if (term == 0) return;
    const int exponent = isfinite(term) ? ilogb(term) + 1 + kExponentBias : kNotFinite;
    if (exponent > __ldcg(exponents + entry)) atomicMax(exponents + entry, exponent);
  }

  __device__ int shift(int64_t entry) const {
    return term_bits - (exponents[entry] - kExponentBias);
  }

  template <typename T>
  __device__ void add(int64_t entry, T term) const {
    if (exponents[entry] == kNotFinite) return;
    long long value = llrint(scalbn(term, shift(entry)));
    // A warp whose terms all share a sum adds them first, and needs one atomic.
    int is_shared = 0;
    if (__activemask() == kAllLanes) __match_all_sync(kAllLanes, entry, &is_shared);
    if (is_shared) value = warp_sum(value);
    if (!is_shared || lane_index() == 0) atomicAdd(sums + entry, value);
  }

  template <typename T>
  __device__ T sum(int64_t entry) const {
    if (exponents[entry] == kNotFinite) return kNaN<T>;
    return scalbn(static_cast<T>(static_cast<long long>(sums[entry])), -shift(entry));
  }
};

enum class Step { kQueries, kTargets };

// 2^lane_bits consecutive threads serve one query.
template <typename T, Step kStep, bool kIsFixedPoint>
__global__ void backpropagate_step(const __grid_constant__ Both<DistanceGradient<T>> directions,
                                   const __grid_constant__ Both<FixedPointSums> fixed,
                                   int lane_bits) {
  wait_for_prior_grid();
  const DistanceGradient<T>& direction = directions[blockIdx.y];
  const FixedPointSums sums = fixed[blockIdx.y].copy(blockIdx.x & (fixed[blockIdx.y].copies - 1));
  const int64_t tile = thread_index() >> lane_bits;
  if (tile >= direction.queries.tiles(0)) return;
  const auto [pair, query] = direction.queries.tile(static_cast<int>(tile), 0);
  if (query >= direction.queries.extent(pair)) return;
  const int lanes = 1 << lane_bits;
  const Axes axes{static_cast<int>(threadIdx.x) & (lanes - 1), lanes};
  if constexpr (kStep == Step::kQueries) {
    direction.write_query_grad(pair, query, axes, [&](int64_t entry, T term) {
      if constexpr (kIsFixedPoint) sums.bound(entry, term);
    });
  } else {
    direction.for_each_target_term(pair, query, axes, [&](int64_t entry, T term) {
      if constexpr (kIsFixedPoint) {
        sums.add(entry, term);
      } else {
        atomicAdd(direction.target_grads + entry, term);
      }
    });
  }
}

template <typename T>
__host__ __device__ int64_t target_entries(const DistanceGradient<T>& direction) {
  return direction.k == 0 ? 0 : direction.targets.slots() * direction.targets.dims;
}

template <typename T>
__global__ void add_sums(const __grid_constant__ Both<DistanceGradient<T>> directions,
                         const __grid_constant__ Both<FixedPointSums> fixed) {
  wait_for_prior_grid();
  const DistanceGradient<T>& direction = directions[blockIdx.y];
  if (thread_index() >= target_entries(direction)) return;
  const FixedPointSums& sums = fixed[blockIdx.y];
  T total = 0;
#pragma unroll 4
  for (int copy = 0; copy < sums.copies; ++copy) total += sums.copy(copy).sum<T>(thread_index());
  direction.target_grads[thread_index()] += total;
}

template <typename T>
int copies_for(const DistanceGradient<T>& direction) {
  constexpr int kMostCopies = 32;
  constexpr int kTermsPerSum = 64;  // Fewer hardly queue up.
  const int64_t terms = direction.queries.slots() * direction.k;
  int copies = 1;
  while (copies < kMostCopies && terms > direction.targets.slots() * copies * kTermsPerSum)
    copies *= 2;
  return copies;
}

template <typename T>
Both<FixedPointSums> zeroed_sums(const Cuda& cuda, const Both<DistanceGradient<T>>& directions) {
  const int64_t first = target_entries(directions[0]) * copies_for(directions[0]);
  const int64_t entries = first + target_entries(directions[1]) * copies_for(directions[1]);
  const size_t bytes = entries * (sizeof(unsigned long long) + sizeof(int));
  auto* sums = reinterpret_cast<unsigned long long*>(cuda.scratch.take<char>(bytes));
  auto* exponents = reinterpret_cast<int*>(sums + entries);
  check_cuda(cudaMemsetAsync(sums, 0, bytes, cuda.stream));
  const auto of_side = [&](int side, int64_t start) {
    const DistanceGradient<T>& direction = directions[side];
    return FixedPointSums{sums + start, exponents + start,
                          62 - ceil_log2(direction.queries.capacity), copies_for(direction),
                          target_entries(direction)};
  };
  return {{of_side(0, 0), of_side(1, first)}};
}

}  // namespace

template <typename T>
void backpropagate(const Cuda& cuda, const Both<DistanceGradient<T>>& directions,
                   bool is_deterministic) {
  const Clouds<T>& x = directions[0].queries;
  const Clouds<T>& y = directions[1].queries;
  // With a lane for each axis, loads and atomics coalesce. With one neighbour and at most four
  // axes, a query has too little work for several lanes.
  const bool shares_axes = x.dims > 4 || directions[0].k > 1;
  const int lane_bits = shares_axes ? bits_for(smaller(x.dims, kWarpSize)) : 0;
  const Grid grid = thread_per_item(std::max(x.tiles(0), y.tiles(0)) << lane_bits, 2);

  // A target gets at most one term from each query. A float32 sum of up to this many is right to
  // 1e-4.
  constexpr int kMaxFloatTerms = 4096;
  const int terms = std::max(x.capacity, directions[1].k > 0 ? y.capacity : 0);
  const bool may_drift = std::is_same_v<T, float> && terms > kMaxFloatTerms;
  with_constant<false, true>(is_deterministic || may_drift, [&](auto is_fixed) {
    constexpr bool kIsFixed = decltype(is_fixed)::value;
    const auto sums = kIsFixed ? zeroed_sums(cuda, directions) : Both<FixedPointSums>{};
    launch(cuda, backpropagate_step<T, Step::kQueries, kIsFixed>, grid, directions, sums,
           lane_bits);
    launch(cuda, backpropagate_step<T, Step::kTargets, kIsFixed>, grid.dependent(), directions,
           sums, lane_bits);
    if (!kIsFixed) return;
    const int64_t entries = std::max(target_entries(directions[0]), target_entries(directions[1]));
    launch(cuda, add_sums<T>, thread_per_item(entries, 2).dependent(), directions, sums);
  });
}

template void backpropagate(const Cuda&, const Both<DistanceGradient<float>>&, bool);
template void backpropagate(const Cuda&, const Both<DistanceGradient<double>>&, bool);

}  // namespace pointops
