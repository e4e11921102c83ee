// Bidding in the Jacobi form of the auction: all unassigned bidders bid at once, against the same
// prices, and each object goes to its highest bid.
//
// A bid is a price increment: the second-best reduced cost, minus that of the chosen object, plus
// epsilon. It leaves the bidder with a slack of at most epsilon whichever bid wins, so bids can be
// compared after quantising them. Each sale raises a price by about epsilon or more, so contested
// objects get more expensive until their bidders turn to unowned ones.
#pragma once

#include "ops/emd/auction/auction.h"

namespace pointops::auction {

template <typename Team, typename State>
POINTOPS_INLINE void bid_one_round(Auction<Team, State>& auction) {
  using R = typename State::Real;
  Team& team = auction.team;
  State& state = auction.state;
  const ArgmaxKeys& keys = auction.keys;

  // A cap on bids bounds their keys' scores.
  const R max_increment = auction.epsilon * 16;
  const R score_per_increment = static_cast<R>(keys.max_score()) / max_increment;
  const auto key_of = [&](R increment, int bidder) {
    const R score = smaller(increment * score_per_increment, R(keys.max_score()));
    return keys.pack(static_cast<int>(score), bidder);
  };

  // Each bidder bids for its best object. One that is stale bids nothing.
  const int bidder_count = auction.unassigned_count;
  const int stale_count = team.for_each_choice(
      state, state.unassigned, bidder_count, [&](int bidder, Choice<R> choice) {
        const R floor = state.floors[bidder];
        if (choice.reduced_cost > floor) {
          state.increment(bidder) = 0;
          state.stale[team.count()] = bidder;
          return;
        }
        const R margin = smaller(choice.second_best, floor) - choice.reduced_cost;
        // An increment that is lost to rounding would let two bidders evict each other for ever.
        const R increment = larger(smaller(margin + auction.epsilon, max_increment),
                                   choice.reduced_cost * auction.kRoundoff);
        state.assignment[bidder] = choice.object;
        state.increment(bidder) = increment;
        team.atomic_max(state.winners + choice.object, key_of(increment, bidder));
      });
  auction.work += bidder_count - stale_count + auction.kBarrierCost;

  // Winners take their objects. Losers and evicted owners make up the next round's list.
  auction.unassigned_count = team.for_each(bidder_count, [&](int i) {
    const int bidder = state.unassigned[i];
    const int object = state.assignment[bidder];
    const R increment = state.increment(bidder);
    int loser = bidder;
    if (increment > 0 && team.clear_if_equal(state.winners + object, key_of(increment, bidder))) {
      loser = state.owners[object];
      state.owners[object] = bidder;
      state.price(object) += increment;
    }
    if (loser != kNoOwner) state.temporary[team.count()] = loser;
  });
  int* const next = state.temporary;
  state.temporary = state.unassigned;
  state.unassigned = next;

  // A scan takes several times as long as a round, so stale bidders wait until they are half of
  // all.
  if (2 * stale_count >= bidder_count) auction.scan_stale(stale_count);
}

// Bids until at most `max_unassigned` bidders are left, or for `max_rounds`.
template <typename Team, typename State>
POINTOPS_INLINE void bid_until(Auction<Team, State>& auction, int max_unassigned, int max_rounds) {
  for (int round = 0;
       round < max_rounds && auction.unassigned_count > max_unassigned && auction.may_work();
       ++round) {
    bid_one_round(auction);
  }
}

}  // namespace pointops::auction
