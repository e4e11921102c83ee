// Each thread solves whole pairs, as a team of one. certified_emd.h lists what a team does.

#include "core/interrupt.h"
#include "ops/certified_emd/pair.h"

#define POINTOPS_KERNELS "ops/certified_emd/scan_simd.h"
#include "core/for_each_isa.h"

namespace pointops::certified {
namespace {

class SerialTeam {
 public:
  template <typename Body>
  int for_each(int count, Body body) {
    appended_ = 0;
    for (int i = 0; i < count; ++i) body(i);
    return appended_;
  }

  template <typename Body>
  void for_each_bidder(const int* list, int count, Body body) {
    for (int i = 0; i < count; ++i) {
      interrupts_.step();
      body(list == nullptr ? i : list[i]);
    }
  }

  template <typename Term>
  static double sum(int count, Term term) {
    long double total = 0;
    for (int i = 0; i < count; ++i) total += term(i);
    return static_cast<double>(total);
  }

  template <typename R, int kDims>
  static BestObject<R> find_best(const State<R, kDims>& state, int bidder,
                                 BidTolerance<R> tolerance) {
    return POINTOPS_CURRENT_ISA(Scan<R, kDims>(state, bidder).find_best(tolerance));
  }

  template <typename R, int kDims, typename Visit>
  static void for_each_within(const State<R, kDims>& state, int bidder, R limit, Visit visit) {
    POINTOPS_CURRENT_ISA(Scan<R, kDims>(state, bidder).for_each_within(limit, visit));
  }

  static bool is_writer() { return true; }

  template <typename Value>
  static void store(Value* address, Value value) {
    *address = value;
  }

  void append(int* list, int item) { list[appended_++] = item; }

  static void atomic_max(uint32_t* word, uint32_t value) { *word = std::max(*word, value); }

  static void store_max(uint32_t* word, uint32_t value) { atomic_max(word, value); }

  static bool clear_if_equal(uint32_t* word, uint32_t value) {
    if (*word != value) return false;
    *word = 0;
    return true;
  }

 private:
  int appended_ = 0;
  InterruptCounter interrupts_;
};

template <typename R, typename T>
void solve_pair(const Problem<T>& problem, int pair) {
  const Clouds<T>& x = problem.x.clouds;
  with_constant<3, kDynamicDims>(std::max(x.dims, 3), [&](auto dims) {
    constexpr int kDims = decltype(dims)::value;
    Scratch scratch;
    const int64_t bytes = State<R, kDims>::bytes(x.capacity, x.dims);
    char* memory = scratch.take<char>(bytes);
    std::fill_n(memory, bytes, 0);  // Vector loads read beyond the last leaf's bounds.
    SerialTeam team;
    PairSolver<SerialTeam, T>(team, problem, pair).template solve<R, kDims>(memory);
  });
}

}  // namespace

template <typename T>
void solve(Cpu /*cpu*/, const Problem<T>& problem) {
  constexpr int64_t kCostPerPoint = 10'000;
  parallel_for(problem.x.clouds.count, kCostPerPoint * problem.x.clouds.capacity,
               [&](int64_t task) {
                 const auto pair = static_cast<int>(task);
                 solve_pair<T>(problem, pair);
                 if (problem.needs_retry(pair)) solve_pair<double>(problem, pair);
               });
}

template void solve(Cpu, const Problem<float>&);
template void solve(Cpu, const Problem<double>&);

}  // namespace pointops::certified
