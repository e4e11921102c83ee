// The earth mover's distances, for other families. This is the only header of the family that they
// may include.
//
//   approx/        the approximate matching of Fan, Su and Guibas
//   certified.cpp  chooses between the two solvers that prove their accuracy:
//     auction/       one-to-one matchings, for clouds of equal size
//     transport/     plans between weighted clouds of any sizes
//   msn/           MSN's truncated auction, for its adapter
//   fixed_match/   the backward pass of the losses
#pragma once

#include "core/backend.h"
#include "spatial/clouds.h"

namespace pointops::emd {

// Writes the distance of each pair. `x` and `y` are the two padded batches that the function was
// prepared for, or selections from them (`Clouds::select`).
template <typename Backend, typename T>
using PairDistances =
    std::function<void(const Backend&, const Clouds<T>& x, const Clouds<T>& y, T* distances)>;

// These two sort each cloud once, however many pairs it is in. The result refers to the backend's
// scratch memory.
template <typename Backend, typename T>
PairDistances<Backend, T> prepare_approx(const Backend& backend, const Clouds<T>& x,
                                         const Clouds<T>& y, bool squared);

// The sizes may differ. A distance that could not be proven to the tolerance is NaN.
template <typename Backend, typename T>
PairDistances<Backend, T> prepare_certified(const Backend& backend, const Clouds<T>& x,
                                            const Clouds<T>& y, bool squared, double tolerance);

}  // namespace pointops::emd
