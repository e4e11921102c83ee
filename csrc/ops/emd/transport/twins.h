// Tells clouds that are almost the same: a shape against itself with noise, with other weights or
// less a few points. A point's twin is its nearest point in the other cloud, if the second nearest
// is several times as far.
//
// Nearly all the mass of such a pair moves between twins. Its cost then comes from thin flows along
// long chains of neighbours, for which multiscale.h takes more care. If no thin flow is needed, the
// plan between nearest points is optimal: their distances are feasible potentials that prove it.
#pragma once

#include "ops/emd/transport/network.h"

namespace pointops::transport {

struct Twins {
  bool are_common;  // Whether three in four points of both clouds have a twin.
  bool are_plan;    // Whether the network now holds the plan between nearest points, and its proof.
};

// Whether the flows move every cell's mass, but for differences in the last digits of the weights.
// Those may add up to `negligible`.
template <typename Team>
POINTOPS_INLINE bool moves_all_mass(Team& team, const Network& network, Mass negligible) {
  const Graph& g = network.graph;
  const double unmoved = team.sum(g.nodes, [&](int node) {
    const Mass left = node < g.sources ? g.excess[node] : -g.excess[node];
    const bool is_rounding = 0 <= left && left <= (network.node_mass(node) >> 20) + 1;
    return is_rounding ? static_cast<double>(left) : kInfinity<double>;
  });
  return unmoved <= static_cast<double>(negligible);
}

// Each cell must be one distinct point.
template <typename Team>
POINTOPS_NOINLINE Twins find_twins(Team& team, Network& network, Mass negligible) {
  const Sites x = network.cells(kSources);
  const Sites y = network.cells(kSinks);
  const int enough = larger(x.size, y.size) * 3 / 4;
  if (smaller(x.size, y.size) < enough) return {false, false};

  team.for_each(y.size, [&](int sink) { y.potential(sink) = 0; });
  y.fit(team);
  const int twins = team.for_each_group(x.size, [&](auto group, int source) {
    int* const nearest = network.candidates_of(source);
    const double least =
        group.search(y, {&x.coordinate(source, 0), network.squared, 2, nearest, 0, 0});
    group.sync();
    if (group.lane() != 0) return;
    x.potential(source) = least;
    network.first_flow[source] = source;
    network.flows[source] = {source, nearest[0],
                             smaller(network.clouds[kSources].cell_mass(source),
                                     network.clouds[kSinks].cell_mass(nearest[0]))};
    const double margin = network.squared ? 16 : 4;
    if (nearest[1] >= 0 && margin * least < network.cost(source, nearest[1])) team.count();
  });

  Graph& g = network.graph;
  g.sources = network.flow_count = x.size;
  g.nodes = x.size + y.size;
  network.count_excess(team);
  if (!moves_all_mass(team, network, negligible)) return {twins > enough, false};

  team.for_each(g.nodes * kCandidates, [&](int i) {
    network.candidates[i] = -1;
    if (i < g.nodes) g.excess[i] = 0;
    if (i == 0) network.first_flow[x.size] = x.size;
  });
  network.connect(team);
  return {twins > enough, true};
}

}  // namespace pointops::transport
