// The global price update of A. V. Goldberg, "An efficient implementation of a scaling minimum-cost
// flow algorithm" (1997).
//
// Relabelling alone finds a distant sink with room only by raising all the prices around the
// excess, an epsilon at a time. This update raises each node's price by its distance to the nearest
// such sink, which leaves a downhill path from every node. An open arc is as long as its value lies
// above its tail's price, plus half an epsilon. That half is the slope of the paths, and it keeps
// the invariant of push_relabel.h.
//
// The distances come from delta-stepping, backwards from the sinks: only nodes within a threshold
// are expanded, and it advances when they run low. The search ends once it has reached all excess.
// A step expands one side and writes the distances of the other, so timing changes nothing.
#pragma once

#include "ops/transport/graph.h"

namespace pointops::transport {

struct PriceUpdate {
  int steps;
  bool reached_all;  // If not, `distances` tells which nodes have no path to a sink with room.
};

// `delta` is how far the threshold advances. No sink may have excess.
template <typename Team>
POINTOPS_NOINLINE PriceUpdate update_prices(Team& team, const Graph g, int delta) {
  enum Counter : uint8_t { kImproved, kDeferred, kExpanded, kWithExcess };
  constexpr int kFewNodes = 32;

  // A node is in its side's list while its distance is below the one that it was expanded at.
  int* list = g.lists[0];
  int* other_list = g.lists[1];
  int* deferred = g.lists[2];
  const Counts start = team.for_each(g.nodes, [&](int node) {
    g.expanded_at[node] = kUnreached;
    g.distances[node] = g.excess[node] < 0 ? 0 : kUnreached;
    if (g.excess[node] < 0) list[team.count(kImproved)] = node;
    if (g.excess[node] > 0) team.count(kWithExcess);
  });
  int count = start[kImproved];
  int other_count = 0;
  int missing = start[kWithExcess];

  int threshold = delta;
  const auto is_due = [&](int i) {
    if (g.distances[list[i]] <= threshold) return true;
    deferred[team.count(kDeferred)] = list[i];
    return false;
  };
  const auto expand = [&](auto group, int i) {
    const int node = list[i];
    const int distance = g.distances[node];
    const int price = g.prices[node];
    const int end = g.first_arc[node + 1];
    for (int arc = g.first_arc[node] + group.lane(); arc < end; arc += group.size()) {
      if (g.residuals[g.reverses[arc]] == 0) continue;
      const int tail = g.heads[arc];
      const int length = larger(price - g.costs[arc] - g.prices[tail] + kEpsilon / 2, 0);
      const int through = smaller(distance + length, kMaxPrice);
      const int old = team.atomic_min(g.distances + tail, through);
      if (through < old && old == g.expanded_at[tail]) {
        other_list[other_count + team.count(kImproved)] = tail;
      }
    }
    if (group.lane() != 0) return;
    team.count(kExpanded);
    if (g.excess[node] > 0 && g.expanded_at[node] == kUnreached) team.count(kWithExcess);
    g.expanded_at[node] = distance;
  };

  int steps = 0;
  for (int idle = 0, stride = delta; count + other_count > 0 && (missing > 0 || idle < 2);
       ++steps) {
    const Counts counts = team.for_each_group(count, is_due, expand);
    int* const spare = list;
    list = other_list;
    count = other_count + counts[kImproved];
    other_list = deferred;
    other_count = counts[kDeferred];
    deferred = spare;

    missing -= counts[kWithExcess];
    idle = counts[kExpanded] == 0 ? idle + 1 : 0;
    stride = idle < 2 ? delta : smaller(2 * stride, kMaxPrice);
    if (missing > 0 && counts[kExpanded] <= kFewNodes) {
      threshold = smaller(threshold + stride, kMaxPrice);
    }
  }

  const int limit = team.max(g.sources, [&](int node) {
    return g.excess[node] > 0 && g.distances[node] != kUnreached ? g.distances[node] : 0;
  });
  team.for_each(g.nodes, [&](int node) {
    g.prices[node] = smaller(g.prices[node] + smaller(g.distances[node], limit), kMaxPrice);
  });
  return {steps, missing == 0};
}

}  // namespace pointops::transport
