// The early-stopped auction of Liu et al., "Morphing and sampling network for dense point cloud
// completion" (MSN, 2020), whose numbers completion papers report as the EMD.
//
// It is Bertsekas's auction with a fixed epsilon, on unsquared distances. In each iteration, every
// unassigned point of x bids for the point of y with the least distance plus price. The bid is its
// margin over the second best, plus epsilon. The highest bid takes the point and raises its price.
// In the last iteration every bidder gets what it bid for, so the result is not one-to-one.
#pragma once

#include "core/backend.h"
#include "geometry/metric.h"

namespace pointops::msn {

constexpr int kNobody = -1;

template <typename T>
struct Auction {
  const T* x;  // (pairs, size, 3), as is y.
  const T* y;
  int pairs;
  int size;
  T epsilon;
  int iterations;
  int64_t* assignment;  // (pairs, size). It starts as kNobody, and stays so for a point with no
                        // finite distance.
};

// The best object among some, and the value of the second best. Ties go to the lowest index.
template <typename T>
struct Choice {
  T best = kInfinity<T>;
  T second = kInfinity<T>;
  int object = kNobody;

  POINTOPS_INLINE void merge(const Choice& other) {
    second = smaller(smaller(second, other.second), larger(best, other.best));
    if (other.best < best || (other.best == best && other.object < object)) {
      best = other.best;
      object = other.object;
    }
  }

  POINTOPS_INLINE T bid(T epsilon) const { return second - best + epsilon; }
};

template <typename T>
void run_auction(Cpu cpu, const Auction<T>& auction);
template <typename T>
void run_auction(const Cuda& cuda, const Auction<T>& auction);

}  // namespace pointops::msn
