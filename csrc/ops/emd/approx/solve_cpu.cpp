// The rounds of the approximate matching. Threads take whole pairs if there are enough, and share
// each pass otherwise; the results are the same.

#include <numeric>
#include <vector>

#include "ops/emd/approx/points_cpu.h"
#include "spatial/order/hilbert.h"

#define POINTOPS_KERNELS "ops/emd/approx/solve_simd.h"
#include "core/for_each_isa.h"

namespace pointops::emd {
namespace {

template <typename T>
CpuPoints<T> sort_and_transpose(const SortedClouds<T>& sorted, int pair, T mass, Scratch& scratch) {
  const Clouds<T>& clouds = sorted.clouds;
  const int count = clouds.length(pair);
  const CpuPoints<T> points{count, clouds.dims, scratch.take<int>(count),
                            PaddedRows<T>(scratch, clouds.dims, count),
                            PaddedRows<T>(scratch, 2, count)};
  for (int i = 0; i < count; ++i) {
    points.index[i] = sorted.index(pair, i);
    const T* point = clouds.point(pair, points.index[i]);
    for (int axis = 0; axis < clouds.dims; ++axis) points.coords[axis][i] = point[axis];
    points.mass()[i] = mass;
  }
  return points;
}

template <typename T>
void remove_massless(CpuPoints<T>& points) {
  int kept = 0;
  for (int i = 0; i < points.count; ++i) {
    if (!(points.mass()[i] > 0)) continue;
    points.index[kept] = points.index[i];
    points.mass()[kept] = points.mass()[i];
    for (int axis = 0; axis < points.dims; ++axis)
      points.coords[axis][kept] = points.coords[axis][i];
    ++kept;
  }
  points.count = kept;
}

template <bool kOverX, typename T>
void run_pass(const CpuPass<T>& work, Cost cost) {
  const int64_t cost_per_task = int64_t{work.sources.count} * kWidestVector;
  parallel_for(ceil_div(work.targets.count, kWidestVector), cost_per_task, [&](int64_t task) {
    const int begin = static_cast<int>(task) * kWidestVector;
    const int end = std::min(begin + kWidestVector, work.targets.count);
    with_dims(work.targets.dims, [&](auto dims) {
      with_cost(cost, [&](auto kind) {
        POINTOPS_CURRENT_ISA(
            sum_targets<decltype(dims)::value, decltype(kind)::value, kOverX>(work, begin, end));
      });
    });
  });
}

// Returns the cost, and adds to the gradients.
template <typename T>
double run_rounds(const Problem<T>& problem, Both<const int*> orders, int pair) {
  const Side<T>& of_x = problem.sides[0];
  const Side<T>& of_y = problem.sides[1];
  const int n = of_x.clouds.length(pair);
  const int m = of_y.clouds.length(pair);
  Scratch scratch;
  const auto x =
      sort_and_transpose({of_x.clouds, orders[0]}, pair, problem.starting_mass(n, m), scratch);
  auto y = sort_and_transpose({of_y.clouds, orders[1]}, pair, problem.starting_mass(m, n), scratch);
  T* costs = PaddedRows<T>(scratch, 1, m)[0];

  const bool with_grads = problem.with_grads();
  const Cost x_cost = with_grads ? problem.cost : Cost::kNone;
  const T* origin = of_x.clouds.point(pair, 0);
  const bool is_tiny = are_tiny(origin, origin, n, x.dims) &&
                       are_tiny(origin, of_y.clouds.point(pair, 0), m, x.dims);
  const auto work = [&](Pass<T> pass, const Side<T>& side, const auto& targets,
                        const auto& sources) {
    return CpuPass<T>{pass.sharpened(sharpness_of(problem.sharpness, pair)),
                      targets,
                      sources,
                      with_grads ? side.grads_of(pair) : nullptr,
                      costs,
                      side.scalings ? side.scalings_of(pair, pass.round) : nullptr,
                      is_tiny};
  };
  const int points = std::max(n, m);
  for (int round = 0; round < kRounds; ++round) {
    run_pass<true>(work(Pass<T>::over_x(round, points, problem.has_last_round), of_x, x, y),
                   x_cost);
    remove_massless(y);
    run_pass<false>(work(Pass<T>::over_y(round, points), of_y, y, x), problem.cost);
  }
  if (with_grads) run_pass<true>(work(Pass<T>::over_x(kRounds, points), of_x, x, y), x_cost);
  return std::accumulate(costs, costs + m, 0.0);
}

template <typename T>
void solve_pair(const Problem<T>& problem, Both<const int*> orders, int pair) {
  const bool with_cost = problem.cost != Cost::kNone;
  bool finite = true;
  for (const Side<T>& side : problem.sides) {
    const Clouds<T>& clouds = side.clouds;
    finite &= std::all_of(clouds.point(pair, 0), clouds.point(pair, clouds.length(pair)),
                          [](T value) { return std::isfinite(value); });
    if (problem.with_grads()) std::fill(side.grads_of(pair), side.grads_of(pair + 1), T{0});
  }
  const T scale = problem.loss_scale(pair, finite);
  const double cost = scale > 0 ? run_rounds(problem, orders, pair) : 0;

  if (with_cost) problem.losses[pair] = static_cast<T>(cost * scale);
  for (const Side<T>& side : problem.sides) {
    const int64_t length = side.clouds.length(pair);
    if (problem.with_grads()) {
      const T factor = scale * gradient_factor<T>(problem.cost);
      for (int64_t i = 0; i < length * side.clouds.dims; ++i) side.grads_of(pair)[i] *= factor;
    } else if (!with_cost && !finite) {
      std::fill_n(side.scalings_of(pair, 0), length, scale);
    }
  }
}

}  // namespace

template <typename T>
Solver<Cpu, T> prepare(Cpu cpu, const Clouds<T>& x, const Clouds<T>& y) {
  const int64_t cost = (int64_t{x.capacity} + 16) * (y.capacity + 16);
  return [cost, orders = hilbert_order(cpu, x, y)](Cpu /*cpu*/, const Problem<T>& problem) {
    parallel_for_outer(problem.sides[0].clouds.count, cost,
                       [&](int64_t pair) { solve_pair(problem, orders, static_cast<int>(pair)); });
  };
}

template Solver<Cpu, float> prepare(Cpu, const Clouds<float>&, const Clouds<float>&);
template Solver<Cpu, double> prepare(Cpu, const Clouds<double>&, const Clouds<double>&);

}  // namespace pointops::emd
