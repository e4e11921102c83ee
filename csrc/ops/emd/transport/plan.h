// From flows between cells to a complete plan between points.
//
// Both steps use the north-west corner rule: lay the masses of both sides end to end, and match
// what lies side by side. It first matches the remainder, the mass that has no flow yet. Then each
// flow takes an interval of its source's mass and one of its sink's, and the rule matches the
// points in those. That adds at most one entry for each point that is not the first of its cell, so
// the plan has fewer than kFlowsPerPoint + 1 entries for each point.
#pragma once

#include "ops/emd/transport/network.h"

namespace pointops::transport {

static_assert(kPlanSlotsPerPoint == kFlowsPerPoint + 1);

// It keeps its arrays in the graph's residuals, which are free until the graph is built again.
template <typename Team>
class Plan {
 public:
  // Adds flows for the remainder after the network's own. Some of them have no mass.
  POINTOPS_NOINLINE Plan(Team& team, const Network& network)
      : team_(team),
        network_(network),
        count_(network.flow_count + network.graph.nodes),
        starts_{network.graph.residuals, network.graph.residuals + count_},
        left_before_{starts_[kSinks] + count_,
                     starts_[kSinks] + count_ + network.graph.sources + 1} {
    const Graph& g = network.graph;
    for (int side = 0; side < 2; ++side) {
      const int cells = network.cells(side).size;
      const Mass* excess = g.excess + network.first_node(side);
      remainder_ = team.prefix_sum(
          cells + 1,
          [&](int cell) { return cell == cells ? 0 : larger(excess[cell], -excess[cell]); },
          [&](int cell, Mass before) { left_before_[side][cell] = before; });
    }
    // Each step of the rule moves on to the next source or the next sink, so at step k the indices
    // of the two add up to k. A thread finds its step's source by binary search, as in a merge
    // path.
    team.for_each(g.nodes, [&](int step) {
      const Mass* sources = left_before_[kSources];
      const Mass* sinks = left_before_[kSinks];
      const int sink_count = g.nodes - g.sources;
      const int source =
          partition_point(larger(step - sink_count + 1, 0), smaller(step, g.sources - 1),
                          [&](int i) { return sources[i + 1] <= sinks[step - i]; });
      const int flow = network.flow_count + step;
      network.flows[flow] = {0, 0, 0};
      if (step == g.nodes - 1) return;
      const Both<int> cells{source, step - source};
      const Mass begin = larger(sources[cells[0]], sinks[cells[1]]);
      const Mass end = smaller(sources[cells[0] + 1], sinks[cells[1] + 1]);
      network.flows[flow] = {cells[0], cells[1], larger<Mass>(end - begin, 0)};
      // The remainder comes last in a cell's interval of mass.
      for (int side = 0; side < 2; ++side) {
        starts_[side][flow] = network.clouds[side].mass_before_cell(cells[side] + 1) -
                              (left_before_[side][cells[side] + 1] - begin);
      }
    });
  }

  POINTOPS_INLINE int flows() const { return count_; }
  POINTOPS_INLINE Mass remainder() const { return remainder_; }

  // Gives the network's own flows their intervals, in the order of each node's arcs.
  POINTOPS_NOINLINE void assign_intervals() const {
    const Graph& g = network_.graph;
    team_.for_each_group(g.nodes, [&](auto group, int node) {
      const int side = node >= g.sources;
      const int end = g.first_arc[node + 1];
      Mass start = network_.clouds[side].mass_before_cell(node - network_.first_node(side));
      for (int first = g.first_arc[node]; first < end; first += group.size()) {
        const int arc = first + group.lane();
        const int flow = arc < end ? find_flow(smaller(node, g.heads[arc]),
                                               larger(node, g.heads[arc]) - g.sources)
                                   : -1;
        const Scanned<Mass> masses = group.scan(flow < 0 ? 0 : network_.flows[flow].mass);
        if (flow >= 0) starts_[side][flow] = start + masses.before;
        start += masses.total;
      }
    });
  }

  // Calls `visit(position in x, position in y, mass)` for the entries that a flow becomes.
  template <typename Visit>
  POINTOPS_INLINE void for_each_entry(int number, Visit visit) const {
    const Flow flow = network_.flows[number];
    if (flow.mass == 0) return;
    const Cloud& x = network_.clouds[kSources];
    const Cloud& y = network_.clouds[kSinks];
    Mass from = starts_[kSources][number];
    Mass to = starts_[kSinks][number];
    int i = position_at(x, flow.source, from);
    int j = position_at(y, flow.sink, to);
    for (Mass left = flow.mass; left > 0;) {
      const Mass mass =
          smaller(left, smaller(x.mass_before[i + 1] - from, y.mass_before[j + 1] - to));
      visit(i, j, mass);
      left -= mass;
      from += mass;
      to += mass;
      i += from == x.mass_before[i + 1];
      j += to == y.mass_before[j + 1];
    }
  }

 private:
  POINTOPS_INLINE static int position_at(const Cloud& cloud, int cell, Mass mass) {
    return partition_point(cloud.first_point[cell], cloud.first_point[cell + 1] - 1,
                           [&](int i) { return cloud.mass_before[i + 1] <= mass; });
  }

  // The index of the flow between these cells, or -1.
  POINTOPS_INLINE int find_flow(int source, int sink) const {
    const int* first_flow = network_.first_flow;
    const int end = smaller(first_flow[source + 1], network_.flow_count);
    const int flow = partition_point(first_flow[source], end,
                                     [&](int i) { return network_.flows[i].sink < sink; });
    return flow < end && network_.flows[flow].sink == sink ? flow : -1;
  }

  Team& team_;
  const Network& network_;
  const int count_;
  const Both<Mass*> starts_;       // For each flow: where its interval begins in the cloud's mass.
  const Both<Mass*> left_before_;  // The prefix sums of the cells' remainders.
  Mass remainder_ = 0;
};

}  // namespace pointops::transport
