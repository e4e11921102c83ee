// The approximate EMD of H. Fan, H. Su and L. Guibas, "A point set generation network for 3D object
// reconstruction from a single image" (2017), and the cost of a given match.
//
// Every point starts with a mass. Ten rounds move mass from x to y through a Gaussian kernel, whose
// sharpness s falls from 4^7 by factors of four, and is 0 in the last round. A round resembles one
// Sinkhorn iteration, with scaling vectors u and v:
//
//   K[n, m] = exp(-s |x[n] - y[m]|²)
//   u = mass_x / (K mass_y)                each x offers all its mass, in proportion to K mass_y
//   v = mass_y * min(1, 1 / (K^T u))       each y accepts no more than its own mass
//   match[n, m] += u[n] * K[n, m] * v[m]   and what moved is subtracted from both masses
//
// The invariant: a point's remaining mass, plus its row or column of the match, is its starting
// mass. Nothing moved is ever taken back, which is why the cost is above the optimum.
//
// For a pair that is far from unit size, s is multiplied by the factor of sharpness.h.
//
// Neither K nor the match is stored. A round is two passes, each a kernel summation as in an N-body
// code: every target point sums over the source points of the other cloud.
//
//   x pass r   finishes round r - 1 (the mass and gradient of x) and finds u for round r. One
//              distance serves both, and the earlier K is the later one to the fourth power.
//   y pass r   finds v for round r, and with it the mass, cost and gradient of y.
//
// Points of y drop out as their mass runs out. Both clouds are in Hilbert order, so that a tile of
// targets has a small AABB and can skip the sources for which K is negligible.
#pragma once

#include "ops/emd/approx/sharpness.h"

namespace pointops::emd {

constexpr int kRounds = 10;

// K = 2^(exponent * squared distance) in every round but the last.
template <typename T>
POINTOPS_INLINE constexpr T exponent_of(int round) {
  constexpr double kLog2E = 1.4426950408889634;
  return static_cast<T>(-kLog2E * 16384 / (1 << 2 * round));
}

// The constants of one pass. An x pass numbered kRounds only finishes the gradient of x.
template <typename T>
struct Pass {
  int round;
  T exponent;
  T min_k;      // A floor on K: 1 in the last round, where s is 0, and 0 before.
  T min_power;  // Below 2 to this power, K can change no result.

  // `points` is the size of the larger cloud, and so the total mass.
  POINTOPS_INLINE Pass(int round, int points)
      : round(round),
        exponent(round < kRounds ? exponent_of<T>(round) : 0),
        min_k(round < kRounds - 1 ? 0 : 1) {
    // u can reach 2^30 times a mass (1 / kEpsilon), and all the skipped terms together must stay
    // below a rounding error.
    const int negligible_bits = 30 + std::numeric_limits<T>::digits + bits_for(points);
    min_power = round < kRounds - 1 ? -static_cast<T>(negligible_bits) : -kInfinity<T>;
  }

  // In the last round K is 1. The x pass gets that from `min_k`, since it still needs its exponent
  // to finish the round before. The y pass zeroes the exponent.
  // To leave that round out, the x pass takes a K so large that u is negligible, and nothing moves.
  POINTOPS_INLINE static Pass over_x(int round, int points, bool has_last_round = true) {
    Pass pass(round, points);
    if (round == kRounds - 1 && !has_last_round) pass.min_k = 1e30;
    return pass;
  }

  POINTOPS_INLINE static Pass over_y(int round, int points) {
    Pass pass(round, points);
    if (round == kRounds - 1) pass.exponent = 0;
    return pass;
  }

  POINTOPS_INLINE Pass sharpened(T factor) const {
    Pass pass = *this;
    pass.exponent *= factor;
    return pass;
  }
};

// A point's remaining mass, and its entry of the scaling vector u or v in the current round.
template <typename T>
struct alignas(2 * sizeof(T)) MassAndScaling {
  static constexpr T kEpsilon = 1e-9;

  T mass;
  T scaling;

  // Subtracts what the previous round moved, and finds u. `k_times_v` is from that round, and
  // `k_times_mass` from this one.
  POINTOPS_INLINE MassAndScaling update_x(T k_times_v, T k_times_mass) const {
    const T remaining = mass > scaling * k_times_v ? mass - scaling * k_times_v : 0;
    return {remaining, remaining / (kEpsilon + k_times_mass)};
  }

  // Finds v, and subtracts what this round moves.
  POINTOPS_INLINE MassAndScaling update_y(T k_times_u) const {
    const T demand = mass * k_times_u;
    const T share = mass / (demand + kEpsilon);
    return {mass > demand ? mass - demand : 0, (share < 1 ? share : 1) * mass};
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
  T* grads;     // (B, N, D): the gradient of the pair's loss. Only with a cost; may be null.
  T* scalings;  // (B, kRounds, N): u or v. Only without a cost. The caller zeroes it.

  POINTOPS_INLINE T* grads_of(int pair) const {
    return grads + clouds.padded_slot(pair, 0) * clouds.dims;
  }

  POINTOPS_INLINE T* scalings_of(int pair, int round) const {
    return scalings + (int64_t{pair} * kRounds + round) * clouds.capacity;
  }
};

// A pair with a point that is not finite gets NaN for its loss, its gradients and its scalings.
template <typename T>
struct Problem {
  Side<T> sides[2];    // x, then y.
  const T* sharpness;  // (B,), from `find_sharpness`, or null.
  Cost cost;
  T* losses;  // (B,): the cost divided by the size of the larger cloud. Only with a cost.
  bool has_last_round = true;  // PointFlow's copy of the original kernel stops after nine.

  // Either side's pointer may be null just because that side has no points.
  POINTOPS_INLINE bool with_grads() const { return sides[0].grads || sides[1].grads; }

  POINTOPS_INLINE static T starting_mass(int own_length, int other_length) {
    if (own_length >= other_length || own_length == 0) return 1;
    return static_cast<T>(other_length) / own_length;
  }

  // What turns a pair's cost into its loss.
  POINTOPS_INLINE T loss_scale(int pair, bool finite) const {
    const int n = sides[0].clouds.length(pair);
    const int m = sides[1].clouds.length(pair);
    if (n == 0 || m == 0) return 0;
    return finite ? T{1} / larger(n, m) : kNaN<T>;
  }
};

// Kernels sum weight * (target - source), which is half the gradient of a squared cost.
template <typename T>
POINTOPS_INLINE constexpr T gradient_factor(Cost cost) {
  return cost == Cost::kSquared ? 2 : 1;
}

// `prepare` sorts two batches once, into the backend's scratch memory. The solver that it returns
// takes any problem whose clouds are those batches, or selections from them (`Clouds::select`).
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

// The (B, N, M) match, to be computed from the scaling vectors of all rounds.
template <typename T>
struct DenseMatch {
  Side<T> rows;
  Side<T> columns;
  const T* sharpness;  // As in `Problem`.
  T* match;            // (B, rows, columns)
};

template <typename T>
void write_match(Cpu cpu, const DenseMatch<T>& dense);
template <typename T>
void write_match(const Cuda& cuda, const DenseMatch<T>& dense);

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
    const int64_t row_tiles = ceil_div(x.capacity, kTile);
    const int64_t column_tiles = ceil_div(y.capacity, kTile);
    const auto pair = static_cast<int>(number / column_tiles / row_tiles);
    const auto row = static_cast<int>(number / column_tiles % row_tiles * kTile);
    const auto column = static_cast<int>(number % column_tiles * kTile);
    return {pair,
            row,
            x.capacity - row < kTile ? x.capacity - row : kTile,
            column,
            y.capacity - column < kTile ? y.capacity - column : kTile,
            match + x.slot(pair, row) * y.capacity + column,
            x_grads + ((pair * column_tiles + column / kTile) * x.capacity + row) * x.dims,
            y_grads + ((pair * row_tiles + row / kTile) * y.capacity + column) * y.dims};
  }
};

template <typename T>
void match_cost(Cpu cpu, const MatchCost<T>& problem);
template <typename T>
void match_cost(const Cuda& cuda, const MatchCost<T>& problem);

}  // namespace pointops::emd
