// The thread team, in which both certified solvers are written once for both devices.
//
// A team is the threads that solve one pair: one thread on the CPU, and one or several blocks on
// CUDA. The solver is a sequence of bulk-synchronous steps, each of which ends with a barrier.
// Every thread has an equal copy of the solver's objects, and takes the same branches between
// steps. No result depends on the order of a step's items, so results repeat exactly.
//
//   for_each(n, f)    runs f(0) to f(n - 1), a thread for each, and returns the step's count
//   count()           inside a step: adds one to that count, and returns its old value, which can
//                     serve as a slot in a list
//   sum(n, f)         the sum of f(0) to f(n - 1), in 64 bits
//   max(n, f)         the greatest of 0 and those
//
// Each solver adds steps in which several lanes take an item: see auction/assignment.h and
// transport/transport.h. On CUDA they need different teams. The auction's state is small enough for
// shared memory (auction/block_team.cuh), while the transport solver spreads one pair over the
// whole GPU (transport/grid_team.cuh).
#pragma once

#include <algorithm>

#include "core/interrupt.h"
#include "core/portable.h"

namespace pointops::emd {

// The team of one thread, which the CPU teams of both solvers extend.
class SerialTeam {
 public:
  template <typename Body>
  int for_each(int items, Body body) {
    count_ = 0;
    for (int i = 0; i < items; ++i) body(i);
    return count_;
  }

  int count() { return count_++; }

  template <typename Term>
  static auto sum(int items, Term term) {
    constexpr bool kIsReal = std::is_floating_point_v<decltype(term(0))>;
    std::conditional_t<kIsReal, long double, int64_t> total = 0;
    for (int i = 0; i < items; ++i) total += term(i);
    return static_cast<std::conditional_t<kIsReal, double, int64_t>>(total);
  }

  template <typename Term>
  static auto max(int count, Term term) {
    decltype(term(0)) most = 0;
    for (int i = 0; i < count; ++i) most = std::max(most, term(i));
    return most;
  }

 protected:
  // As `for_each`, for items that take long enough to check for Ctrl-C between them.
  template <typename Body>
  int for_each_interruptibly(int items, Body body) {
    return for_each(items, [&](int i) {
      interrupts_.step();
      body(i);
    });
  }

 private:
  int count_ = 0;
  InterruptCounter interrupts_;
};

}  // namespace pointops::emd
