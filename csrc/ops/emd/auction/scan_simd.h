// One bidder's candidates: their reduced costs, and the scan of all objects that replaces them.

#include "geometry/metric_simd.h"

template <typename R, int kDims>
class Bidder {
  static constexpr int kLeafSize = auction::kLeafSize;
  static constexpr int kCandidates = auction::kCandidates;
  static constexpr int kParts = kCandidates / kLanes<R>;  // The vectors that hold the candidates.
  static constexpr int kMaxFound = 2 * kLeafSize;

 public:
  // `costs` holds those of all bidders' candidates, which spares a bid gathering coordinates.
  Bidder(const auction::State<R, kDims, int>& state, R* costs, int bidder)
      : state_(state),
        bidder_(bidder),
        from_(&state.bidders(bidder, 0)),
        candidates_(state.candidates_of(bidder)),
        costs_(costs + bidder * kCandidates) {}

  // Writes the candidates' reduced costs, and returns a bit for each that is within the limit.
  uint32_t find_within(R limit, R* found) const {
    uint32_t slots = 0;
    for (int part = 0; part < kParts; ++part) {
      const Vec<R> values = of_candidates(part);
      store(found + part * kLanes<R>, values);
      slots |= movemask(values <= limit) << part * kLanes<R>;
    }
    return slots;
  }

  auction::Choice<R> choose() const {
    Vec<R> found[kParts];
    for (int part = 0; part < kParts; ++part) found[part] = of_candidates(part);
    const R best = least_of(found);
    uint32_t tied = 0;
    for (int part = 0; part < kParts; ++part) {
      tied |= movemask(found[part] == best) << part * kLanes<R>;
      found[part] = found[part] == best ? splat(kInfinity<R>) : found[part];
    }
    return {candidates_[lowest_bit(tied)], best, (tied & (tied - 1)) != 0 ? best : least_of(found)};
  }

  // Returns the number of leaves that it read.
  int scan() const {
    // The new candidates are no worse than the worst of any list. For a first scan, that of the
    // previous bidder is usually better than the guess.
    Found found;
    found.limit = worst_of(candidates_);
    if (bidder_ > 0 && state_.floors[bidder_] == -kInfinity<R>) {
      found.limit = std::min(found.limit, worst_of(candidates_ - kCandidates));
    }

    int leaves_read = 0;
    const auto visit = [&](int leaf) {
      ++leaves_read;
      POINTOPS_UNROLL
      for (int first = 0; first < kLeafSize; first += kLanes<R>) {
        const R* fields = state_.objects.group(leaf) + first;
        const auto read = [&](int field) { return load(fields + field * kLeafSize); };
        found.add(costs_from(read) + read(state_.axes()), leaf * kLeafSize + first);
      }
      if (found.count > kMaxFound - kLeafSize) found.keep_best();
    };
    for (int first = 0; first < state_.leaves(); first += kLeafSize) {
      for (uint32_t leaves = leaves_within(first, found.limit);
           leaves != 0 && first + lowest_bit(leaves) < state_.leaves(); leaves &= leaves - 1) {
        visit(first + lowest_bit(leaves));
      }
    }
    found.keep_best();
    for (int rank = 0; rank < kCandidates; ++rank) {
      candidates_[auction::slot_of_candidate(bidder_, rank)] =
          static_cast<int>(found.objects[rank]);
    }
    for (int part = 0; part < kParts; ++part) {
      store(costs_ + part * kLanes<R>, costs_of(candidates_ + part * kLanes<R>));
    }
    state_.floors[bidder_] = found.limit;
    state_.min_reduced_cost(bidder_) = found.values[0];
    return leaves_read;
  }

 private:
  // The objects seen so far whose reduced costs are within the limit.
  struct Found {
    R values[kMaxFound + kLanes<R>];
    IntLike<R> objects[kMaxFound + kLanes<R>];
    int count = 0;
    R limit;
    bool is_full = false;  // Whether ties with the limit are of no use any more.

    POINTOPS_INLINE void add(Vec<R> seen, int first_object) {
      const uint32_t lanes = movemask(is_full ? seen < limit : seen <= limit);
      store(values + count, compress(seen, lanes));
      store(objects + count, compress(lane_numbers<R>() + first_object, lanes));
      count += count_bits(lanes);
    }

    // Keeps the best kCandidates in order, and lowers the limit to the next. It sorts by counting
    // the lower values, which takes no branch.
    void keep_best() {
      IntLike<R> lower[kMaxFound];
      for (int first = 0; first < count; first += kLanes<R>) {
        const Vec<R> own = load(values + first);
        Ints<R> ranks{};
        for (int i = 0; i < count; ++i) ranks = own > values[i] ? ranks + 1 : ranks;
        store(lower + first, ranks);
      }
      R sorted_values[kMaxFound];
      IntLike<R> sorted_objects[kMaxFound];
      uint8_t ties[kMaxFound] = {};
      for (int i = 0; i < count; ++i) {
        const auto rank = lower[i] + ties[lower[i]]++;
        sorted_values[rank] = values[i];
        sorted_objects[rank] = objects[i];
      }
      if (count > kCandidates) limit = sorted_values[kCandidates];
      is_full = true;
      count = kCandidates;
      std::copy_n(sorted_values, kCandidates, values);
      std::copy_n(sorted_objects, kCandidates, objects);
    }
  };

  POINTOPS_INLINE static R least_of(const Vec<R> (&values)[kParts]) {
    Vec<R> least = values[0];
    for (int part = 1; part < kParts; ++part) least = min(least, values[part]);
    return lane_min(least);
  }

  // `read(axis)` gives a coordinate of some objects.
  template <typename Read>
  POINTOPS_INLINE Vec<R> costs_from(Read read) const {
    Vec<R> sum{};
    for (int axis = 0; axis < state_.axes(); ++axis) {
      sum = add_axis(sum, from_[int64_t{axis} * kLeafSize] - read(axis));
    }
    return state_.squared ? sum : sqrt(sum);
  }

  POINTOPS_INLINE Vec<R> gather(const int* objects, int field) const {
    Vec<R> values{};
    POINTOPS_UNROLL
    for (int lane = 0; lane < kLanes<R>; ++lane) {
      const unsigned object = objects[lane];
      values[lane] =
          state_.objects.values[object + object / kLeafSize * (kLeafSize * state_.axes()) +
                                field * kLeafSize];
    }
    return values;
  }

  POINTOPS_INLINE Vec<R> costs_of(const int* objects) const {
    return costs_from([&](int axis) { return gather(objects, axis); });
  }

  POINTOPS_INLINE Vec<R> of_candidates(int part) const {
    return load(costs_ + part * kLanes<R>) + gather(candidates_ + part * kLanes<R>, state_.axes());
  }

  // The highest reduced cost in a list of candidates.
  POINTOPS_INLINE R worst_of(const int* list) const {
    Vec<R> worst = splat(-kInfinity<R>);
    for (const int* objects = list; objects < list + kCandidates; objects += kLanes<R>) {
      worst = max(worst, costs_of(objects) + gather(objects, state_.axes()));
    }
    return lane_max(worst);
  }

  // Of 32 leaves, those for which the cost to the AABB plus the least price is within the limit.
  POINTOPS_INLINE uint32_t leaves_within(int first, R limit) const {
    const int high = state_.axes() * kLeafSize;
    uint32_t leaves = 0;
    for (int lane = 0; lane < kLeafSize; lane += kLanes<R>) {
      const R* field = &state_.bounds(first + lane, 0);
      Vec<R> sum{};
      for (int axis = 0; axis < state_.axes(); ++axis, field += kLeafSize) {
        const R from = from_[int64_t{axis} * kLeafSize];
        sum = add_axis(sum, gap(load(field) - from, from - load(field + high)));
      }
      leaves |= movemask((state_.squared ? sum : sqrt(sum)) + load(field + high) <= limit) << lane;
    }
    return leaves;
  }

  const auction::State<R, kDims, int>& state_;
  const int bidder_;
  const R* const from_;
  int* const candidates_;
  R* const costs_;
};
