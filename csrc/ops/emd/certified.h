// The choice between the two certified solvers, for clouds without weights.
//
// The auction is quicker on ordinary pairs of equal size. It gives up on duplicates, tight clusters
// and extreme scales, which the transport solver handles well, since it merges nearby points and
// works in float64. So the auction runs first where it can, and the transport solver takes every
// pair that has not converged.
#pragma once

#include "ops/emd/auction/assignment.h"
#include "ops/emd/transport/transport.h"

namespace pointops::emd {

template <typename Backend, typename T>
bool starts_with_auction(const Clouds<T>& x, const Clouds<T>& y) {
  constexpr int kMaxCudaPoints = 8192;  // Above this, the transport solver is quicker on a GPU.
  return x.capacity == y.capacity && (std::is_same_v<Backend, Cpu> || x.capacity <= kMaxCudaPoints);
}

// The orders that `solve_certified` needs. Only the auction reads them.
template <typename Backend, typename T>
Both<const int*> certified_orders(const Backend& backend, const Clouds<T>& x, const Clouds<T>& y) {
  return starts_with_auction<Backend>(x, y) ? hilbert_order(backend, x, y) : Both<const int*>{};
}

// The sizes may differ if the problem wants no assignments. With `proven_only`, a pair that neither
// solver can prove costs NaN.
template <typename T, typename Backend>
void solve_certified(const Backend& backend, const auction::Problem<T>& problem, bool proven_only) {
  transport::Problem rest{
      std::is_same_v<T, float>,
      {transport::untyped(problem.x.clouds), transport::untyped(problem.y.clouds)},
      {nullptr, nullptr},
      problem.squared,
      problem.tolerance,
      proven_only,
      problem.costs,
      problem.lower_bounds,
      problem.converged};
  rest.matches = problem.assignments;
  if (starts_with_auction<Backend>(problem.x.clouds, problem.y.clouds)) {
    auction::solve(backend, problem);
    rest.skipped = problem.converged;
    rest.max_bytes = 32 << 20;  // The auction usually solves every pair, so reserve little memory.
  }
  transport::solve(backend, rest);
  if (problem.assignments != nullptr) auction::write_gradients(backend, problem);
}

}  // namespace pointops::emd
