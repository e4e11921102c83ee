// The global price update of A. V. Goldberg, "An efficient implementation of a scaling minimum-cost
// flow algorithm" (1997).
//
// Relabelling alone finds a distant sink with room only by raising all the prices around the
// excess, an epsilon at a time. This update raises each node's price by its distance to the nearest
// such sink, which leaves a downhill path from every node. An open arc's length is its value minus
// its tail's price, plus half an epsilon. That half gives the paths their slope, and is small
// enough to keep the invariant of push_relabel.h.
//
// `find_paths` (shortest_paths.cuh, shortest_paths_cpu.h) searches backwards from those sinks and
// may end once it has reached all excess. Labels up to the largest of a node with excess are then
// exact.
#pragma once

#include "ops/emd/transport/graph.h"

namespace pointops::transport {

struct PriceUpdate {
  int longest_path;  // In arcs, from a node with excess.
  bool reached_all;  // If not, the labels tell which nodes have no path to a sink with room.
};

template <typename Team>
POINTOPS_NOINLINE PriceUpdate update_prices(Team& team, const Graph g) {
  team.for_each(g.nodes,
                [&](int node) { g.labels[node] = g.excess[node] < 0 ? kPending : kNoPath; });
  find_paths(team, g);

  const auto most = [&](auto of_label) {
    return static_cast<int>(team.max(g.nodes, [&](int node) {
      return g.excess[node] > 0 && g.is_reached(node) ? of_label(g.labels[node]) : 0;
    }));
  };
  const int limit = most([](Label label) { return distance_of(label); });
  const int longest_path = most([](Label label) { return arcs_of(label); });
  const int unreached = team.for_each(g.nodes, [&](int node) {
    g.prices[node] =
        smaller(g.prices[node] + smaller(distance_of(g.labels[node]), limit), kMaxPrice);
    if (g.excess[node] > 0 && !g.is_reached(node)) team.count();
  });
  return {longest_path, unreached == 0};
}

}  // namespace pointops::transport
