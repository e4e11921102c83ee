// A flow network between cells. Its nodes are first the sources, then the sinks.
//
// An edge is two arcs. The one from the source may carry as much as the lighter of its ends. The
// one from the sink has the opposite cost, and returns what the other carries. Costs and prices are
// integers that count from the potentials at the time of building, so epsilon is never lost to
// rounding.
#pragma once

#include "ops/emd/transport/sites.h"

namespace pointops::transport {

constexpr int kCandidates = kMaxFound;
constexpr int kFlowsPerPoint = 2;  // An optimal plan needs one. Flows beyond this are undone.

constexpr int kEpsilon = 8;  // In the graph's units.
// A cost, a price and a distance add up without overflow.
constexpr int kMaxCost = 1 << 28;
constexpr int kMaxPrice = 1 << 29;
constexpr int kUnreached = std::numeric_limits<int>::max();

// A node's shortest path to a sink with room: see price_update.h. From the high bits to the low, it
// holds the distance, the number of arcs, and whether the node is still to be expanded.
using Label = int64_t;
constexpr Label kPending = 1;
constexpr Label kNoPath = Label{kUnreached} << 32;

POINTOPS_INLINE int distance_of(Label label) { return static_cast<int>(label >> 32); }
POINTOPS_INLINE int arcs_of(Label label) { return static_cast<int>(label & UINT32_MAX) / 2; }

struct Graph {
  int sources = 0;
  int nodes = 0;

  // For each node.
  int* first_arc;  // Plus one entry for the end.
  Mass* excess;    // Supply plus inflow, minus outflow. Negative for a sink with room.
  int* prices;
  Label* labels;
  int* lists[2];  // Lists of nodes, in no particular order.

  // For each arc. A node's arcs are sorted by their heads.
  int* heads;
  int* costs;
  int* reverses;
  Mass* residuals;  // How much more it can carry.

  POINTOPS_INLINE Graph(Arena& arena, int points)
      : first_arc(arena.take<int>(points + 1)),
        excess(arena.take<Mass>(points)),
        prices(arena.take<int>(points)),
        labels(arena.take<Label>(points)),
        lists{arena.take<int>(points), arena.take<int>(points)},
        heads(arena.take<int>(max_arcs(points))),
        costs(arena.take<int>(max_arcs(points))),
        reverses(arena.take<int>(max_arcs(points))),
        residuals(arena.take<Mass>(max_arcs(points))) {}

  POINTOPS_INLINE static int max_arcs(int points) {
    return 2 * (kCandidates + kFlowsPerPoint) * points;
  }

  // Turns every arc around and swaps excess with room, which leaves an equivalent problem: pushing
  // mass in it pulls mass in the original. Doing so twice restores the graph.
  template <typename Team>
  POINTOPS_NOINLINE void reverse(Team& team) const {
    const int edges = first_arc[sources];
    team.for_each(larger(edges, nodes), [&](int i) {
      if (i < nodes) {
        excess[i] = -excess[i];
        prices[i] = -prices[i];
      }
      if (i >= edges) return;
      const int back = reverses[i];
      const Mass residual = residuals[i];
      residuals[i] = residuals[back];
      residuals[back] = residual;
      costs[back] = costs[i];
      costs[i] = -costs[i];
    });
  }

  POINTOPS_INLINE bool is_reached(int node) const { return labels[node] != kNoPath; }

  // Relaxes an arc in the backward search: from its tail's pending label and price, the label that
  // its head gets. Mass would flow along the reverse arc, so there is no path if that one is full.
  POINTOPS_INLINE Label label_through(int arc, Label label, int price) const {
    const int length = larger(price - costs[arc] - prices[heads[arc]] + kEpsilon / 2, 0);
    const Label longer = label + (Label{length} << 32) + 2;
    // Paths beyond the largest price all get one label, so that the result does not depend on the
    // order in which nodes were expanded.
    constexpr Label kFarthest = Label{kMaxPrice} << 32 | kPending;
    return residuals[reverses[arc]] > 0 ? smaller(longer, kFarthest) : kNoPath;
  }

  POINTOPS_INLINE int arc_between(int tail, int head) const {
    return partition_point(first_arc[tail], first_arc[tail + 1],
                           [&](int arc) { return heads[arc] < head; });
  }
};

}  // namespace pointops::transport
