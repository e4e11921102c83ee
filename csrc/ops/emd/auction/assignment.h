// The auction solver: a one-to-one matching between clouds of equal size, with a lower bound on the
// optimal cost. Start at auction.h, which explains the algorithm and lists its parts.
//
//   pair.h                   turns two clouds into an auction, and the auction into results
//   state.h                  the auction's arrays
//   scan.cuh, scan_simd.h    the search for a bidder's candidates
//   gradient.h               from the matching to its gradients
//
// The solver runs in a team (../team.h): a block or a cluster on CUDA (block_team.cuh), and one
// thread on the CPU (solve_cpu.cpp). It has these further steps:
//
//   for_each_where(n, test, f)           as `for_each`, for the few items that pass the test
//   for_each_choice(state, list, n, f)   f(bidder, its Choice) for each listed bidder, or for the
//                                        first n if the list is null. Returns the step's count
//   relax(state, list, n, edges_of)      raises `winners` to the keys of those bidders' Edges
//   scan(state, list, n)                 sets their candidates, floors and least reduced costs
//
// Its constants kBiddersForPaths and kRoundsBeforePaths say when augmenting paths take over from
// bidding: at that few unassigned bidders, or after that many rounds.
//
// Inside a step, any thread may call:
//
//   atomic_max(word, value)
//   clear_if_equal(word, value)          atomically zeroes the word if it has the value, and says
//   so
#pragma once

#include "core/backend.h"
#include "spatial/order/hilbert.h"

namespace pointops::auction {

template <typename T>
struct Problem {
  SortedClouds<T> x;
  SortedClouds<T> y;
  bool squared;
  double tolerance;
  T* costs;  // (B,), as are the next two.
  T* lower_bounds;
  bool* converged;
  int64_t* assignments = nullptr;  // (B, N). Null if not wanted, and then so are the gradients.
  T* x_grads = nullptr;            // (B, N, D): the gradient of the pair's cost.
  T* y_grads = nullptr;
};

// Solves the pairs that it can, and clears `converged` for the others, whose other results it may
// leave unwritten. It writes no gradients.
template <typename T>
void solve(Cpu cpu, const Problem<T>& problem);
template <typename T>
void solve(const Cuda& cuda, const Problem<T>& problem);

// From the assignments of all pairs, whichever solver found them.
template <typename T>
void write_gradients(Cpu cpu, const Problem<T>& problem);
template <typename T>
void write_gradients(const Cuda& cuda, const Problem<T>& problem);

}  // namespace pointops::auction
