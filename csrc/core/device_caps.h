// Upper limits on what launches may ask of the GPU. Tests lower them to imitate a smaller one.
#pragma once

#include <climits>

namespace pointops {

struct DeviceCaps {
  int shared_bytes = INT_MAX;  // Of one block.
  int cluster = INT_MAX;       // Blocks in a thread block cluster.
  int multiprocessors = INT_MAX;
};

// Changed only while no op runs.
inline DeviceCaps device_caps;

}  // namespace pointops
