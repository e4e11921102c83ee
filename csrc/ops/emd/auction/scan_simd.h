// The scan of the objects for one bidder, as in scan.cuh. A few vectors, called parts, stand for
// the 32 lanes of a warp.

#include "geometry/metric_simd.h"

template <typename R, int kDims>
class Scan {
  static constexpr int kLeafSize = auction::kLeafSize;
  static constexpr int kVectorsPerLeaf = kLeafSize / kLanes<R>;

 public:
  Scan(const auction::State<R, kDims>& state, int bidder, int64_t& leaves_read)
      : state_(state), bidder_(bidder), from_(state.coords_of(bidder)), leaves_read_(leaves_read) {}

  auction::BestObject<R> find_best(auction::BidTolerance<R> tolerance) const {
    // The leaf of the bidder's last object is likely to be good still, and gives a tight limit.
    const int hint = state_.assignment[bidder_] / kLeafSize;
    Vec<R> hinted[kVectorsPerLeaf];
    for (int part = 0; part < kVectorsPerLeaf; ++part) hinted[part] = reduced_costs(hint, part);
    const R hint_best = least_of(hinted);
    for (Vec<R>& part : hinted) part = part > hint_best ? part : splat(kInfinity<R>);
    const R limit = tolerance.scan_limit(hint_best, least_of(hinted));

    // Each lane keeps the best two of the objects that it sees.
    Vec<R> best[kVectorsPerLeaf], second[kVectorsPerLeaf];
    Ints<R> leaves[kVectorsPerLeaf] = {};
    for (int part = 0; part < kVectorsPerLeaf; ++part)
      best[part] = second[part] = splat(kInfinity<R>);
    for_each_leaf(limit, [&](int leaf) {
      POINTOPS_UNROLL
      for (int part = 0; part < kVectorsPerLeaf; ++part) {
        const Vec<R> found = reduced_costs(leaf, part);
        leaves[part] = found < best[part] ? splat<IntLike<R>>(leaf) : leaves[part];
        keep_two(found, best[part], second[part]);
      }
    });

    const R lowest = least_of(best);
    uint32_t tied_lanes = 0;
    for (int part = 0; part < kVectorsPerLeaf; ++part) {
      tied_lanes |= movemask(best[part] <= lowest + tolerance.tie_width) << part * kLanes<R>;
    }
    const int in_leaf = auction::break_tie(tied_lanes, bidder_);
    const int part = in_leaf / kLanes<R>;
    const int lane = in_leaf % kLanes<R>;
    const R chosen = best[part][lane];
    best[part][lane] = second[part][lane];
    return {static_cast<int>(leaves[part][lane]) * kLeafSize + in_leaf, chosen,
            std::min(least_of(best), lowest + tolerance.max_margin)};
  }

  template <typename Visit>
  void for_each_within(R limit, Visit& visit) const {
    for_each_leaf(limit, [&](int leaf) {
      for (int part = 0; part < kVectorsPerLeaf; ++part) {
        const Vec<R> found = reduced_costs(leaf, part);
        for (uint32_t rest = movemask(found <= limit); rest != 0; rest &= rest - 1) {
          visit(leaf * kLeafSize + part * kLanes<R> + lowest_bit(rest), found[lowest_bit(rest)]);
        }
      }
    });
  }

 private:
  POINTOPS_INLINE static void keep_two(Vec<R> found, Vec<R>& best, Vec<R>& second) {
    second = min(second, max(best, found));
    best = min(best, found);
  }

  POINTOPS_INLINE static R least_of(const Vec<R> (&values)[kVectorsPerLeaf]) {
    Vec<R> least = values[0];
    for (int part = 1; part < kVectorsPerLeaf; ++part) least = min(least, values[part]);
    return lane_min(least);
  }

  POINTOPS_INLINE Vec<R> reduced_costs(int leaf, int part) const {
    const R* field = state_.objects.group(leaf) + part * kLanes<R>;
    Vec<R> sum{};
    for (int axis = 0; axis < state_.axes(); ++axis, field += kLeafSize) {
      sum = add_axis(sum, from_[axis] - load(field));
    }
    return (state_.squared ? sum : sqrt(sum)) + load(field);
  }

  // Calls `visit(leaf)` if the cost to the leaf's AABB plus its least price is within the limit.
  template <typename Visit>
  POINTOPS_INLINE void for_each_leaf(R limit, Visit visit) const {
    const int high = state_.axes() * kLeafSize;
    for (int first = 0; first < state_.leaves; first += kLeafSize) {
      uint32_t candidates = 0;
      for (int lane = 0; lane < kLeafSize; lane += kLanes<R>) {
        const R* field = &state_.bounds(first + lane, 0);
        Vec<R> sum{};
        for (int axis = 0; axis < state_.axes(); ++axis, field += kLeafSize) {
          sum = add_axis(sum, gap(load(field) - from_[axis], from_[axis] - load(field + high)));
        }
        candidates |= movemask((state_.squared ? sum : sqrt(sum)) + load(field + high) <= limit)
                      << lane;
      }
      for (; candidates != 0 && first + lowest_bit(candidates) < state_.leaves;
           candidates &= candidates - 1) {
        visit(first + lowest_bit(candidates));
        ++leaves_read_;
      }
    }
  }

  const auction::State<R, kDims>& state_;
  const int bidder_;
  const R* const from_;
  int64_t& leaves_read_;
};
