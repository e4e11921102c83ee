// Each thread solves whole pairs, as a team of one. assignment.h lists what a team does.
//
// A scan is cheap while the prices rule out most leaves. Large clouds that lie far apart defeat
// that, so the auction also gives up on a pair whose scans read many leaves.

#include "ops/emd/auction/gradient.h"
#include "ops/emd/auction/pair.h"
#include "ops/emd/team.h"

#define POINTOPS_KERNELS "ops/emd/auction/scan_simd.h"
#include "core/for_each_isa.h"

namespace pointops::auction {
namespace {

struct TooManyLeaves : std::exception {};

template <typename R>
class CpuTeam : public emd::SerialTeam {
  static constexpr int kLeavesPerBid = 24;  // A plain pair in 3D reads far fewer.

 public:
  static constexpr int kBiddersForPaths = 16;
  static constexpr int kRoundsBeforePaths = 512;

  // The scans may read `reserve` leaves beyond their allowance.
  CpuTeam(int size, int64_t reserve) : costs_(size * kCandidates), allowed_leaves_(reserve) {}

  // Few items pass, so it first asks whether any of a run does, which the compiler can vectorise.
  template <typename Test, typename Body>
  int for_each_where(int count, Test test, Body body) {
    constexpr int kRun = 16;
    return for_each(ceil_div(count, kRun), [&](int run) {
      const int first = run * kRun;
      if (first + kRun <= count) {
        int passed = 0;
#pragma omp simd reduction(| : passed)
        for (int i = 0; i < kRun; ++i) passed |= static_cast<int>(test(first + i));
        if (passed == 0) return;
      }
      for (int i = first; i < std::min(first + kRun, count); ++i) {
        if (test(i)) body(i);
      }
    });
  }

  template <int kDims, typename Body>
  int for_each_choice(const State<R, kDims, int>& state, const int* list, int count, Body body) {
    allowed_leaves_ += int64_t{count} * kLeavesPerBid;
    return for_each_interruptibly(count, [&](int i) {
      const int bidder = list == nullptr ? i : list[i];
      body(bidder, POINTOPS_CURRENT_ISA(Bidder<R, kDims>(state, costs_.data(), bidder).choose()));
    });
  }

  template <int kDims, typename EdgesOf>
  void relax(const State<R, kDims, int>& state, const int* list, int count, EdgesOf edges_of) {
    for_each_interruptibly(count, [&](int i) {
      const auto edges = edges_of(list[i]);
      R found[kCandidates];
      uint32_t slots = POINTOPS_CURRENT_ISA(
          Bidder<R, kDims>(state, costs_.data(), list[i]).find_within(edges.limit, found));
      for (; slots != 0; slots &= slots - 1) {
        const int object = state.candidates_of(list[i])[lowest_bit(slots)];
        atomic_max(state.winners + object, edges.key(object, found[lowest_bit(slots)]));
      }
    });
  }

  template <int kDims>
  void scan(const State<R, kDims, int>& state, const int* list, int count) {
    for_each_interruptibly(count, [&](int i) {
      allowed_leaves_ -=
          POINTOPS_CURRENT_ISA(Bidder<R, kDims>(state, costs_.data(), list[i]).scan());
      if (allowed_leaves_ < 0) throw TooManyLeaves();
    });
  }

  static void atomic_max(uint32_t* word, uint32_t value) { *word = std::max(*word, value); }

  static bool clear_if_equal(uint32_t* word, uint32_t value) {
    if (*word != value) return false;
    *word = 0;
    return true;
  }

 private:
  std::vector<R> costs_;  // Of each bidder's candidates, as of its last scan.
  int64_t allowed_leaves_;
};

template <typename T>
void solve_pair(const Problem<T>& problem, int pair) {
  const Clouds<T>& x = problem.x.clouds;
  // The first phase of a plain pair may read as much as two whole scans for each point.
  const int64_t size = x.length(pair);
  CpuTeam<T> team(x.length(pair), 2 * size * size / kLeafSize);
  try {
    with_constant<3, kDynamicDims>(std::max(x.dims, 3), [&](auto dims) {
      using Arrays = State<T, decltype(dims)::value, int>;
      Scratch scratch;
      const int64_t hot_bytes = Arrays::hot_bytes(x.capacity, x.dims);
      char* hot = scratch.take<char>(hot_bytes);
      std::fill_n(hot, hot_bytes, 0);  // Vector loads read beyond the last leaf's bounds.
      PairSolver<CpuTeam<T>, T>(team, problem, pair)
          .template solve<Arrays>(hot, scratch.take<char>(Arrays::cold_bytes(x.capacity, x.dims)));
    });
  } catch (const TooManyLeaves&) {
    problem.converged[pair] = false;
  }
}

}  // namespace

template <typename T>
void solve(Cpu /*cpu*/, const Problem<T>& problem) {
  constexpr int64_t kCostPerPoint = 10'000;
  const Clouds<T>& x = problem.x.clouds;
  parallel_for(x.count, kCostPerPoint * x.capacity,
               [&](int64_t pair) { solve_pair(problem, static_cast<int>(pair)); });
}

template <typename T>
void write_gradients(Cpu /*cpu*/, const Problem<T>& problem) {
  const Clouds<T>& x = problem.x.clouds;
  parallel_for(x.count, int64_t{x.capacity} * x.dims, [&](int64_t pair) {
    for (int i = 0; i < x.capacity; ++i) write_gradient(problem, static_cast<int>(pair), i);
  });
}

template void solve(Cpu, const Problem<float>&);
template void solve(Cpu, const Problem<double>&);
template void write_gradients(Cpu, const Problem<float>&);
template void write_gradients(Cpu, const Problem<double>&);

}  // namespace pointops::auction
