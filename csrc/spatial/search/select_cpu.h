// Selecting and sorting the best of a list of candidates, on the CPU.
#pragma once

#include <algorithm>
#include <vector>

#include "spatial/search/search.h"

namespace pointops {

template <Order kOrder>
struct Precedes {
  template <typename T>
  bool operator()(const Candidate<T>& one, const Candidate<T>& other) const {
    return kOrder == Order::kByIndex ? one.index < other.index : one.beats(other);
  }
};

// Drops all but the k best, and puts the k-th last.
template <Order kOrder, typename T>
void keep_best(std::vector<Candidate<T>>& candidates, size_t k) {
  if (candidates.size() < k) return;
  std::nth_element(candidates.data(), candidates.data() + k - 1,
                   candidates.data() + candidates.size(), Precedes<kOrder>{});
  candidates.resize(k);
}

template <Order kOrder, typename T>
void sort_best(std::vector<Candidate<T>>& candidates, size_t k) {
  keep_best<kOrder>(candidates, k);
  std::sort(candidates.begin(), candidates.end(), Precedes<kOrder>{});
}

}  // namespace pointops
