// Each thread solves whole pairs, as a team of one. transport.h lists what a team does.

#include "ops/emd/team.h"
#include "ops/emd/transport/pair.h"
#include "ops/emd/transport/shortest_paths_cpu.h"

#define POINTOPS_KERNELS "ops/emd/transport/search_simd.h"
#include "core/for_each_isa.h"

namespace pointops::transport {
namespace {

struct OneLane {
  static int size() { return 1; }
  static int lane() { return 0; }
  static void sync() {}

  template <typename T>
  static T min(T value) {
    return value;
  }
  template <typename T>
  static T max(T value) {
    return value;
  }
  template <typename T>
  static T sum(T value) {
    return value;
  }
  template <typename T>
  static Scanned<T> scan(T value) {
    return {0, value};
  }

  static void sort(int* values, int count) { std::sort(values, values + count); }

  static double search(const Sites& sites, const Query& query) {
    return POINTOPS_CURRENT_ISA(SiteSearch(sites, query).run());
  }
};

class CpuTeam : public emd::SerialTeam {
 public:
  template <typename Body>
  int for_each_group(int count, Body body) {
    return for_each_interruptibly(count, [&](int i) { body(OneLane{}, i); });
  }

  template <typename Body>
  Counts sized_for(int /*nodes*/, Body body) {
    return body(*this);
  }

  template <typename Term, typename Write>
  static Mass prefix_sum(int count, Term term, Write write) {
    Mass total = 0;
    for (int i = 0; i < count; ++i) write(i, std::exchange(total, total + term(i)));
    return total;
  }

  template <typename T>
  static T atomic_add(T* address, T value) {
    return std::exchange(*address, *address + value);
  }

  friend void find_paths(CpuTeam& team, const Graph& graph) {
    check_interrupt();
    find_paths(team.heap_, graph);
  }

 private:
  RadixHeap heap_;
};

}  // namespace

void solve(Cpu /*cpu*/, const Problem& problem) {
  constexpr int64_t kCostPerSlot = 3000;
  parallel_for(problem.clouds[kSources].count, kCostPerSlot * problem.plan_slots(),
               [&](int64_t pair) {
                 if (problem.skipped != nullptr && problem.skipped[pair]) return;
                 Scratch scratch;
                 CpuTeam team;
                 const Arena arena(scratch.take<char>(bytes_per_pair(problem)));
                 PairSolver<CpuTeam>(team, problem, static_cast<int>(pair), arena).solve();
               });
}

}  // namespace pointops::transport
