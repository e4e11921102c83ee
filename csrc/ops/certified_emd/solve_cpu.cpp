// Each thread takes whole pairs, and is a team of one.

#include "ops/certified_emd/pair.h"

#define POINTOPS_KERNELS "ops/certified_emd/scan_simd.h"
#include "core/for_each_isa.h"

namespace pointops::certified {
namespace {

class Thread {
 public:
  template <typename Body>
  int each(int count, Body body) {
    pushed_ = 0;
    for (int i = 0; i < count; ++i) body(i);
    return pushed_;
  }

  template <typename Body>
  static void each_scan(const int* list, int count, Body body) {
    for (int i = 0; i < count; ++i) body(list == nullptr ? i : list[i]);
  }

  template <typename Term>
  static double sum(int count, Term term) {
    long double total = 0;
    for (int i = 0; i < count; ++i) total += term(i);
    return static_cast<double>(total);
  }

  template <typename R, int kDims>
  static Choice<R> choose(const Market<R, kDims>& market, int bidder, Taste<R> taste) {
    return POINTOPS_CURRENT_ISA(Scan<R, kDims>(market, bidder).choose(taste));
  }

  template <typename R, int kDims, typename Visit>
  static void within(const Market<R, kDims>& market, int bidder, R limit, Visit visit) {
    POINTOPS_CURRENT_ISA(Scan<R, kDims>(market, bidder).within(limit, visit));
  }

  static bool leads() { return true; }

  template <typename Value>
  static void put(Value* place, Value value) {
    *place = value;
  }

  void push(int* list, int item) { list[pushed_++] = item; }

  static void claim(uint32_t* word, uint32_t value) { *word = std::max(*word, value); }

  static void put_claim(uint32_t* word, uint32_t value) { claim(word, value); }

  static bool collect(uint32_t* word, uint32_t value) {
    if (*word != value) return false;
    *word = 0;
    return true;
  }

 private:
  int pushed_ = 0;
};

template <typename R, typename T>
void solve_pair(const Problem<T>& problem, int pair) {
  const Clouds<T>& x = problem.x.clouds;
  with_constant<3, kDynamicDims>(std::max(x.dims, 3), [&](auto dims) {
    constexpr int kDims = decltype(dims)::value;
    Scratch scratch;
    const int64_t bytes = Market<R, kDims>::bytes(x.capacity, x.dims);
    char* memory = scratch.take<char>(bytes);
    std::fill_n(memory, bytes, 0);  // Vectors read past the last leaf's bound.
    Thread team;
    Pair<Thread, T>(team, problem, pair).template solve<R, kDims>(memory);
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
