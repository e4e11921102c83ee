// The steps that the F-score and the density-aware Chamfer distance add to a search both ways.
// Each is a function of one point or one pair, which `for_each` runs on either device.
#pragma once

#include "ops/chamfer/chamfer.h"

namespace pointops::chamfer {

POINTOPS_INLINE void atomic_increment(int* counter) {
#ifdef __CUDA_ARCH__
  atomicAdd(counter, 1);
#else
  __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
#endif
}

// Turns the shares of near points into precision and recall, and writes their harmonic mean.
template <typename T>
struct FinishFScore {
  Direction<T> forth;
  T* fscores;  // All (B,).
  T* precisions;
  T* recalls;

  POINTOPS_INLINE int64_t count(int side) const { return side == 0 ? forth.queries.count : 0; }

  POINTOPS_INLINE void operator()(int /*side*/, int pair) const {
    const T total = forth.is_searched(pair, 0) ? precisions[pair] + recalls[pair] : 0;
    if (!(total > 0)) precisions[pair] = recalls[pair] = total;  // 0 or NaN.
    fscores[pair] = total > 0 ? 2 * precisions[pair] * recalls[pair] / total : total;
  }
};

// The distance of Wu et al. (2021). A point's term is 1 - weight * exp(-alpha * squared distance),
// and its weight falls with the number of points that share its neighbour.
template <typename T>
struct Density {
  Both<Direction<T>> directions;  // Searched, with saved indices.
  Both<int*> shares;              // How many queries chose each target. Zeroed.

  POINTOPS_INLINE int64_t count(int side) const { return directions[side].queries.tiles(0); }

  // Calls `body(pair, slot, share)` unless the item is padding. `share` points to the number of
  // queries that chose this query's neighbour, and is null if it has no neighbour.
  template <typename Body>
  POINTOPS_INLINE void with_query(int side, int item, Body body) const {
    const Direction<T>& direction = directions[side];
    const auto [pair, query] = direction.queries.tile(item, 0);
    if (query >= direction.queries.extent(pair)) return;
    const int64_t slot = direction.queries.slot(pair, query);
    const int saved = direction.results.saved_indices[slot];
    const int index = saved - direction.targets.first_index(pair);
    body(pair, slot, saved < 0 ? nullptr : shares[side] + direction.targets.slot(pair, index));
  }
};

template <typename T>
struct CountShares : Density<T> {
  POINTOPS_INLINE void operator()(int side, int item) const {
    this->with_query(side, item, [](int /*pair*/, int64_t /*slot*/, int* share) {
      if (share != nullptr) atomic_increment(share);
    });
  }
};

// Writes the weights, and replaces each distance by its term.
template <typename T>
struct WeighByDensity : Density<T> {
  T alpha;
  T power;
  Both<T*> weights;

  POINTOPS_INLINE void operator()(int side, int item) const {
    const Direction<T>& direction = this->directions[side];
    this->with_query(side, item, [&](int pair, int64_t slot, const int* share) {
      T weight = 0;
      if (share != nullptr) {
        const T ratio = T(direction.queries.length(pair)) / T(direction.targets.length(pair));
        weight = ratio / ((power == 1 ? T(*share) : std::pow(T(*share), power)) + T(1e-6));
      }
      weights[side][slot] = weight;
      T& distance = direction.results.distances[slot];
      distance = 1 - weight * std::exp(-alpha * distance);
    });
  }
};

// Calls `step(side, item)` for both sides and each item below `step.count(side)`.
template <typename Step>
void for_each(Cpu cpu, const Step& step);
template <typename Step>
void for_each(const Cuda& cuda, const Step& step);

#define POINTOPS_INSTANTIATE_SCORE_STEPS(Backend, T)       \
  template void for_each(Backend, const FinishFScore<T>&); \
  template void for_each(Backend, const CountShares<T>&);  \
  template void for_each(Backend, const WeighByDensity<T>&);

}  // namespace pointops::chamfer
