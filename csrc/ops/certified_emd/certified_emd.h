// A one-to-one matching between clouds of equal size, with a lower bound on the best one's cost.
//
// The solver is written once, for a team: one or a few blocks on CUDA, one thread on the CPU.
//
//   market.h   the state: bidders, and objects with prices
//   auction.h  finds the matching and the bound
//   pair.h     sets a market up from two clouds, and writes the results
#pragma once

#include "core/backend.h"
#include "spatial/hilbert.h"

namespace pointops::certified {

// An index shares a 32-bit word with a rank, so that one atomic operation picks a winner.
constexpr int kMaxPoints = 1 << 20;

// A pair with a point that is not finite gets NaN, and no assignment.
template <typename T>
struct Problem {
  SortedClouds<T> x;
  SortedClouds<T> y;
  bool squared;
  double tolerance;
  T* costs;  // (B,), as are the next two.
  T* lower_bounds;
  bool* converged;
  int64_t* assignments;  // (B, N). Null if not wanted, and then so are the gradients.
  T* x_grads;            // (B, N, D): the gradient of the pair's cost.
  T* y_grads;

  // The few pairs that float32 prices cannot prove are solved again with float64 ones.
  POINTOPS_INLINE bool needs_retry(int pair) const {
    return std::is_same_v<T, float> && !converged[pair];
  }
};

// Raises unless clouds of these sizes can be matched.
void check_sizes(int64_t x_points, int64_t y_points, int64_t dims);

template <typename T>
void solve(Cpu cpu, const Problem<T>& problem);
template <typename T>
void solve(const Cuda& cuda, const Problem<T>& problem);

}  // namespace pointops::certified
