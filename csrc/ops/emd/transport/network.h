// The transport problem between cells, with its current flows and potentials, and the way from
// those to a sparse graph and back.
//
// The reduced cost of a pair of cells is its cost minus both potentials. The graph joins each cell
// to its eight partners of least reduced cost, and to those that it exchanges mass with. As
// potentials move, other pairs become better, so the graph is built anew many times. This is column
// generation.
#pragma once

#include "ops/emd/transport/bridges.h"
#include "ops/emd/transport/cloud.h"
#include "ops/emd/transport/graph.h"

namespace pointops::transport {

struct Flow {
  int source, sink;  // Cells.
  Mass mass;
};

struct Network {
  Cloud clouds[2];
  bool squared;
  Graph graph;
  int* candidates;   // (nodes, kCandidates): cells of the other side, or -1.
  Flow* flows;       // Sorted by source, then by sink. plan.h adds more after them.
  int* first_flow;   // For each source, plus one entry for the end.
  Bridges* bridges;  // For each node.
  int flow_count = 0;

  POINTOPS_INLINE Network(Arena& arena, Both<int> capacities, int dims, bool squared)
      : clouds{{arena, capacities[kSources], dims}, {arena, capacities[kSinks], dims}},
        squared(squared),
        graph(arena, capacities[kSources] + capacities[kSinks]),
        candidates(arena.take<int>(int64_t{kCandidates} * (capacities[0] + capacities[1]))),
        flows(arena.take<Flow>(int64_t{kFlowsPerPoint + 1} * (capacities[0] + capacities[1]))),
        first_flow(arena.take<int>(capacities[kSources] + 1)),
        bridges(arena.take<Bridges>(capacities[0] + capacities[1])) {}

  POINTOPS_INLINE const Sites& cells(int side) const { return clouds[side].cells; }
  POINTOPS_INLINE int first_node(int side) const { return side * cells(kSources).size; }

  // Of either cloud.
  POINTOPS_INLINE double total_mass() const {
    return static_cast<double>(clouds[kSources].mass_before[clouds[kSources].points.size]);
  }

  POINTOPS_INLINE int max_flows() const {
    return kFlowsPerPoint * (clouds[kSources].points.size + clouds[kSinks].points.size);
  }

  POINTOPS_INLINE Mass node_mass(int node) const {
    const int side = node >= graph.sources;
    return clouds[side].cell_mass(node - first_node(side));
  }

  POINTOPS_INLINE double cost(int source, int sink) const {
    return cost_between(cells(kSources), source, cells(kSinks), sink, squared);
  }

  POINTOPS_INLINE double reduced_cost(int source, int sink) const {
    return cost(source, sink) - cells(kSources).potential(source) - cells(kSinks).potential(sink);
  }

  // Gives the cells of one side their largest feasible potentials, and lists their candidates.
  template <typename Team>
  POINTOPS_NOINLINE void find_candidates(Team& team, int side, double epsilon) const {
    const Sites own = cells(side);
    const Sites other = cells(1 - side);
    const int first = first_node(side);
    other.fit(team);
    team.for_each_group(own.size, [&](auto group, int cell) {
      const double least =
          group.search(other, {&own.coordinate(cell, 0), squared, kCandidates,
                               candidates_of(first + cell), epsilon / 4, uint32_t(first + cell)});
      if (group.lane() == 0) own.potential(cell) = least;
    });
  }

  // Forgets the flows and bridges, which belong to the cells before a split.
  template <typename Team>
  POINTOPS_NOINLINE void reset(Team& team, double epsilon) {
    flow_count = 0;
    team.for_each(cells(kSources).size + cells(kSinks).size, [&](int node) { bridges[node] = {}; });
    find_candidates(team, kSources, epsilon);
  }

  // The copy lies in an array that is needed only while cells are split.
  template <typename Team>
  POINTOPS_INLINE void save_sink_potentials(Team& team) const {
    const Cloud& sinks = clouds[kSinks];
    team.for_each(sinks.cells.size, [&](int i) { sinks.variances[i] = sinks.cells.potential(i); });
  }

  template <typename Team>
  POINTOPS_INLINE void restore_sink_potentials(Team& team) const {
    const Cloud& sinks = clouds[kSinks];
    team.for_each(sinks.cells.size, [&](int i) { sinks.cells.potential(i) = sinks.variances[i]; });
  }

  // Makes the graph from the candidates, bridges and flows. A flow whose reduced cost is far above
  // epsilon is undone.
  template <typename Team>
  POINTOPS_NOINLINE void build_graph(Team& team, double epsilon) {
    graph.sources = cells(kSources).size;
    graph.nodes = graph.sources + cells(kSinks).size;
    team.for_each(graph.nodes,
                  [&](int node) { bridges[node].merge_into(candidates_of(node), kCandidates); });
    connect(team);
    const Graph g = graph;
    const double per_unit = kEpsilon / epsilon;
    team.for_each_group(g.sources, [&](auto group, int source) {
      const int end = g.first_arc[source + 1];
      for (int arc = g.first_arc[source] + group.lane(); arc < end; arc += group.size()) {
        const int head = g.heads[arc];
        const int reverse = g.arc_between(head, source);
        const double units = reduced_cost(source, head - g.sources) * per_unit + 0.5;
        g.costs[arc] = static_cast<int>(larger(0.0, smaller(double{kMaxCost}, units)));
        g.costs[reverse] = -g.costs[arc];
        g.reverses[arc] = reverse;
        g.reverses[reverse] = arc;
        g.residuals[arc] = smaller(node_mass(source), node_mass(head));
        g.residuals[reverse] = 0;
      }
    });
    team.for_each(g.nodes, [&](int node) { g.prices[node] = node < g.sources ? kEpsilon : 0; });
    team.for_each(flow_count, [&](int i) {
      Flow& flow = flows[i];
      const int arc = g.arc_between(flow.source, g.sources + flow.sink);
      if (g.costs[arc] > 3 * kEpsilon) flow.mass = 0;
      g.residuals[arc] -= flow.mass;
      g.residuals[g.reverses[arc]] = flow.mass;
    });
    count_excess(team);
  }

  // Reads the flows and the sinks' potentials back from the graph.
  template <typename Team>
  POINTOPS_NOINLINE void read_graph(Team& team, double epsilon) {
    const Graph g = graph;
    const auto carried = [&](int arc) { return g.residuals[g.reverses[arc]]; };
    team.for_each_group(g.nodes, [&](auto group, int node) {
      const int end = g.first_arc[node + 1];
      int found = node < g.sources ? 0 : g.prices[node];
      for (int arc = g.first_arc[node] + group.lane(); arc < end; arc += group.size()) {
        if (node < g.sources) {
          found += carried(arc) > 0;
        } else if (g.residuals[arc] == node_mass(node)) {
          // An arc that fills its sink may have a negative reduced cost. Lowering the sink's
          // potential by as much restores feasibility.
          found = larger(found, g.prices[g.heads[arc]] + g.costs[arc] - kEpsilon);
        }
      }
      found = node < g.sources ? group.sum(found) : group.max(found);
      if (group.lane() != 0) return;
      if (node < g.sources) {
        first_flow[node] = found;
      } else {
        cells(kSinks).potential(node - g.sources) -= found * (epsilon / kEpsilon);
      }
    });
    const auto count = team.prefix_sum(  // Naming the type crashes nvcc 13.0.
        g.sources + 1, [&](int source) { return source < g.sources ? first_flow[source] : 0; },
        [&](int source, Mass before) { first_flow[source] = static_cast<int>(before); });
    flow_count = static_cast<int>(smaller<Mass>(count, max_flows()));
    team.for_each_group(g.sources, [&](auto group, int source) {
      const int end = g.first_arc[source + 1];
      int next = first_flow[source];
      for (int first = g.first_arc[source]; first < end; first += group.size()) {
        const int arc = first + group.lane();
        const Mass mass = arc < end ? carried(arc) : 0;
        const Scanned<int> used = group.scan(int{mass > 0});
        if (mass > 0 && next + used.before < flow_count) {
          flows[next + used.before] = {source, g.heads[arc] - g.sources, mass};
        }
        next += used.total;
      }
    });
    if (count > flow_count) count_excess(team);
  }

  POINTOPS_INLINE int* candidates_of(int node) const {
    return candidates + int64_t{node} * kCandidates;
  }

  POINTOPS_INLINE bool lists(int node, int cell) const {
    bool found = false;
    for (int i = 0; i < kCandidates; ++i) found |= candidates_of(node)[i] == cell;
    return found;
  }

  // Sets `first_arc` and `heads`.
  template <typename Team>
  POINTOPS_NOINLINE void connect(Team& team) const {
    const Graph g = graph;
    int* const degrees = g.lists[0];
    team.for_each(g.nodes, [&](int node) { degrees[node] = 0; });
    // The first pass counts the arcs, and the second writes them. Each meets every edge once.
    POINTOPS_NO_UNROLL
    for (int pass = 0; pass < 2; ++pass) {
      const auto add_arc = [&](int tail, int head) {
        const int before = team.atomic_add(degrees + tail, pass == 0 ? 1 : -1);
        if (pass == 1) g.heads[g.first_arc[tail] + before - 1] = head;
      };
      const int listed = g.nodes * kCandidates;
      team.for_each(listed + flow_count, [&](int i) {
        const bool by_source = i < g.sources * kCandidates;
        Flow edge{i / kCandidates, 0, 0};
        if (i >= listed) {
          edge = flows[i - listed];
          if (lists(g.sources + edge.sink, edge.source)) return;
        } else if (candidates[i] < 0) {
          return;
        } else if (by_source) {
          edge.sink = candidates[i];
        } else {
          edge = {candidates[i], i / kCandidates - g.sources, 0};
        }
        if (!by_source && lists(edge.source, edge.sink)) return;
        add_arc(edge.source, g.sources + edge.sink);
        add_arc(g.sources + edge.sink, edge.source);
      });
      if (pass == 1) break;
      team.prefix_sum(
          g.nodes + 1, [&](int node) { return node < g.nodes ? degrees[node] : 0; },
          [&](int node, Mass before) { g.first_arc[node] = static_cast<int>(before); });
    }
    team.for_each_group(g.nodes, [&](auto group, int node) {
      group.sort(g.heads + g.first_arc[node], g.first_arc[node + 1] - g.first_arc[node]);
    });
  }

  template <typename Team>
  POINTOPS_NOINLINE void count_excess(Team& team) const {
    team.for_each(graph.nodes, [&](int node) {
      graph.excess[node] = node < graph.sources ? node_mass(node) : -node_mass(node);
    });
    team.for_each(flow_count, [&](int i) {
      team.atomic_add(graph.excess + flows[i].source, -flows[i].mass);
      team.atomic_add(graph.excess + graph.sources + flows[i].sink, flows[i].mass);
    });
  }
};

}  // namespace pointops::transport
