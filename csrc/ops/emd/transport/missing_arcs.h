// Finds the arcs that the graph lacked, from the harm that they did, and makes them bridges.
#pragma once

#include "ops/emd/transport/network.h"

namespace pointops::transport {

// The best partner of a cell among the other side's, whose BVH must be up to date.
struct Partner {
  int cell;  // Valid in the group's first lane.
  double value;
};

template <typename Group>
POINTOPS_INLINE Partner best_partner(Group group, const Network& network, int side, int cell) {
  int* const found = network.graph.lists[0] + cell;  // The lists are free between graphs.
  const double value =
      group.search(network.cells(1 - side),
                   {&network.cells(side).coordinate(cell, 0), network.squared, 1, found, 0, 0});
  return {group.lane() == 0 ? *found : -1, value};
}

// The nodes that the last price update did not reach have no path to a sink with room, and their
// candidates may all lie among themselves. So each such source gets a bridge to the best of the
// sinks that were reached. The sinks' potentials must have been saved.
template <typename Team>
POINTOPS_NOINLINE void bridge_unreached(Team& team, const Network& network) {
  const Graph& g = network.graph;
  const Sites& sinks = network.cells(kSinks);
  team.for_each(sinks.size, [&](int sink) {
    if (!g.is_reached(g.sources + sink)) sinks.potential(sink) = -kInfinity<double>;
  });
  sinks.fit(team);
  team.for_each_group(g.sources, [&](auto group, int source) {
    if (g.is_reached(source)) return;
    const Partner best = best_partner(group, network, kSources, source);
    if (group.lane() == 0) network.bridges[source].add(best.cell);
  });
  network.restore_sink_potentials(team);
}

// A flow whose reduced cost is above the limit shows that its source has a far better sink than the
// graph offered. That source gets a bridge to its best sink, and each sink that such a source
// prefers gets one to its best source. The sources' candidates must be up to date, and must be
// found again afterwards.
template <typename Team>
POINTOPS_NOINLINE void bridge_slack(Team& team, const Network& network, double limit) {
  const Sites& sources = network.cells(kSources);
  const Sites& sinks = network.cells(kSinks);
  team.for_each(sources.size, [&](int source) {
    double slack = 0;
    const int end = smaller(network.first_flow[source + 1], network.flow_count);
    for (int flow = network.first_flow[source]; flow < end; ++flow) {
      slack = larger(slack, network.reduced_cost(source, network.flows[flow].sink));
    }
    if (slack <= limit) return;
    network.bridges[source].add(*network.candidates_of(source));
    sources.potential(source) += slack;  // This restores the potential that it had in the graph.
  });
  sources.fit(team);
  team.for_each_group(sinks.size, [&](auto group, int sink) {
    const Partner best = best_partner(group, network, kSinks, sink);
    if (group.lane() > 0 || best.value >= sinks.potential(sink) - limit) return;
    network.bridges[sources.size + sink].add(best.cell);
  });
}

}  // namespace pointops::transport
