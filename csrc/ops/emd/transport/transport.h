// Optimal transport between weighted clouds of any sizes, with a proof of its accuracy: a feasible
// plan, feasible potentials, and the gap between their values. Start at multiscale.h.
//
//   pair.h           from two clouds, by way of input.h, to the solver's results
//   multiscale.h     the main loop: from coarse cells to fine ones, with a shrinking epsilon
//   twins.h          recognises clouds that are almost the same
//   cloud.h          a cloud's points as integer masses in k-d order, and its cells
//   sites.h          points with potentials, in a BVH; searched by search.cuh and search_simd.h
//   network.h        the problem between cells, and the choice of arcs for its sparse graph.h
//   missing_arcs.h   finds the arcs that a graph lacked, which bridges.h then keeps
//   push_relabel.h   the minimum-cost flow on that graph, with price_update.h
//   plan.h           from flows between cells to a plan between points
//   estimate.h       the duality gap on the cells, and certificate.h that on the points
//
// The solver runs in a team (../team.h), which here consists of groups: warps on CUDA
// (grid_team.cuh), and one thread on the CPU (solve_cpu.cpp). No result depends on their number. It
// has these further steps:
//
//   for_each_group(n, f)        as `for_each`, with a group for each f(group, i)
//   prefix_sum(n, f, write)     write(i, the sum of f before i), which may overwrite what f(i) read
//   sized_for(n, f)             the `Counts` that f(team) returns, for a team that suits n items
//
// The f of a sum or a maximum must not write. `atomic_add` returns the old value. A group offers
// `size`, `lane`, `min`, `max`, `sum`, `scan`, `sort`, `sync` and `search`.
#pragma once

#include "core/arena.h"
#include "core/backend.h"
#include "core/binary_search.h"
#include "spatial/clouds.h"

namespace pointops::transport {

// The limit of both certified solvers: it fits the BVH of sites.h, and the auction's argmax keys.
constexpr int kMaxPoints = 1 << 20;

// Raises if a cloud is too large.
void check_size(int64_t points, int64_t dims);

// The plan has this many slots for each point of the two clouds.
constexpr int kPlanSlotsPerPoint = 3;

// The two sides, as indices of `Both`. Mass moves from x to y.
constexpr int kSources = 0;
constexpr int kSinks = 1;

// Masses are integers, so that flows add up exactly and in any order.
using Mass = int64_t;

// The counters that a step can return.
struct alignas(16) Counts {
  static constexpr int kSize = 4;
  int values[kSize];

  POINTOPS_INLINE int operator[](int counter) const { return values[counter]; }
};

template <typename T>
struct Scanned {
  T before;  // The sum over the earlier lanes.
  T total;
};

template <typename T>
Clouds<void> untyped(const Clouds<T>& clouds) {
  return {clouds.points, clouds.lengths, clouds.count,         clouds.capacity,
          clouds.dims,   clouds.offsets, clouds.batch_indices, clouds.stored_count};
}

struct Problem {
  // The points, costs and bounds are float or double. The solver always works in double.
  bool is_float;
  Both<Clouds<void>> clouds;
  Both<const double*> weights;  // (B, N) and (B, M). Null for uniform weights.
  bool squared;
  double tolerance;
  bool proven_only;  // Whether a pair that has not converged costs NaN.

  void* costs;  // (B,), as are the next two.
  void* lower_bounds;
  bool* converged;

  // The proof. All null if it is not wanted.
  Both<int64_t*> ends{};       // (B, P): the plan's indices into x and y.
  double* masses = nullptr;    // (B, P)
  Both<double*> potentials{};  // (B, N) and (B, M).

  // In place of the proof, (B, N): each point's partner in y, or -1. With equal sizes and no
  // weights, every mass in the solver is a multiple of one point's, so the plan is a permutation.
  int64_t* matches = nullptr;
  const bool* skipped = nullptr;  // (B,): pairs to leave alone. It may be `converged`.
  int64_t max_bytes = INT64_MAX;  // A GPU solves fewer pairs at once to stay within this memory.

  POINTOPS_INLINE bool has_proof() const { return masses != nullptr; }

  POINTOPS_INLINE int plan_slots() const {
    return kPlanSlotsPerPoint * (clouds[kSources].capacity + clouds[kSinks].capacity);
  }
};

void solve(Cpu cpu, const Problem& problem);
void solve(const Cuda& cuda, const Problem& problem);

}  // namespace pointops::transport
