// A bidder's scans of a market. A lane holds one place of a leaf, or one leaf's bound.

#include "geometry/metric_simd.h"

template <typename R, int kDims>
class Scan {
  static constexpr int kLeaf = certified::kLeaf;
  static constexpr int kParts = kLeaf / kLanes<R>;

 public:
  Scan(const certified::Market<R, kDims>& market, int bidder)
      : market_(market), bidder_(bidder), from_(market.position(bidder)) {}

  certified::Choice<R> choose(certified::Taste<R> taste) const {
    const int hint = market_.wishes[bidder_] / kLeaf;
    Vec<R> nearby[kParts];
    for (int part = 0; part < kParts; ++part) nearby[part] = charges(hint, part);
    const R known = least_of(nearby);
    for (Vec<R>& part : nearby) part = part > known ? part : splat(kInfinity<R>);
    const R limit = taste.limit(known, least_of(nearby));

    Vec<R> best[kParts], second[kParts];
    Ints<R> leaves[kParts] = {};
    for (int part = 0; part < kParts; ++part) best[part] = second[part] = splat(kInfinity<R>);
    for_each_leaf(limit, [&](int leaf) {
      POINTOPS_UNROLL
      for (int part = 0; part < kParts; ++part) {
        const Vec<R> found = charges(leaf, part);
        leaves[part] = found < best[part] ? splat<IntLike<R>>(leaf) : leaves[part];
        keep_two(found, best[part], second[part]);
      }
    });

    const R lowest = least_of(best);
    uint32_t places = 0;
    for (int part = 0; part < kParts; ++part) {
      places |= movemask(best[part] <= lowest + taste.leeway) << part * kLanes<R>;
    }
    const int place = certified::first_place_from(places, bidder_);
    const int part = place / kLanes<R>;
    const int lane = place % kLanes<R>;
    const R charge = best[part][lane];
    best[part][lane] = second[part][lane];
    return {static_cast<int>(leaves[part][lane]) * kLeaf + place, charge,
            std::min(least_of(best), lowest + taste.sight)};
  }

  template <typename Visit>
  void within(R limit, Visit& visit) const {
    for_each_leaf(limit, [&](int leaf) {
      for (int part = 0; part < kParts; ++part) {
        const Vec<R> found = charges(leaf, part);
        for (uint32_t rest = movemask(found <= limit); rest != 0; rest &= rest - 1) {
          visit(leaf * kLeaf + part * kLanes<R> + lowest_bit(rest), found[lowest_bit(rest)]);
        }
      }
    });
  }

 private:
  POINTOPS_INLINE static void keep_two(Vec<R> found, Vec<R>& best, Vec<R>& second) {
    second = min(second, max(best, found));
    best = min(best, found);
  }

  POINTOPS_INLINE static R least_of(const Vec<R> (&values)[kParts]) {
    Vec<R> least = values[0];
    for (int part = 1; part < kParts; ++part) least = min(least, values[part]);
    return lane_min(least);
  }

  POINTOPS_INLINE Vec<R> charges(int leaf, int part) const {
    const R* rows = market_.objects.of_run(leaf) + part * kLanes<R>;
    Vec<R> sum{};
    for (int axis = 0; axis < market_.axes(); ++axis, rows += kLeaf) {
      sum = add_axis(sum, from_[axis] - load(rows));
    }
    return (market_.squared ? sum : sqrt(sum)) + load(rows);
  }

  template <typename Visit>
  POINTOPS_INLINE void for_each_leaf(R limit, Visit visit) const {
    const int high = market_.axes() * kLeaf;
    for (int first = 0; first < market_.leaves; first += kLeaf) {
      uint32_t near = 0;
      for (int lane = 0; lane < kLeaf; lane += kLanes<R>) {
        const R* rows = &market_.bounds(first + lane, 0);
        Vec<R> sum{};
        for (int axis = 0; axis < market_.axes(); ++axis, rows += kLeaf) {
          sum = add_axis(sum, gap(load(rows) - from_[axis], from_[axis] - load(rows + high)));
        }
        near |= movemask((market_.squared ? sum : sqrt(sum)) + load(rows + high) <= limit) << lane;
      }
      for (; near != 0 && first + lowest_bit(near) < market_.leaves; near &= near - 1) {
        visit(first + lowest_bit(near));
      }
    }
  }

  const certified::Market<R, kDims>& market_;
  const int bidder_;
  const R* const from_;
};
