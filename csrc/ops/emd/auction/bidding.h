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

  const BidTolerance<R> tolerance{/*tie_width=*/auction.epsilon / 8,
                                  /*max_margin=*/auction.epsilon * 4};
  const R max_increment = tolerance.max_margin + auction.epsilon;
  const R score_per_increment = static_cast<R>(keys.max_score()) / max_increment;
  const auto key_of = [&](R increment, int bidder) {
    const R score = smaller(increment * score_per_increment, R(keys.max_score()));
    return keys.pack(static_cast<int>(score), bidder);
  };

  // Each bidder bids for its best object.
  team.for_each_bidder(state.unassigned, auction.unassigned_count, [&](int bidder) {
    const BestObject<R> best = team.find_best(state, bidder, tolerance);
    if (!team.is_writer()) return;
    // An increment that is lost to rounding would let two bidders evict each other for ever.
    const R increment = larger(best.second_best - best.reduced_cost + auction.epsilon,
                               best.reduced_cost * auction.kRoundoff);
    team.store(state.assignment + bidder, best.object);
    team.store(&state.increment(bidder), increment);
    team.store_max(state.winners + best.object, key_of(increment, bidder));
  });
  auction.work += auction.unassigned_count + auction.kBarrierCost;

  // Winners take their objects. Losers and evicted owners make up the next round's list.
  auction.unassigned_count = team.for_each(auction.unassigned_count, [&](int i) {
    const int bidder = state.unassigned[i];
    const int object = state.assignment[bidder];
    const R increment = state.increment(bidder);
    int loser = bidder;
    if (team.clear_if_equal(state.winners + object, key_of(increment, bidder))) {
      loser = state.owners[object];
      state.owners[object] = bidder;
      state.price(object) += increment;
    }
    if (loser != kNoOwner) state.temporary[team.count()] = loser;
  });
  int* const next = state.temporary;
  state.temporary = state.unassigned;
  state.unassigned = next;
}

// Bids until at most `max_unassigned` bidders are left, or for `max_rounds`.
template <typename Team, typename State>
POINTOPS_INLINE void bid_until(Auction<Team, State>& auction, int max_unassigned, int max_rounds) {
  for (int round = 0, bids = 0; round < max_rounds && auction.unassigned_count > max_unassigned;
       ++round) {
    if (!auction.may_work()) return;
    bids += auction.unassigned_count;
    bid_one_round(auction);
    // Updating the leaves reads every price, so it waits for as many bids as there are objects.
    if (bids < auction.state.size) continue;
    auction.update_min_prices();
    bids = 0;
  }
}

}  // namespace pointops::auction
