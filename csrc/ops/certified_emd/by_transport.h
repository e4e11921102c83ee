// A matching from the transport solver, for the pairs on which the CPU's auction gives up.
//
// With equal sizes and no weights, every mass in that solver is a multiple of one point's. So its
// plan is a permutation, with one entry for each point.
#pragma once

#include "ops/certified_emd/pair.h"
#include "ops/transport/transport.h"

namespace pointops::certified {

template <typename Team, typename T>
void solve_by_transport(const Problem<T>& problem, int pair, const PairSolver<Team, T>& writer) {
  const int size = problem.x.clouds.length(pair);
  const int dims = problem.x.clouds.dims;
  Scratch scratch;
  const auto widened = [&](const SortedClouds<T>& side) {
    double* points = scratch.take<double>(int64_t{size} * dims);
    for (int i = 0; i < size; ++i) {
      std::copy_n(side.point(pair, i), dims, points + int64_t{i} * dims);
    }
    return Clouds<double>{points, nullptr, 1, size, dims};
  };
  const int slots = transport::kPlanSlotsPerPoint * 2 * size;
  const Both<int64_t*> ends{scratch.take<int64_t>(slots), scratch.take<int64_t>(slots)};
  double cost = 0;
  double lower_bound = 0;
  transport::solve(Cpu{scratch}, {{widened(problem.x), widened(problem.y)},
                                  {nullptr, nullptr},
                                  problem.squared,
                                  problem.tolerance,
                                  std::is_same_v<T, float>,
                                  &cost,
                                  &lower_bound,
                                  problem.converged + pair,
                                  ends,
                                  scratch.take<double>(slots),
                                  {scratch.take<double>(size), scratch.take<double>(size)}});
  problem.costs[pair] = static_cast<T>(cost);
  problem.lower_bounds[pair] = static_cast<T>(lower_bound);
  for (int i = 0; i < size; ++i) {
    writer.write_match(static_cast<int>(ends[0][i]), static_cast<int>(ends[1][i]));
  }
}

}  // namespace pointops::certified
