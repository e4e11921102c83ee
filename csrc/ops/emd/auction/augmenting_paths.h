// Shortest augmenting paths, as in the Hungarian method, from all unassigned bidders at once.
//
// On an augmenting path an unassigned bidder takes an object, whose owner takes another, and so on
// until someone takes an unowned one. Bidding would find it one eviction a round. Here each move is
// an edge, whose length is the rise in the mover's reduced cost, rounded up to whole units of about
// epsilon. A parallel label-correcting search finds each object's distance from the nearest
// unassigned bidder, up to a radius. The result is a forest with a tree for each such bidder, so
// paths in different trees share no object and can all be applied together.
//
// Then the price of every object that was reached rises by the radius minus its distance. This is
// the dual update: afterwards no move along a tree edge raises a reduced cost, and no slack has
// grown beyond one unit, which keeps the auction's invariant.
#pragma once

#include "ops/emd/auction/auction.h"

namespace pointops::auction {

constexpr int kUnreached = std::numeric_limits<int>::max();

// Sets `state.distances`, in units, for objects within `radius` units. Their `state.winners` then
// hold their predecessors: the bidders that would move to them. The list of unassigned bidders is
// the first frontier, and is overwritten by the later ones.
template <typename Team, typename State, typename R>
POINTOPS_INLINE void find_shortest_paths(Auction<Team, State>& auction, R unit, int radius) {
  Team& team = auction.team;
  const State& state = auction.state;
  const ArgmaxKeys& keys = auction.keys;

  team.for_each(state.size, [&](int i) { state.distances[i] = kUnreached; });
  auction.find_min_reduced_costs(state.unassigned, auction.unassigned_count);
  const R per_unit = 1 / unit;
  // As in delta-stepping, only objects within a threshold are expanded, and it advances when the
  // frontier runs low. So few objects are expanded before their distance is final.
  constexpr int kBuckets = 256;
  constexpr int kSmallFrontier = 32;
  const int bucket_width = ceil_div(radius, kBuckets);
  for (int frontier = auction.unassigned_count, threshold = 0;
       frontier > 0 || threshold < radius;) {
    // Relaxes the edges out of the frontier. The shortest distance has the highest score.
    team.for_each_bidder(state.unassigned, frontier, [&](int bidder) {
      const bool assigned = state.is_assigned(bidder);
      const int distance = assigned ? state.distances[state.assignment[bidder]] : 0;
      const R own = assigned ? state.own_reduced_cost(bidder) : state.min_reduced_cost(bidder);
      const auto remaining = static_cast<R>(radius - distance);
      team.for_each_within(state, bidder, own + remaining * unit, [&](int object, R reduced_cost) {
        const R length = std::ceil(larger(reduced_cost - own, R{0}) * per_unit);
        const int candidate = distance + static_cast<int>(smaller(length, remaining));
        if (candidate >= state.distances[object]) return;
        team.atomic_max(state.winners + object, keys.pack(radius - candidate, bidder));
      });
    });
    auction.work += frontier + auction.kBarrierCost;
    if (frontier <= kSmallFrontier) threshold += bucket_width;
    // The owners of the objects whose distance fell are the next frontier.
    frontier = team.for_each(state.size, [&](int object) {
      const uint32_t key = state.winners[object];
      const int distance = radius - keys.score(key);
      if (key == 0 || distance > threshold || distance == state.distances[object]) return;
      state.distances[object] = distance;
      if (state.owners[object] != kNoOwner) state.unassigned[team.count()] = state.owners[object];
    });
  }
}

// Assigns every bidder that has an unowned object in its tree, and updates the prices. The search
// radius is a reduced cost. It doubles for the next call if nobody was assigned.
template <typename Team, typename State, typename R>
POINTOPS_INLINE void augment(Auction<Team, State>& auction, R& search_radius) {
  Team& team = auction.team;
  const State& state = auction.state;
  const ArgmaxKeys& keys = auction.keys;

  // The unit is epsilon, unless distances would then not fit a key's score.
  const R unit = larger(auction.epsilon, search_radius / static_cast<R>(keys.max_score()));
  const int radius = static_cast<int>(smaller(search_radius / unit, R(keys.max_score())));
  find_shortest_paths(auction, unit, radius);

  const auto predecessor = [&](int object) { return keys.index(state.winners[object]); };
  const auto root_of = [&](int object) {
    int bidder = predecessor(object);
    while (state.is_assigned(bidder)) bidder = predecessor(state.assignment[bidder]);
    return bidder;
  };

  // Each root takes the nearest unowned object in its tree as the end of its path.
  auto* const path_ends = reinterpret_cast<uint32_t*>(state.temporary);
  team.for_each(state.size, [&](int i) { path_ends[i] = 0; });
  team.for_each(state.size, [&](int object) {
    const int distance = state.distances[object];
    if (distance == kUnreached || state.owners[object] != kNoOwner) return;
    team.atomic_max(path_ends + root_of(object), keys.pack(radius - distance, object));
  });
  const int unassigned_before = auction.unassigned_count;
  auction.unassigned_count = team.for_each(state.size, [&](int i) {
    if (!state.is_assigned(i) && path_ends[i] == 0) state.unassigned[team.count()] = i;
  });

  // One thread walks each path back from its end, and moves every bidder on it.
  team.for_each(state.size, [&](int root) {
    if (path_ends[root] == 0) return;
    int object = keys.index(path_ends[root]);
    for (int bidder = kNoOwner; bidder != root;) {
      bidder = predecessor(object);
      const int vacated = state.assignment[bidder];
      state.owners[object] = bidder;
      state.assignment[bidder] = object;
      object = vacated;
    }
  });

  // The dual update.
  team.for_each(state.size, [&](int object) {
    const int distance = state.distances[object];
    if (distance != kUnreached) state.price(object) += R(radius - distance) * unit;
    state.winners[object] = 0;
  });
  if (auction.unassigned_count == unassigned_before) search_radius *= 2;
}

}  // namespace pointops::auction
