// Minimum-cost flow by push-relabel, also called epsilon-relaxation: D. P. Bertsekas and J.
// Eckstein, "Dual coordinate step methods for linear network flow problems" (1988).
//
// An arc is open if it can carry more, and its value is its cost plus its head's price. The
// invariant is:
//
//   no node's price is more than epsilon above the value of any of its open arcs.
//
// A node with excess pushes it into its open arcs, those of least value first. Then it raises its
// price as far as the invariant allows. For a source that is an auction's bid, and for a sink the
// eviction of its lowest bidders. Sources and sinks take turns, so that all nodes of one side can
// act at once without meeting on an arc.
//
// A price update gives each node with excess a path to its nearest node with room. So it routes
// many small excesses into one large deficit at once, but would fill many small deficits from one
// large excess only a few at a time. In that case the graph is reversed, and the sinks pull.
#pragma once

#include "ops/emd/transport/price_update.h"

namespace pointops::transport {

// Lists in `receivers` the nodes that this gives an excess.
template <typename Team, typename Group>
POINTOPS_INLINE void discharge(Team& team, Group group, const Graph& g, int node, int* receivers) {
  const int begin = g.first_arc[node];
  const int end = g.first_arc[node + 1];
  // A node with many arcs fills all those of nearly the least value together. It would otherwise
  // scan them all once for each arc that it fills.
  const int tie_width = end - begin > 32 ? kEpsilon / 2 : 0;
  const auto value = [&](int arc) { return g.costs[arc] + g.prices[g.heads[arc]]; };

  // A lane defers the atomics of its latest push to the end, so that the latencies of all lanes
  // overlap.
  struct {
    int head, reverse;
    Mass amount;
  } pushed{};
  const auto deliver = [&] {
    if (pushed.amount == 0) return;
    const Mass old = team.atomic_add(g.excess + pushed.head, pushed.amount);
    team.atomic_add(g.residuals + pushed.reverse, pushed.amount);
    if (old <= 0 && old + pushed.amount > 0) receivers[team.count()] = pushed.head;
  };

  Mass excess = g.excess[node];
  int price = g.prices[node];
  while (true) {
    int least = kUnreached;
    for (int arc = begin + group.lane(); arc < end; arc += group.size()) {
      const int found = value(arc);
      least = smaller(least, g.residuals[arc] > 0 ? found : kUnreached);
    }
    least = group.min(least);
    if (least == kUnreached) break;
    price = larger(price, smaller(least + kEpsilon, kMaxPrice));
    if (excess == 0) break;

    for (int first = begin; first < end && excess > 0; first += group.size()) {
      const int arc = first + group.lane();
      const Mass room = arc < end && value(arc) <= least + tie_width ? g.residuals[arc] : 0;
      const Scanned<Mass> rooms = group.scan(room);
      const Mass amount = smaller(room, excess - rooms.before);
      excess -= smaller(rooms.total, excess);
      if (amount <= 0) continue;
      g.residuals[arc] = room - amount;
      deliver();
      pushed = {g.heads[arc], g.reverses[arc], amount};
    }
  }
  deliver();
  if (group.lane() != 0) return;
  g.excess[node] = excess;
  g.prices[node] = price;
}

// Whether the nodes with room are more than twice as many as those with excess.
template <typename Team>
POINTOPS_INLINE bool is_quicker_reversed(Team& team, const Graph& g) {
  return team.sum(g.nodes, [&](int node) {
    return int{g.excess[node] < 0} - 2 * int{g.excess[node] > 0};
  }) > 0;
}

// Moves mass until at most `tolerated` is left, or the graph is likely out of date. No sink has
// excess afterwards. Returns false if some excess has no path to a sink with room.
template <typename Team>
POINTOPS_NOINLINE bool push_relabel(Team& team, const Graph g, Mass tolerated, bool has_flows) {
  constexpr int kMaxUpdates = 6;
  constexpr int kMinSteps = 64;
  constexpr int kStepsPerCheck = 16;
  constexpr int kDischargesPerNode = 5;

  bool is_reversed = false;
  const auto reverse = [&] {
    g.reverse(team);
    is_reversed = !is_reversed;
  };
  const auto finish = [&](bool is_connected) {
    if (is_reversed) reverse();
    return is_connected;
  };

  PriceUpdate update{0, true};
  for (int updates = has_flows; updates <= kMaxUpdates; ++updates) {
    if (updates > 0) {
      if (update.reached_all && is_quicker_reversed(team, g)) reverse();
      update = update_prices(team, g);
      if (is_reversed && !update.reached_all) {
        reverse();  // The caller mends a disconnected graph from the labels of the original one.
        update = update_prices(team, g);
      }
    }
    int* const active = g.lists[0];
    int* const receivers = g.lists[1];
    int count = team.for_each(g.nodes, [&](int node) {
      if (g.excess[node] > 0 && (update.reached_all || g.is_reached(node))) {
        active[team.count()] = node;
      }
    });

    // Pushing goes on until the excess can have reached the end of its paths, or it has taken about
    // as much work as a price update.
    const int max_steps = larger(kMinSteps, update.longest_path);
    for (int steps = 0, work = 0; steps < max_steps && work < kDischargesPerNode * g.nodes;) {
      const auto listed = [&](int i) { return g.excess[active[i]]; };
      if (count == 0 || (count <= tolerated && team.sum(count, listed) <= tolerated)) {
        // A source whose arcs are all full has left the list, and only an update finds it.
        const Mass left =
            team.sum(g.nodes, [&](int node) { return larger<Mass>(g.excess[node], 0); });
        if (left <= tolerated || !update.reached_all) return finish(left <= tolerated);
        break;
      }
      const Counts counts = team.sized_for(count, [&](Team& part) {
        int left = count;
        int discharges = 0;
        for (int step = 0; step < kStepsPerCheck && left > 0; ++step) {
          const int* from = step % 2 == 0 ? active : receivers;
          int* to = step % 2 == 0 ? receivers : active;
          discharges += left;
          left = part.for_each_group(
              left, [&](auto group, int i) { discharge(part, group, g, from[i], to); });
        }
        return Counts{{left, discharges}};
      });
      count = counts[0];
      work += counts[1];
      steps += kStepsPerCheck;
    }
  }
  return finish(update.reached_all);
}

}  // namespace pointops::transport
