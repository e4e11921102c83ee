// A depth-first search of the BVH of sites.h, best child first, as in search.cuh.

#include "geometry/metric_simd.h"

class SiteSearch {
  static constexpr int kFanOut = transport::kFanOut;
  static constexpr int kWidth = kLanes<double>;
  static constexpr int kParts = kFanOut / kWidth;

 public:
  SiteSearch(const transport::Sites& sites, const transport::Query& query)
      : sites_(sites), query_(query) {
    std::fill_n(ranks_, transport::kMaxFound, kInfinity<double>);
    std::fill_n(found_, transport::kMaxFound, -1);
  }

  double run() {
    visit(sites_.top_level(), 0);
    if (query_.found != nullptr) std::copy_n(found_, query_.count, query_.found);
    return least_;
  }

 private:
  // Visits the nodes of a level that have this parent. NOLINTNEXTLINE(misc-no-recursion)
  void visit(int level, int parent) {
    if (level == 0) return visit_sites(parent);
    double bounds[kFanOut];
    uint32_t rest = evaluate<true>(level, parent, bounds);
    while (rest != 0) {
      int best = lowest_bit(rest);
      for (uint32_t others = rest & (rest - 1); others != 0; others &= others - 1) {
        best = bounds[lowest_bit(others)] < bounds[best] ? lowest_bit(others) : best;
      }
      visit(level - 1, parent * kFanOut + best);
      rest &= ~(1U << best) & below_limit(bounds);
    }
  }

  POINTOPS_INLINE void visit_sites(int parent) {
    double values[kFanOut];
    for (uint32_t rest = evaluate<false>(0, parent, values); rest != 0; rest &= rest - 1) {
      const double value = values[lowest_bit(rest)];
      const int site = parent * kFanOut + lowest_bit(rest);
      const double rank = query_.rank(value, site);
      least_ = std::min(least_, value);
      if (rank >= limit_) continue;
      int place = query_.count - 1;
      for (; place > 0 && ranks_[place - 1] > rank; --place) {
        ranks_[place] = ranks_[place - 1];
        found_[place] = found_[place - 1];
      }
      ranks_[place] = rank;
      found_[place] = site;
      limit_ = ranks_[query_.count - 1];
    }
  }

  // Writes the values of 32 sites or the bounds of 32 nodes, and returns those below the limit.
  template <bool kBoxes>
  POINTOPS_INLINE uint32_t evaluate(int level, int parent, double* values) const {
    const int high = kBoxes ? sites_.dims * kFanOut : 0;
    const double* field = sites_.levels[level].group(parent);
    Vec<double> sums[kParts] = {};
    for (int axis = 0; axis < sites_.dims; ++axis, field += kFanOut) {
      const double from = query_.point[int64_t{axis} * kFanOut];
      POINTOPS_UNROLL
      for (int64_t part = 0; part < kParts; ++part) {
        const Vec<double> to_low = load(field + part * kWidth) - from;
        sums[part] = add_axis(
            sums[part], kBoxes ? gap(to_low, from - load(field + high + part * kWidth)) : to_low);
      }
    }
    POINTOPS_UNROLL
    for (int64_t part = 0; part < kParts; ++part) {
      const Vec<double> cost = query_.squared ? sums[part] : sqrt(sums[part]);
      store(values + part * kWidth, cost - load(field + high + part * kWidth));
    }
    const int count = std::min(sites_.count(level) - parent * kFanOut, kFanOut);
    return below_limit(values) & static_cast<uint32_t>((uint64_t{1} << count) - 1);
  }

  POINTOPS_INLINE uint32_t below_limit(const double* values) const {
    uint32_t lanes = 0;
    POINTOPS_UNROLL
    for (int first = 0; first < kFanOut; first += kWidth) {
      lanes |= movemask(load(values + first) < limit_) << first;
    }
    return lanes;
  }

  const transport::Sites& sites_;
  const transport::Query query_;
  double ranks_[transport::kMaxFound];  // Rising.
  int found_[transport::kMaxFound];
  double limit_ = kInfinity<double>;  // The last rank that is wanted.
  double least_ = kInfinity<double>;
};
