// Distances between many pairs out of two sets of clouds, each of which is prepared once.
#pragma once

#include <any>
#include <string>

#include "core/backend.h"
#include "torch/cloud_pair.h"

namespace pointops {

// All calls on one scorer must come on the same stream.
class PairScorer {
 public:
  PairScorer(const at::Tensor& references, const at::Tensor& samples, const std::string& distance,
             bool squared);

  // The most pairs to score at once.
  int64_t chunk_size() const;

  // Entry i is the distance from reference `references[i]` to sample `samples[i]`. Both tensors are
  // int32, contiguous, in range and on the clouds' device.
  at::Tensor score(const at::Tensor& references, const at::Tensor& samples) const;

 private:
  CloudPair sets_;
  Scratch prepared_;
  std::any scorer_;
};

}  // namespace pointops
