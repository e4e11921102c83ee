// One warp's depth-first search of the BVH of sites.h, best child first. A lane takes each child of
// a node, and lane i holds the site of the i-th least rank so far.
#pragma once

#include "core/warp.cuh"
#include "ops/emd/transport/sites.h"

namespace pointops::transport {

static_assert(kFanOut == kWarpSize);

class SiteSearch {
 public:
  __device__ SiteSearch(const Sites& sites, const Query& query) : sites_(sites), query_(query) {}

  __device__ double run() {
    visit<kLevels - 1>(0, sites_.top_level());
    if (query_.found != nullptr && lane_index() < query_.count) query_.found[lane_index()] = site_;
    return warp_min(least_);
  }

 private:
  // Visits the nodes of a level that have this parent.
  template <int kLevel>
  __device__ void visit(int parent, int top_level) {
    if constexpr (kLevel == 0) {
      const double value = evaluate(0, parent);
      const double rank = query_.rank(value, parent * kFanOut + lane_index());
      least_ = min(least_, value);
      for (unsigned rest = ballot(rank < limit_); rest != 0; rest &= ballot(rank < limit_)) {
        const int lane = pop_lane(rest);
        insert(shuffle(rank, lane), parent * kFanOut + lane);
      }
    } else {
      // Above the top level, the first lane stands for all the sites.
      double bound = kLevel <= top_level ? evaluate(kLevel, parent)
                     : lane_index() == 0 ? -kInfinity<double>
                                         : kInfinity<double>;
      for (double best = warp_min(bound); best < limit_; best = warp_min(bound)) {
        const int lane = lowest_bit(ballot(bound == best));
        if (lane_index() == lane) bound = kInfinity<double>;
        visit<kLevel - 1>(parent * kFanOut + lane, top_level);
      }
    }
  }

  // The value of this lane's site, or the bound of its node.
  __device__ double evaluate(int level, int parent) const {
    if (parent * kFanOut + lane_index() >= sites_.count(level)) return kInfinity<double>;
    const int high = level == 0 ? 0 : sites_.dims * kFanOut;
    const double* field = sites_.levels[level].group(parent) + lane_index();
    double sum = 0;
    for (int axis = 0; axis < sites_.dims; ++axis, field += kFanOut) {
      const double from = query_.point[axis * kFanOut];
      const double to_low = *field - from;
      sum = add_axis(sum, level == 0 ? to_low : max(max(to_low, from - field[high]), 0.0));
    }
    return (query_.squared ? sum : sqrt(sum)) - field[high];
  }

  __device__ void insert(double rank, int site) {
    const double rank_before = shuffle_up(rank_);
    const int site_before = shuffle_up(site_);
    if (rank_ > rank) {
      const bool shifts = lane_index() > 0 && rank_before > rank;
      rank_ = shifts ? rank_before : rank;
      site_ = shifts ? site_before : site;
    }
    limit_ = shuffle(rank_, query_.count - 1);
  }

  const Sites& sites_;
  const Query query_;
  double rank_ = kInfinity<double>;
  int site_ = -1;
  double limit_ = kInfinity<double>;  // The last rank that is wanted.
  double least_ = kInfinity<double>;  // Of the values that this lane has seen.
};

}  // namespace pointops::transport
