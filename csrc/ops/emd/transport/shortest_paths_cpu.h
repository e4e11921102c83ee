// The distances of price_update.h on the CPU, by Dijkstra's algorithm with a radix heap.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "ops/emd/transport/graph.h"

namespace pointops::transport {

// A priority queue whose least label never falls. An entry lies in the bucket of the highest bit in
// which it differs from the last least one.
class RadixHeap {
 public:
  struct Entry {
    Label label;
    int node;
  };

  bool is_empty() const { return occupied_ == 0; }

  void clear() {
    for (std::vector<Entry>& bucket : buckets_) bucket.clear();
    occupied_ = 0;
    least_ = 0;
  }

  POINTOPS_INLINE void push(Entry entry) {
    const int bucket = 63 - __builtin_clzll((entry.label ^ least_) | 1);
    buckets_[bucket].push_back(entry);
    occupied_ |= uint64_t{1} << bucket;
  }

  Entry pop() {
    if (const int first = __builtin_ctzll(occupied_); first > 0) {
      std::vector<Entry>& bucket = buckets_[first];
      least_ = kNoPath;
      for (const Entry& entry : bucket) least_ = std::min(least_, entry.label);
      for (const Entry& entry : bucket) push(entry);
      bucket.clear();
      occupied_ &= ~(uint64_t{1} << first);
    }
    const Entry entry = buckets_[0].back();
    buckets_[0].pop_back();
    occupied_ -= buckets_[0].empty();
    return entry;
  }

 private:
  std::array<std::vector<Entry>, 64> buckets_;
  uint64_t occupied_ = 0;
  Label least_ = 0;
};

inline void find_paths(RadixHeap& heap, const Graph& g) {
  heap.clear();
  int unsettled = 0;
  for (int node = 0; node < g.nodes; ++node) {
    if (g.excess[node] < 0) heap.push({g.labels[node], node});
    unsettled += g.excess[node] > 0;
  }
  while (unsettled > 0 && !heap.is_empty()) {
    const auto [label, node] = heap.pop();
    if (label != g.labels[node]) continue;
    unsettled -= g.excess[node] > 0;
    const int end = g.first_arc[node + 1];
    for (int arc = g.first_arc[node]; arc < end; ++arc) {
      const Label through = g.label_through(arc, label, g.prices[node]);
      if (through >= g.labels[g.heads[arc]]) continue;
      g.labels[g.heads[arc]] = through;
      heap.push({through, g.heads[arc]});
    }
  }
}

}  // namespace pointops::transport
