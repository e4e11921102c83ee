// The check of a packed batch's offsets on the GPU. Those on the CPU are checked by the host.
#pragma once

#include "core/backend.h"

namespace pointops {

// Trips a device assertion unless the `count + 1` offsets rise from 0 to `total`.
void assert_valid_offsets(const Cuda& cuda, const int64_t* offsets, int count, int64_t total);

}  // namespace pointops
