// Searches by brute force with too few queries to keep the threads busy.
//
// The long clouds of targets are cut into slices. A task searches one slice for one packet of
// queries, and a second pass merges each query's lists. Ties go by index, so the answer does not
// depend on the slicing.
#pragma once

#include "spatial/search/search.h"

namespace pointops {

// Returns false, and does nothing, if there are enough queries without slicing.
template <typename T>
bool search_in_slices(Cpu cpu, const TopKSearch<T>& search);

// What a task runs: brute force on whole clouds, whatever their sizes.
template <typename T>
void top_k_by_brute_force(const TopKSearch<T>& search);

}  // namespace pointops
