// Each thread solves whole pairs, as a team of one. assignment.h lists what a team does.
//
// A bid is cheap while the prices rule out most leaves. Large clouds that lie far apart defeat
// that, so the auction also gives up on a pair whose bids read many leaves.

#include "ops/emd/auction/gradient.h"
#include "ops/emd/auction/pair.h"
#include "ops/emd/team.h"

#define POINTOPS_KERNELS "ops/emd/auction/scan_simd.h"
#include "core/for_each_isa.h"

namespace pointops::auction {
namespace {

struct TooManyLeaves : std::exception {};

class CpuTeam : public emd::SerialTeam {
  static constexpr int kLeavesPerScan = 24;  // A plain pair in 3D reads about half as many.

 public:
  // The scans may read `reserve` leaves beyond their allowance.
  explicit CpuTeam(int64_t reserve) : allowed_leaves_(reserve) {}

  template <typename Body>
  void for_each_bidder(const int* list, int count, Body body) {
    for_each_interruptibly(count, [&](int i) {
      body(list == nullptr ? i : list[i]);
      allowed_leaves_ += kLeavesPerScan;
      if (leaves_read_ > allowed_leaves_) throw TooManyLeaves();
    });
  }

  template <typename R, int kDims>
  BestObject<R> find_best(const State<R, kDims>& state, int bidder, BidTolerance<R> tolerance) {
    return POINTOPS_CURRENT_ISA(Scan<R, kDims>(state, bidder, leaves_read_).find_best(tolerance));
  }

  template <typename R, int kDims, typename Visit>
  void for_each_within(const State<R, kDims>& state, int bidder, R limit, Visit visit) {
    POINTOPS_CURRENT_ISA(Scan<R, kDims>(state, bidder, leaves_read_).for_each_within(limit, visit));
  }

  static bool is_writer() { return true; }

  template <typename Value>
  static void store(Value* address, Value value) {
    *address = value;
  }

  static void atomic_max(uint32_t* word, uint32_t value) { *word = std::max(*word, value); }

  static void store_max(uint32_t* word, uint32_t value) { atomic_max(word, value); }

  static bool clear_if_equal(uint32_t* word, uint32_t value) {
    if (*word != value) return false;
    *word = 0;
    return true;
  }

 private:
  int64_t allowed_leaves_;
  int64_t leaves_read_ = 0;
};

template <typename T>
void solve_pair(const Problem<T>& problem, int pair) {
  const Clouds<T>& x = problem.x.clouds;
  // The first phase of a plain pair may read as much as two whole scans for each point.
  const int64_t size = x.length(pair);
  CpuTeam team(2 * size * size / kLeafSize);
  try {
    with_constant<3, kDynamicDims>(std::max(x.dims, 3), [&](auto dims) {
      constexpr int kDims = decltype(dims)::value;
      Scratch scratch;
      const int64_t bytes = State<T, kDims>::bytes(x.capacity, x.dims);
      char* memory = scratch.take<char>(bytes);
      std::fill_n(memory, bytes, 0);  // Vector loads read beyond the last leaf's bounds.
      PairSolver<CpuTeam, T>(team, problem, pair).template solve<T, kDims>(memory);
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
