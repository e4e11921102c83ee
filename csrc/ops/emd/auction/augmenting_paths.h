// Shortest augmenting paths, as in the Hungarian method, from all unassigned bidders at once.
//
// On an augmenting path an unassigned bidder takes an object, whose owner takes another, and so on
// until someone takes an unowned one. Bidding would find it one eviction a round. Here each move to
// a candidate is an edge, whose length is the rise in the mover's reduced cost, rounded up to whole
// units of about epsilon. A parallel label-correcting search finds each object's distance from the
// nearest unassigned bidder, up to a radius. The result is a forest with a tree for each such
// bidder, so paths in different trees share no object and can all be applied together.
//
// Then the price of every object that was reached rises by the longest path's length minus its own
// distance. This is the dual update: afterwards no move along a tree edge raises a reduced cost,
// and no slack against a candidate has grown beyond one unit. The search does not see other
// objects, so a few slacks may grow further. That costs time at worst, as the gap is measured.
#pragma once

#include "ops/emd/auction/auction.h"

namespace pointops::auction {

// The edges from a bidder to its candidates. The key of a path holds its last bidder, and as its
// score the radius minus its length, so that the shortest path has the highest key.
template <typename State>
struct Edges {
  using R = typename State::Real;

  const State& state;
  ArgmaxKeys keys;
  int radius;
  R per_unit;
  int bidder;
  int distance;  // Of the bidder's own object.
  R own;         // That object's reduced cost.
  R limit;       // Candidates with a higher reduced cost are too far.

  // The key of the path through this edge, or 0 if the object already has one as short.
  POINTOPS_INLINE uint32_t key(int object, R reduced_cost) const {
    const R length = larger(reduced_cost - own, R{0}) * per_unit + R{0.999F};
    const int total = distance + static_cast<int>(smaller(length, R(radius - distance)));
    return total < state.distance(object) ? keys.pack(radius - total, bidder) : 0;
  }
};

// Sets `state.distance`, in units, to more than `radius` for objects that it does not reach. For
// the others, `state.winners` holds the key of the shortest path. The list of unassigned bidders is
// the first frontier, and is overwritten by the later ones.
template <typename Team, typename State, typename R>
POINTOPS_INLINE void find_shortest_paths(Auction<Team, State>& auction, R unit, int radius) {
  Team& team = auction.team;
  const State state = auction.state;
  const ArgmaxKeys keys = auction.keys;
  const R per_unit = 1 / unit;
  const auto length_of = [=](uint32_t key) { return radius - keys.score(key); };

  // As in delta-stepping, only objects within a threshold are expanded, and it advances when the
  // frontier runs low. So few objects are expanded before their distance is final.
  constexpr int kSmallFrontier = 64;
  int threshold = 0;
  int reach = radius;  // Where the search ends.
  bool from_roots = true;
  for (int frontier = auction.unassigned_count; frontier > 0 || threshold < reach;) {
    if (frontier > 0) {
      team.relax(state, state.unassigned, frontier, [&](int bidder) {
        const int distance = from_roots ? 0 : state.distance(state.assignment[bidder]);
        const R own = from_roots ? state.min_reduced_cost(bidder) : state.own_reduced_cost(bidder);
        const R limit = own + static_cast<R>(reach - distance) * unit;
        return Edges<State>{state, keys, radius, per_unit, bidder, distance, own, limit};
      });
    }
    from_roots = false;
    auction.work += frontier + auction.kBarrierCost;
    if (frontier <= kSmallFrontier) threshold = smaller(threshold + 1 + threshold / 16, reach);

    // The owners of the objects whose distance fell are the next frontier.
    frontier = team.for_each_where(
        state.size,
        [=](int object) {
          return length_of(state.winners[object]) < smaller(state.distance(object), threshold + 1);
        },
        [&](int object) {
          const uint32_t key = state.winners[object];
          const int owner = state.owners[object];
          state.distance(object) = length_of(key);
          if (owner == kNoOwner) return team.atomic_max(state.nearest_end, key);
          state.unassigned[team.count()] = owner;
        });
    // Once there is a path, the search goes on only for those that are not much longer.
    reach = smaller(radius, larger(threshold, 3 * length_of(*state.nearest_end) + 8));
    // Keeps the next step from raising `nearest_end` while slow threads still read it.
    if (frontier == 0) team.for_each(0, [](int /*none*/) {});
  }
}

// The dual update when no path was found. Prices rise by the whole radius, and scans then show by
// how much that was too far for the objects that the search could not see. That much is undone.
template <typename Team, typename State, typename R>
POINTOPS_INLINE void raise_enclosed_prices(Auction<Team, State>& auction, R unit) {
  Team& team = auction.team;
  const State& state = auction.state;
  const auto rise = [&](int object) {
    return static_cast<R>(larger(auction.keys.score(state.winners[object]), 0)) * unit;
  };

  team.for_each(state.size, [&](int object) { state.price(object) += rise(object); });
  auction.find_min_reduced_costs(nullptr, state.size);
  const R excess = team.max(state.size, [&](int bidder) {
    return state.is_assigned(bidder) ? state.slack(bidder) - 2 * unit : 0;
  });
  team.for_each(state.size, [&](int i) {
    if (excess > 0) {
      state.price(i) = larger(state.price(i) - smaller(rise(i), excess), R{0});
      state.floors[i] = -kInfinity<R>;
    }
    state.winners[i] = 0;
  });
  auction.update_min_prices();
}

// Assigns every bidder that has an unowned object in its tree, updates the prices, and returns
// whether there was any such bidder. The search radius is a reduced cost.
template <typename Team, typename State, typename R>
POINTOPS_INLINE bool augment(Auction<Team, State>& auction, R search_radius) {
  Team& team = auction.team;
  const State& state = auction.state;
  const ArgmaxKeys& keys = auction.keys;

  // The unit is epsilon, unless distances would then not fit a key's score.
  const R unit = larger(auction.epsilon, search_radius / static_cast<R>(keys.max_score()));
  const int radius = static_cast<int>(smaller(search_radius / unit, R(keys.max_score())));
  auto* const path_ends = reinterpret_cast<uint32_t*>(state.temporary);
  auction.find_min_reduced_costs(state.unassigned, auction.unassigned_count);
  team.for_each(state.size, [&](int i) {
    state.distance(i) = radius + 1;  // The length that a key of 0 stands for.
    path_ends[i] = 0;
    if (i == 0) *state.nearest_end = 0;
  });
  find_shortest_paths(auction, unit, radius);

  // Each root takes the nearest unowned object in its tree as the end of its path.
  const auto predecessor = [&](int object) { return keys.index(state.winners[object]); };
  const auto root_of = [&](int object) {
    int bidder = predecessor(object);
    while (state.is_assigned(bidder)) bidder = predecessor(state.assignment[bidder]);
    return bidder;
  };
  team.for_each_where(
      state.size,
      [&](int object) {
        return state.owners[object] == kNoOwner && state.distance(object) <= radius;
      },
      [&](int object) {
        team.atomic_max(path_ends + root_of(object),
                        keys.pack(radius - state.distance(object), object));
      });
  const int unassigned_before = auction.unassigned_count;
  auction.unassigned_count = team.for_each(state.size, [&](int i) {
    if (!state.is_assigned(i) && path_ends[i] == 0) state.unassigned[team.count()] = i;
  });
  if (auction.unassigned_count == unassigned_before) {
    raise_enclosed_prices(auction, unit);
    return false;
  }

  // One thread walks each path back from its end, and moves every bidder on it.
  team.for_each_where(
      state.size, [&](int root) { return path_ends[root] != 0; },
      [&](int root) {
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
  const R longest = team.max(state.size, [&](int root) {
    return static_cast<R>(path_ends[root] == 0 ? 0 : radius - keys.score(path_ends[root]));
  });
  team.for_each(state.size, [&](int object) {
    state.price(object) += larger(longest - static_cast<R>(state.distance(object)), R{0}) * unit;
    state.winners[object] = 0;
  });
  return true;
}

}  // namespace pointops::auction
