// A quicker way to the k nearest neighbours in feature space, which shortlist.cu describes.
#pragma once

#include "spatial/search/search.h"

namespace pointops::half_products {

// Answers most queries, and returns a flag for each slot of those that it has left. Returns null,
// having done nothing, for a search that it does not suit.
const bool* find_top_k(const Cuda& cuda, const TopKSearch<float>& search);

}  // namespace pointops::half_products
