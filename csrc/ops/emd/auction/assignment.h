// The auction solver: a one-to-one matching between clouds of equal size, with a lower bound on the
// optimal cost. Start at auction.h, which explains the algorithm and lists its parts.
//
//   pair.h                   turns two clouds into an auction, and the auction into results
//   state.h                  the auction's arrays
//   scan.cuh, scan_simd.h    the search for a bidder's best objects, which is most of the work
//   gradient.h               from the matching to its gradients
//
// The solver runs in a team (../team.h): a block or a cluster on CUDA (block_team.cuh), and one
// thread on the CPU (solve_cpu.cpp). It has one further step:
//
//   for_each_bidder(list, n, f)    a warp for each f(list[i]), or for f(i) if the list is null
//
// Inside `for_each`:
//
//   clear_if_equal(word, value)    atomically zeroes the word if it has the value, and says so
//
// Inside `for_each_bidder`:
//
//   find_best(state, bidder, tolerance)        the best object, and the second-best reduced cost
//   for_each_within(state, bidder, limit, g)   g(object, reduced cost) for all up to the limit
//   is_writer()                                whether this lane may call the next two
//   store(address, value)                      stores the warp's result
//   store_max(word, value)                     the same, as an atomic maximum
//
// Inside both, from any thread: atomic_max(word, value).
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
