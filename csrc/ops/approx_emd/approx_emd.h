// The approximate matching of Fan, Su and Guibas (2017), and the cost of a match.
//
// Ten rounds move mass from x to y through K = exp(-s |x - y|²), with s falling by a factor of four
// and 0 at last. Round r adds K[n, m] * u[n] * v[m] to the match. A solver never stores that, but
// alternates two passes:
//
//   x pass r   settles round r - 1 (mass left, gradient of x) and finds u for round r. One
//              exponential serves both, as the earlier K is the later one to the fourth power.
//   y pass r   finds v for round r, and settles it (mass left, cost, gradient of y).
//
// Points of y drop out as their mass is used up, and pairs whose K is negligible are skipped.
#pragma once

#include "core/backend.h"
#include "spatial/clouds.h"

namespace pointops::emd {

constexpr int kRounds = 10;

// K = 2^(exponent * squared distance) in every round but the last.
template <typename T>
POINTOPS_INLINE constexpr T exponent_of(int round) {
  constexpr double kLog2E = 1.4426950408889634;
  return static_cast<T>(-kLog2E * 16384 / (1 << 2 * round));
}

template <typename T>
struct Pass {
  int round;
  T exponent;
  T least_k;  // 1 in the last round, where s is 0.
  T reach;    // The squared distance beyond which K can change no result.

  // `points` is the size of the larger cloud, and so the total mass.
  POINTOPS_INLINE Pass(int round, int points)
      : round(round),
        exponent(round < kRounds ? exponent_of<T>(round) : 0),
        least_k(round < kRounds - 1 ? 0 : 1) {
    // u can be 2^30 times a mass, and what is skipped must sum to less than a rounding error.
    const int negligible_bits = 30 + std::numeric_limits<T>::digits + bits_for(points);
    reach = round < kRounds - 1 ? static_cast<T>(negligible_bits) / -exponent : kInfinity<T>;
  }

  POINTOPS_INLINE static Pass over_x(int round, int points) { return {round, points}; }

  POINTOPS_INLINE static Pass over_y(int round, int points) {
    Pass pass(round, points);
    if (round == kRounds - 1) pass.exponent = 0;
    return pass;
  }
};

// The mass of a point and its potential, u or v, in the current round.
template <typename T>
struct alignas(2 * sizeof(T)) Holding {
  static constexpr T kEpsilon = 1e-9;

  T mass;
  T potential;

  // For a point of x, given its sums of K * v in the last round and of K * mass in this one.
  POINTOPS_INLINE Holding offer(T taken, T wanted) const {
    const T left = mass > potential * taken ? mass - potential * taken : 0;
    return {left, left / (kEpsilon + wanted)};
  }

  // For a point of y, given its sum of K * u.
  POINTOPS_INLINE Holding accept(T offered) const {
    const T asked = mass * offered;
    const T share = mass / (asked + kEpsilon);
    return {mass > asked ? mass - asked : 0, (share < 1 ? share : 1) * mass};
  }
};

enum class Cost : uint8_t { kNone, kSquared, kEuclidean };

inline Cost cost_of(bool squared) { return squared ? Cost::kSquared : Cost::kEuclidean; }

template <typename Body>
void with_cost(Cost cost, Body&& body) {
  with_constant<Cost::kNone, Cost::kSquared, Cost::kEuclidean>(cost, body);
}

// One cloud of each pair, and its results.
template <typename T>
struct Side {
  Clouds<T> clouds;
  T* grads;       // (B, N, D): the gradient of the pair's loss. Only with a cost; may be null.
  T* potentials;  // (B, kRounds, N). Without a cost, the result, zeroed by the caller.

  POINTOPS_INLINE T* grads_of(int pair) const { return grads + clouds.slot(pair, 0) * clouds.dims; }

  POINTOPS_INLINE T* potentials_of(int pair, int round) const {
    return potentials + (int64_t{pair} * kRounds + round) * clouds.capacity;
  }
};

// A pair with a point that is not finite gets NaN for its loss, its gradients and its potentials.
template <typename T>
struct Problem {
  Side<T> sides[2];   // x, then y.
  bool whole_masses;  // Rounds the starting masses down, as the original kernel does.
  Cost cost;
  T* losses;  // (B,): the cost divided by the size of the larger cloud. Only with a cost.

  // The gradient of a side with no points is null either way.
  POINTOPS_INLINE bool with_grads() const { return sides[0].grads || sides[1].grads; }

  POINTOPS_INLINE T starting_mass(int own_length, int other_length) const {
    if (own_length >= other_length || own_length == 0) return 1;
    const int whole = other_length / own_length;
    return whole_masses ? static_cast<T>(whole) : static_cast<T>(other_length) / own_length;
  }

  // What turns a pair's cost into its loss.
  POINTOPS_INLINE T loss_scale(int pair, bool finite) const {
    const int n = sides[0].clouds.length(pair);
    const int m = sides[1].clouds.length(pair);
    if (n == 0 || m == 0) return 0;
    return finite ? T{1} / larger(n, m) : kNaN<T>;
  }
};

// Kernels sum weight * (own - other), which is half the gradient of a squared cost.
template <typename T>
POINTOPS_INLINE constexpr T gradient_factor(Cost cost) {
  return cost == Cost::kSquared ? 2 : 1;
}

// Solves problems on the clouds that it was prepared for, with any picks. It keeps what it knows of
// the clouds in that backend's scratch memory.
template <typename Backend, typename T>
using Solver = std::function<void(const Backend&, const Problem<T>&)>;

template <typename T>
Solver<Cpu, T> prepare(Cpu cpu, const Clouds<T>& x, const Clouds<T>& y);
template <typename T>
Solver<Cuda, T> prepare(const Cuda& cuda, const Clouds<T>& x, const Clouds<T>& y);

template <typename T, typename Backend>
void solve(const Backend& backend, const Problem<T>& problem) {
  prepare(backend, problem.sides[0].clouds, problem.sides[1].clouds)(backend, problem);
}

// Writes out the match that two sides' potentials stand for.
template <typename T>
struct Expansion {
  Side<T> rows;
  Side<T> columns;
  T* match;  // (B, rows, columns)
};

template <typename T>
void expand(Cpu cpu, const Expansion<T>& expansion);
template <typename T>
void expand(const Cuda& cuda, const Expansion<T>& expansion);

// The cost of a given match and both its gradients, in one read of the match. Each square tile
// writes its own partial sums, which the caller adds up.
template <typename T>
struct MatchCost {
  static constexpr int kTile = 128;

  Clouds<T> x;
  Clouds<T> y;
  const T* match;  // (B, N, M)
  Cost cost;
  T* costs;    // (B, row tiles, column tiles)
  T* x_grads;  // (B, column tiles, N, D)
  T* y_grads;  // (B, row tiles, M, D)

  struct Tile {
    int pair;
    int first_row, rows;
    int first_column, columns;
    const T* match;  // These three point at the tile's first row and column.
    T* x_grads;
    T* y_grads;
  };

  POINTOPS_INLINE int64_t tile_count() const {
    return int64_t{x.count} * ceil_div(x.capacity, kTile) * ceil_div(y.capacity, kTile);
  }

  POINTOPS_INLINE Tile tile(int64_t number) const {
    const int64_t down = ceil_div(x.capacity, kTile);
    const int64_t across = ceil_div(y.capacity, kTile);
    const auto pair = static_cast<int>(number / across / down);
    const auto row = static_cast<int>(number / across % down * kTile);
    const auto column = static_cast<int>(number % across * kTile);
    return {pair,
            row,
            x.capacity - row < kTile ? x.capacity - row : kTile,
            column,
            y.capacity - column < kTile ? y.capacity - column : kTile,
            match + x.slot(pair, row) * y.capacity + column,
            x_grads + ((pair * across + column / kTile) * x.capacity + row) * x.dims,
            y_grads + ((pair * down + row / kTile) * y.capacity + column) * y.dims};
  }
};

template <typename T>
void match_cost(Cpu cpu, const MatchCost<T>& problem);
template <typename T>
void match_cost(const Cuda& cuda, const MatchCost<T>& problem);

}  // namespace pointops::emd
