// Distances between many pairs drawn from two sets of clouds. Each cloud is sorted or indexed once,
// however many pairs it is in.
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
             bool squared, double tolerance);

  // The most pairs to score at once.
  int64_t chunk_size() const;

  // Entry i is the distance from reference `references[i]` to sample `samples[i]`. Both tensors are
  // int32, contiguous, in range and on the clouds' device.
  at::Tensor score(const at::Tensor& references, const at::Tensor& samples) const;

 private:
  CloudPair sets_;
  Scratch prepared_;  // Owns the orders or trees that the scorer refers to.
  std::any scorer_;   // A `Scorer` for the sets' device and dtype.
};

}  // namespace pointops
