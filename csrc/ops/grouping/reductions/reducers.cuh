// The sums and the extremes, as the Reducers and Sources of tiles.cuh.
#pragma once

#include "ops/grouping/reductions/tiles.cuh"

namespace pointops::grouping {

// 8-byte types gain little from wider loads, so they go without, which shortens the build.
template <typename F, typename Body>
void with_reduced_width(int channels, Body&& body) {
  if constexpr (sizeof(F) == 8) {
    body(std::integral_constant<int, 1>{});
  } else {
    with_pack_width<F>(channels, body);
  }
}

// A reciprocal and a Newton step. The division operator's slow path would spill registers.
__device__ inline float average(float sum, int count) {
  const float inverse = __fdividef(1, count);
  const float guess = sum * inverse;
  return std::isfinite(guess) ? fmaf(fmaf(-guess, count, sum), inverse, guess) : guess;
}

template <typename A>
__device__ A average(A sum, int count) {
  return sum / count;
}

template <typename F>
struct Sums {
  using A = Wide<F>;
  struct alignas(2 * sizeof(A)) State {
    A sum;
    int count;
  };

  F* values;
  int* counts = nullptr;  // Only for a mean.

  __device__ static State identity() { return {0, 0}; }
  __device__ static State combine(State a, State b) {
    return {plus(a.sum, b.sum), a.count + b.count};
  }
  __device__ State term(F value, int /*slot*/) const { return {static_cast<A>(value), 1}; }

  template <int kWidth>
  __device__ void finish(Column<kWidth> column, int group, Pack<State, kWidth> states) const {
    if (!std::is_integral_v<F> && counts != nullptr) {
      const int count = states.values[0].count;
      if (column.pack == 0) counts[group] = count;
#pragma unroll
      for (State& state : states.values) state.sum = average(state.sum, larger(count, 1));
    }
    Pack<F, kWidth> results;
#pragma unroll
    for (int c = 0; c < kWidth; ++c) results.values[c] = static_cast<F>(states.values[c].sum);
    column.store(values, group, results);
  }
};

template <typename F>
struct Extremes {
  using A = Wide<F>;
  static constexpr unsigned kNone = ~0U;
  static constexpr A kLeast =
      std::is_integral_v<A> ? std::numeric_limits<A>::lowest() : -kInfinity<A>;
  struct alignas(2 * sizeof(A)) State {
    A value;
    unsigned slot;
  };

  Mirror<A> mirror;
  F* values;
  int* winners;

  __device__ static State identity() { return {kLeast, kNone}; }
  __device__ static State combine(State a, State b) {
    return exceeds(b.value, a.value) | (a.slot == kNone) ? b : a;
  }
  __device__ State term(F value, int slot) const {
    return {mirror(static_cast<A>(value)), static_cast<unsigned>(slot)};
  }

  template <int kWidth>
  __device__ void finish(Column<kWidth> column, int group, Pack<State, kWidth> states) const {
    Pack<F, kWidth> results;
    Pack<int, kWidth> slots;
#pragma unroll
    for (int c = 0; c < kWidth; ++c) {
      const auto [value, slot] = states.values[c];
      results.values[c] = static_cast<F>(slot == kNone ? 0 : mirror(value));
      slots.values[c] = static_cast<int>(slot);
    }
    column.store(values, group, results);
    if (winners != nullptr) column.store(winners, group, slots);
  }
};

// Calls `body` with the Reducer of `reduced`.
template <typename F, typename Body>
void with_reducer(const Reduced<F>& reduced, Body&& body) {
  const auto& [reduction, values, record] = reduced;
  if (is_extreme(reduction)) return body(Extremes<F>{Mirror<Wide<F>>(reduction), values, record});
  body(Sums<F>{values, reduction == Reduction::kMean ? record : nullptr});
}

}  // namespace pointops::grouping
