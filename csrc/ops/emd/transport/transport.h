// Optimal transport between weighted clouds of any sizes, with a proof of its accuracy: a feasible
// plan, feasible potentials, and the gap between their values. Start at multiscale.h.
//
//   pair.h           from two clouds, by way of input.h, to the solver's results
//   multiscale.h     the main loop: from coarse cells to fine ones, with a shrinking epsilon
//   cloud.h          a cloud's points as integer masses in k-d order, and its cells
//   sites.h          points with potentials, in a BVH; searched by search.cuh and search_simd.h
//   network.h        the problem between cells, and the choice of arcs for its sparse graph.h
//   push_relabel.h   the minimum-cost flow on that graph, with price_update.h
//   plan.h           from flows between cells to a plan between points
//
// The solver is written once for both devices, as bulk-synchronous steps of a team: the threads
// that solve one pair. A team consists of groups. On CUDA it is some blocks, with warps as its
// groups (grid_team.cuh), and on the CPU one thread (solve_cpu.cpp). Every thread has an equal
// copy of the solver's objects, and takes the same branches between steps. No result depends on the
// order of a step's items or on the number of groups, so results repeat exactly.
//
// The steps, each of which ends with a barrier:
//
//   for_each(n, f)              a thread for each of f(0) to f(n - 1)
//   for_each_group(n, f)        a group for each f(group, i)
//   sum(n, f), max(n, f)        of f(0) to f(n - 1), which must not write; at least 0 for `max`
//   prefix_sum(n, f, write)     write(i, the sum of f before i), which may overwrite what f(i) read
//
// The first two return `Counts`. Inside them, `count(c)` adds one to counter c and returns its
// old value, which serves as a slot in a list, and `atomic_add` returns the old value too. A group
// offers `size`, `lane`, `min`, `max`, `sum`, `scan`, `sort`, `sync` and `search`.
//
// `sized_for(n, f)` returns the `Counts` of f(team), where that team suits steps of n nodes.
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
