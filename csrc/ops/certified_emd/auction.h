// Bertsekas's auction with epsilon scaling, finished by shortest augmenting paths.
//
// Whatever the prices, the bidders' least charges minus all prices sum to a lower bound on any
// matching's cost. A matching exceeds it by its slack: what bidders pay above their least charge.
// Bidding keeps each bidder's slack within epsilon, which shrinks until the gap is small enough.
//
// All waiting bidders bid at once, and no step depends on the order of its items, so results
// repeat exactly. The team offers:
//
//   each(n, f)                   runs f(0) to f(n - 1), and returns how many items were pushed
//   sum(n, f)                    adds those up
//   each_scan(list, n, f)        runs f on n bidders: the list's, or 0 to n - 1 without one
//   claim(word, value)           keeps the larger value
//
// inside `each`:
//
//   push(list, item)             appends to the step's one list
//   collect(word, value)         clears the word if it has that value, and says whether it had
//
// and inside `each_scan`:
//
//   choose(market, bidder, taste)
//   within(market, bidder, limit, g)   calls g(object, charge) for every charge up to the limit
//   leads()                      is true for the threads that write the scan's result, with
//   put(place, value)            which writes to the market, and
//   put_claim(word, value)       which claims
#pragma once

#include "ops/certified_emd/market.h"

namespace pointops::certified {

template <typename Team, typename Market>
class Auction {
  using R = typename Market::Real;

  static constexpr R kRounding = std::numeric_limits<R>::epsilon();
  static constexpr int kMaxPhases = 300;
  static constexpr int kScansPerPoint = 4096;  // The limit on work.
  static constexpr int kRoundsPerDoubling = 64;
  static constexpr int kRoundsOfAWar = 512;
  static constexpr int kFewBidders = 16;
  static constexpr int kUnreached = std::numeric_limits<int>::max();

 public:
  // `offset` is a cost for each bidder that the market leaves out. It counts towards the tolerance.
  POINTOPS_INLINE Auction(Team& team, const Market& market, double offset, double tolerance)
      : team_(team),
        market_(market),
        offset_(offset),
        tolerance_(tolerance * 0.98),  // The rest is for rounding.
        index_bits_(bits_for(market.size)) {}

  // Leaves a permutation in `wishes`, and returns a lower bound on the mean cost, offset included.
  POINTOPS_INLINE double run() {
    team_.each(market_.size, [&](int i) {
      market_.wishes[i] = market_.owners[i] = i;
      market_.claims[i] = 0;
    });
    team_.each(market_.leaves, [&](int leaf) { market_.bound(leaf); });

    bool opens = true;
    double first_cost = 0;  // Of the matching that the opening gave up.
    for (int phase = 0; phase < kMaxPhases && has_budget(); ++phase) {
      const Audit audit = take_audit();
      const double allowed = tolerance_ * lower_;
      if (waiting_ == 0 && audit.slack <= allowed) break;
      // The bound leaps when a bidder that has waited long turns out to cost most of it.
      if (epsilon_ < allowed / 8) set_epsilon(allowed / 2);

      const bool too_fine = !opens && epsilon_ < 4 * kRounding * audit.charge;
      if (too_fine && waiting_ == 0) {
        // Prices are too high to tell the costs apart. From a far better matching they stay lower.
        if (audit.cost > first_cost / 1024) break;
        team_.each(market_.size, [&](int object) { market_.price(object) = 0; });
        opens = true;
        continue;
      }
      const bool completes = waiting_ > 0 && (audit.slack <= 0.9 * allowed || too_fine);
      if (opens) {
        first_cost = audit.cost;
        open(audit);
      } else if (!completes) {
        // Slack is about proportional to epsilon, so the last step can be a small one.
        set_epsilon(epsilon_ * larger(0.25, 0.7 * smaller(allowed / audit.slack, 1.0)));
        release();
      }
      // The last few bidders take most of the time, so they wait for the last phase.
      settle(completes ? 0 : smaller(kFewBidders, market_.size / 32), opens ? first_cost : 0);
      opens = false;
    }
    if (waiting_ > 0) hand_out_the_rest();
    return lower_;
  }

 private:
  // Means over the bidders.
  struct Audit {
    double charge;
    double slack;
    double cost;  // Only if nobody waits.
  };

  POINTOPS_INLINE bool has_budget() const {
    return scans_ < int64_t{kScansPerPoint} * (market_.size + 1024);
  }

  // Few digits, so that the order of a sum seldom shows in it.
  POINTOPS_INLINE void set_epsilon(double value) {
    int exponent = 0;
    const double fraction = std::frexp(value, &exponent);
    epsilon_ = larger(static_cast<R>(std::ldexp(std::floor(fraction * 16) / 16, exponent)),
                      std::numeric_limits<R>::min());
  }

  POINTOPS_INLINE R held_charge(int bidder) const {
    return market_.charge(market_.position(bidder), market_.wishes[bidder]);
  }

  POINTOPS_INLINE void raise_floors() {
    team_.each(market_.leaves, [&](int leaf) { market_.raise_floor(leaf); });
  }

  POINTOPS_INLINE void find_least_charges(const int* bidders, int count) {
    raise_floors();
    team_.each_scan(bidders, count, [&](int bidder) {
      const R least = team_.choose(market_, bidder, {0, 0}).charge;
      if (team_.leads()) team_.put(market_.amounts + bidder, least);
    });
    scans_ += count;
  }

  // Finds every least charge, and from those the bound.
  POINTOPS_INLINE Audit take_audit() {
    const int size = market_.size;
    find_least_charges(nullptr, size);
    const double charge = team_.sum(size, [&](int i) { return market_.amounts[i]; }) / size;
    const double price = team_.sum(size, [&](int i) { return market_.price(i); }) / size;
    const double slack = team_.sum(size, [&](int i) {
      return market_.holds(i) ? held_charge(i) - market_.amounts[i] : 0;
    }) / size;
    const double cost = team_.sum(size, [&](int i) {
      return market_.cost(market_.position(i), market_.wishes[i]);
    }) / size;
    const double underflow = double{std::numeric_limits<R>::denorm_min()} * market_.dims;
    const double doubt = kRounding * charge + (market_.squared ? underflow : std::sqrt(underflow));
    lower_ = larger(lower_, offset_ + larger(charge - price - doubt, 0.0));
    return {charge, slack > 0 || cost > 0 ? slack + doubt : 0, cost};
  }

  // Epsilon starts from the mean cost of nearest neighbours and grows during the first phase, so
  // that prices stay low and keep their precision.
  POINTOPS_INLINE void open(Audit audit) {
    set_epsilon(audit.charge > 0 ? audit.charge * 8 : audit.cost * 0x1p-30);
    waiting_ = team_.each(market_.size, [&](int i) {
      market_.owners[i] = kNobody;
      team_.push(market_.waiting, i);
    });
  }

  // Bidders with more slack than epsilon give their objects back.
  POINTOPS_INLINE void release() {
    int* const list = market_.waiting + waiting_;
    team_.each(market_.size, [&](int i) {
      market_.spare[i] = market_.holds(i) && held_charge(i) - market_.amounts[i] > epsilon_;
    });
    waiting_ += team_.each(market_.size, [&](int i) {
      if (!market_.spare[i]) return;
      market_.owners[market_.wishes[i]] = kNobody;
      team_.push(list, i);
    });
  }

  // Goes on until only `goal` bidders wait. A long price war ends in a larger epsilon while that is
  // below `ceiling`, and otherwise in augmenting paths, which are also quicker for the last few.
  POINTOPS_INLINE void settle(int goal, double ceiling) {
    horizon_ = epsilon_ * 16;
    while (waiting_ > goal && has_budget()) {
      const bool may_grow = epsilon_ < ceiling;
      const int few = may_grow ? goal : larger(goal, kFewBidders);
      bid_until(few, may_grow ? kRoundsPerDoubling : kRoundsOfAWar);
      if (waiting_ <= goal) return;
      may_grow ? set_epsilon(epsilon_ * 2.0) : augment();
    }
  }

  POINTOPS_INLINE void bid_until(int goal, int rounds) {
    for (int round = 0, bids = 0; round < rounds && waiting_ > goal; ++round) {
      bids += waiting_;
      bid();
      if (bids < market_.size) continue;
      raise_floors();
      bids = 0;
    }
  }

  POINTOPS_INLINE int top_rank() const { return (1 << smaller(31 - index_bits_, 20)) - 1; }

  // The higher rank wins, then the higher index. No claim is zero.
  POINTOPS_INLINE uint32_t claim_of(int rank, int index) const {
    return static_cast<uint32_t>(rank + 1) << index_bits_ | index;
  }
  POINTOPS_INLINE int rank_in(uint32_t claim) const {
    return static_cast<int>(claim >> index_bits_) - 1;
  }
  POINTOPS_INLINE int index_in(uint32_t claim) const {
    return static_cast<int>(claim & ((1U << index_bits_) - 1));
  }

  // One round: each waiting bidder offers a rise in price, and each object takes the highest.
  POINTOPS_INLINE void bid() {
    const Taste<R> taste{epsilon_ / 8, epsilon_ * 4};
    const R highest = taste.sight + epsilon_;
    const R ranks_per_rise = static_cast<R>(top_rank()) / highest;
    const auto claim_for = [&](R rise, int bidder) {
      return claim_of(static_cast<int>(smaller(rise * ranks_per_rise, R(top_rank()))), bidder);
    };
    team_.each_scan(market_.waiting, waiting_, [&](int bidder) {
      const Choice<R> choice = team_.choose(market_, bidder, taste);
      if (!team_.leads()) return;
      // A rise that rounding would swallow could go on for ever.
      const R rise =
          larger(choice.best_other - choice.charge + epsilon_, choice.charge * kRounding);
      team_.put(market_.wishes + bidder, choice.object);
      team_.put(market_.amounts + bidder, rise);
      team_.put_claim(market_.claims + choice.object, claim_for(rise, bidder));
    });
    scans_ += waiting_ + kLeaf;
    waiting_ = team_.each(waiting_, [&](int i) {
      const int bidder = market_.waiting[i];
      const int object = market_.wishes[bidder];
      const R rise = market_.amounts[bidder];
      int loser = bidder;
      if (team_.collect(market_.claims + object, claim_for(rise, bidder))) {
        loser = market_.owners[object];
        market_.owners[object] = bidder;
        market_.price(object) += rise;
      }
      if (loser != kNobody) team_.push(market_.spare, loser);
    });
    swap_lists();
  }

  POINTOPS_INLINE void swap_lists() {
    int* const list = market_.spare;
    market_.spare = market_.waiting;
    market_.waiting = list;
  }

  // Finds each object's level: the least extra charge, in units, of a chain in which a waiting
  // bidder takes an object, whose owner takes another, and so on up to this one. Its claim names
  // the last bidder of the chain. Levels above `last` are not explored.
  POINTOPS_INLINE void explore(R unit, int last) {
    team_.each(market_.size, [&](int i) { market_.levels[i] = kUnreached; });
    find_least_charges(market_.waiting, waiting_);
    const R per_unit = 1 / unit;
    // Levels open in order, behind a gate, so that few are found twice.
    constexpr int kGateSteps = 256;
    constexpr int kNarrowFrontier = 32;
    const int pace = ceil_div(last, kGateSteps);
    for (int frontier = waiting_, gate = 0; frontier > 0 || gate < last;) {
      team_.each_scan(market_.waiting, frontier, [&](int bidder) {
        const bool holds = market_.holds(bidder);
        const int level = holds ? market_.levels[market_.wishes[bidder]] : 0;
        const R own = holds ? held_charge(bidder) : market_.amounts[bidder];
        const auto left = static_cast<R>(last - level);
        team_.within(market_, bidder, own + left * unit, [&](int object, R charge) {
          const R steps = std::ceil(larger(charge - own, R{0}) * per_unit);
          const int found = level + static_cast<int>(smaller(steps, left));
          if (found >= market_.levels[object]) return;
          team_.claim(market_.claims + object, claim_of(last - found, bidder));
        });
      });
      scans_ += frontier + kLeaf;
      if (frontier <= kNarrowFrontier) gate += pace;
      frontier = team_.each(market_.size, [&](int object) {
        const uint32_t claim = market_.claims[object];
        const int level = last - rank_in(claim);
        if (claim == 0 || level > gate || level == market_.levels[object]) return;
        market_.levels[object] = level;
        if (market_.owners[object] != kNobody) team_.push(market_.waiting, market_.owners[object]);
      });
    }
  }

  POINTOPS_INLINE int first_of_chain(int object) const {
    int bidder = index_in(market_.claims[object]);
    while (market_.holds(bidder)) bidder = index_in(market_.claims[market_.wishes[bidder]]);
    return bidder;
  }

  // Each waiting bidder whose chains reach free objects moves along the one to the nearest. Prices
  // rise by so much that those chains cost nothing extra.
  POINTOPS_INLINE void augment() {
    const R unit = larger(epsilon_, horizon_ / static_cast<R>(top_rank()));
    const int last = static_cast<int>(smaller(horizon_ / unit, R(top_rank())));
    explore(unit, last);

    auto* const ends = reinterpret_cast<uint32_t*>(market_.spare);
    team_.each(market_.size, [&](int i) { ends[i] = 0; });
    team_.each(market_.size, [&](int object) {
      const int level = market_.levels[object];
      if (level == kUnreached || market_.owners[object] != kNobody) return;
      team_.claim(ends + first_of_chain(object), claim_of(last - level, object));
    });
    const int before = waiting_;
    waiting_ = team_.each(market_.size, [&](int i) {
      if (!market_.holds(i) && ends[i] == 0) team_.push(market_.waiting, i);
    });
    team_.each(market_.size, [&](int first) {
      if (ends[first] == 0) return;
      int object = index_in(ends[first]);
      for (int bidder = kNobody; bidder != first;) {
        bidder = index_in(market_.claims[object]);
        const int given_up = market_.wishes[bidder];
        market_.owners[object] = bidder;
        market_.wishes[bidder] = object;
        object = given_up;
      }
    });
    team_.each(market_.size, [&](int object) {
      const int level = market_.levels[object];
      if (level != kUnreached) market_.price(object) += R(last - level) * unit;
      market_.claims[object] = 0;
    });
    if (waiting_ == before) horizon_ *= 2;
  }

  // When the budget is spent.
  POINTOPS_INLINE void hand_out_the_rest() {
    team_.each(1, [&](int /*only*/) {
      for (int bidder = 0, object = 0; bidder < market_.size; ++bidder) {
        if (market_.holds(bidder)) continue;
        while (market_.owners[object] != kNobody) ++object;
        market_.owners[object] = bidder;
        market_.wishes[bidder] = object;
      }
    });
  }

  Team& team_;
  Market market_;
  const double offset_;
  const double tolerance_;
  const int index_bits_;
  double lower_ = 0;
  R epsilon_ = 0;
  R horizon_ = 0;  // How much extra charge a chain may cost.
  int waiting_ = 0;
  int64_t scans_ = 0;
};

}  // namespace pointops::certified
