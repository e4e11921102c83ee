// What lies between the searches and the MLPs in the adapters' PointNet++ modules. PyTorch needs up
// to nine calls for each of these, and the host sets the pace of such a network. Only CUDA has
// them.
#pragma once

#include "core/backend.h"

namespace pointops::norm {

// `idx` is what a radius search found. An empty slot then gets the ball's first point, or else 0.
struct Balls {
  int clouds, points, centres, slots;
  const float* xyz;     // (clouds, points, 3)
  const float* middle;  // (clouds, centres, 3)
  const int64_t* idx;   // (clouds, centres, slots)
  int* filled;          // Shaped as `idx`.
  float* offsets;       // (clouds, centres, slots, 3): each slot's point less its centre.
};
void fill_balls(const Cuda& cuda, const Balls& job);

// In place, the squared distances of three neighbours become weights that fall with the distance
// and sum to 1. An empty slot gets point 0 and no weight. The sum that divides them is raised to
// `least_sum`.
void weigh_three(const Cuda& cuda, int64_t queries, float* distances, int64_t* idx,
                 float least_sum);

// Contiguous matrices that lie a stride apart. Their elements have 2 or 4 bytes.
struct Transposition {
  int64_t matrices, rows, columns;  // Of the source.
  const void* source;
  void* result;
  int64_t source_stride, result_stride;
  int element_bytes;
};
void transpose_matrices(const Cuda& cuda, const Transposition& job);

}  // namespace pointops::norm
