// The distances of price_update.h on CUDA, by an asynchronous Bellman-Ford search.
//
// Paths have hundreds of arcs, and a barrier for each would take most of the time. So every warp
// watches its own nodes for a while, and expands any whose label has fallen. The labels end as the
// least possible ones, whatever the timing. As in delta-stepping, only nodes within a window above
// the nearest pending one are expanded, since the labels of distant ones are likely to fall again.
// The window opens during a step, and adapts between steps so that all warps have some work.
#pragma once

#include "ops/emd/transport/graph.h"
#include "ops/emd/transport/grid_team.cuh"

namespace pointops::transport {

// A warp owns runs of four nodes, whose labels fill one 32-byte memory sector. Consecutive runs go
// to different warps, so that a compact frontier is spread over many.
template <typename Visit>
__device__ void for_each_own_node(const GridTeam& team, int nodes, Visit visit) {
  constexpr int kRun = 4;
  const int own = lane_index() / kRun * team.warps() * kRun + lane_index() % kRun;
#pragma unroll 1
  for (int first = team.warp() * kRun; first < nodes; first += team.warps() * kWarpSize) {
    visit(first + own);
  }
}

inline __device__ __noinline__ void find_paths(GridTeam& shared_team, const Graph g) {
  enum Counter : uint8_t {
    // The first is counted throughout a step, and the others in its last sweep over the nodes.
    kExpanded,   // Nodes whose arcs were relaxed.
    kWaiting,    // Pending nodes.
    kUnsettled,  // Nodes with excess that lie beyond the window.
    kNearness,   // kMaxPrice minus the least distance of a pending node.
  };
  constexpr unsigned kCyclesPerStep = 32000;
  const auto label_of = [&](int node) {
    __builtin_assume(__isGlobal(g.labels));
    return cuda::atomic_ref<Label, cuda::thread_scope_device>(g.labels[node]);
  };
  const auto lower = [&](int node, Label label) {
    __builtin_assume(__isGlobal(g.labels));
    atomicMin(reinterpret_cast<long long*>(g.labels + node), label);
  };

  GridTeam team = shared_team;        // A copy stays in registers.
  const int busy = team.warps() * 4;  // Expansions that keep a step busy.
  int nearest = 0;                    // The least distance of a pending node.
  int enough = kMaxPrice;             // No node with excess is farther than this.
  for (int window = 4 * kEpsilon;;) {
    Counts own{};
    int reach = 0;
    const unsigned start = clock();
    for (bool is_last = false; !is_last;) {
      const unsigned cycles =
          smaller<unsigned>(shuffle(clock(), 0) - shuffle(start, 0), kCyclesPerStep);
      is_last = cycles == kCyclesPerStep;
      reach = smaller(
          enough, nearest + static_cast<int>(window * (0.5F + cycles * (0.5F / kCyclesPerStep))));
      for_each_own_node(team, g.nodes, [&](int node) {
        const bool exists = node < g.nodes;
        const Label label = exists ? label_of(node).load(cuda::memory_order_relaxed) : kNoPath;
        const int begin = exists ? g.first_arc[node] : 0;
        const int end = exists ? g.first_arc[node + 1] : 0;
        const int price = exists ? g.prices[node] : 0;
        const bool is_within = distance_of(label) <= reach;
        const bool is_due = is_within && (label & kPending) != 0;
        if (is_due) lower(node, label - kPending);
        own.values[kExpanded] += is_due;
        if (is_last) {
          own.values[kUnsettled] += !is_within && exists && g.excess[node] > 0;
          if ((label & kPending) != 0) {
            ++own.values[kWaiting];
            own.values[kNearness] = larger(own[kNearness], kMaxPrice - distance_of(label));
          }
        }
        for (unsigned due = ballot(is_due); due != 0;) {
          const int lane = pop_lane(due);
          const Label from = shuffle(label, lane);
          const int from_price = shuffle(price, lane);
          const int last = shuffle(end, lane);
          for (int arc = shuffle(begin, lane) + lane_index(); arc < last; arc += kWarpSize) {
            const Label through = g.label_through(arc, from, from_price);
            if (through != kNoPath) lower(g.heads[arc], through);
          }
        }
      });
    }
    const Counts counts = team.combine(own);

    // Only a step without expansions shows that the labels within reach are final.
    if (counts[kExpanded] == 0 && (counts[kUnsettled] == 0 || counts[kWaiting] == 0)) break;
    if (counts[kUnsettled] == 0) enough = reach;
    if (counts[kWaiting] > 0) nearest = kMaxPrice - counts[kNearness];
    if (counts[kExpanded] < busy) window = smaller(2 * window, kMaxPrice);
    if (counts[kExpanded] > 2 * busy) window = ceil_div(window, 2);
  }
  shared_team = team;
}

}  // namespace pointops::transport
