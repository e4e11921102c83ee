// The maximum over each group's slots of a batch norm and a ReLU.
//
// The norm is monotonic in each channel, so the maximum belongs to the largest value of the group,
// or to the smallest where the weight is negative. One pass finds these extremes and the statistics
// of all slots, and only the extremes are normalised.
//
// The slots' values are stored, or they are the edges of a graph. Each point of the graph has two
// rows, and the edge from point i to its neighbour j is `own[i] + shared[j]`, which is never
// stored.
#pragma once

#include "core/transpose.h"
#include "ops/norm/norm.h"

namespace pointops::norm {

constexpr int kMaxSlots = 255;  // A slot's number is kept in a byte.
constexpr uint8_t kNoSlot = 255;

template <typename F>
struct Groups {
  int groups;
  int slots;  // In a group.
  int channels;
  const F* x;           // (groups, slots, channels), or for a graph (groups, own and shared).
  const uint8_t* mask;  // (groups, slots), or null. Only for stored values.
  Indices idx;          // (groups, slots): a point of the group's cloud, or -1. Only for a graph.
  int points_per_cloud;

  POINTOPS_INLINE bool is_graph() const { return idx.values != nullptr; }
  POINTOPS_INLINE Shape pooled_shape() const { return {groups, channels, 1}; }
  IndexTable table() const {
    return {idx, groups / points_per_cloud, points_per_cloud, points_per_cloud * slots};
  }

  // The row of `x` that a slot holds, or -1 if it is unused.
  POINTOPS_INLINE int row_of(int group, int slot) const {
    const int at = group * slots + slot;
    if (!is_graph()) return mask == nullptr || mask[at] != 0 ? at : -1;
    const int point = static_cast<int>(idx[at]);
    return point < 0 ? -1 : 2 * (group - group % points_per_cloud + point) + 1;
  }
};

// All but `counts` are (groups, channels).
template <typename F>
struct Extremes {
  F* values;
  uint8_t* slots;         // The first slot that has the value, or kNoSlot.
  uint8_t* counts;        // (groups,): the slots in use.
  Accumulator<F>* means;  // Over those slots. Only for a graph.
};

template <typename A>
POINTOPS_INLINE A sign_of(A weight) {
  return static_cast<A>(static_cast<int>(weight > 0) - static_cast<int>(weight < 0));
}

template <typename F>
struct Pool {
  Groups<F> groups;
  PerChannel<F> weight;
  Extremes<F> extremes;
  StatisticsSink<F> sink;
};

template <typename F>
struct PoolBackward {
  Groups<F> groups;
  Extremes<F> extremes;
  Transform<F> transform;
  const F* grad;  // (groups, channels)
  const Correction<Accumulator<F>>* corrections;
  F* grad_x;
  bool is_deterministic;  // The CPU always is.
};

template <typename F>
void find_extremes(Cpu cpu, const Pool<F>& job);
template <typename F>
void find_extremes(const Cuda& cuda, const Pool<F>& job);

template <typename F>
void spread_gradient(Cpu cpu, const PoolBackward<F>& job);
template <typename F>
void spread_gradient(const Cuda& cuda, const PoolBackward<F>& job);

}  // namespace pointops::norm
