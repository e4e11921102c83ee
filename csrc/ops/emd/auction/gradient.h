// The gradient of a matching's mean cost, with the matching held fixed.
#pragma once

#include <cfloat>

#include "ops/emd/auction/assignment.h"

namespace pointops::auction {

// Writes the gradients of one point of x and of its partner. Without a partner, the same row of
// both clouds gets 0 if it is padding, and NaN if the pair is not finite.
template <typename T>
POINTOPS_INLINE void write_gradient(const Problem<T>& problem, int pair, int index) {
  const Clouds<T>& x = problem.x.clouds;
  const int size = x.length(pair);
  const int partner = static_cast<int>(problem.assignments[x.slot(pair, index)]);
  T* const x_grad = problem.x_grads + x.slot(pair, index) * x.dims;
  T* const y_grad = problem.y_grads + x.slot(pair, partner < 0 ? index : partner) * x.dims;
  if (partner < 0) {
    for (int axis = 0; axis < x.dims; ++axis) {
      x_grad[axis] = y_grad[axis] = index < size ? kNaN<T> : 0;
    }
    return;
  }

  const T* from = x.point(pair, index);
  const T* to = problem.y.clouds.point(pair, partner);
  const auto difference = [&](int axis) { return double{from[axis]} - to[axis]; };
  // A distance is measured in units of its largest component, whose square could overflow.
  double unit = 1;
  double weight = 2.0 / size;
  if (!problem.squared) {
    unit = DBL_MIN;
    for (int axis = 0; axis < x.dims; ++axis) unit = larger(unit, std::abs(difference(axis)));
    double sum = 0;
    for (int axis = 0; axis < x.dims; ++axis) sum = add_axis(sum, difference(axis) / unit);
    weight = sum > 0 ? 1 / std::sqrt(sum) / size : 0;
  }
  for (int axis = 0; axis < x.dims; ++axis) {
    x_grad[axis] = static_cast<T>(difference(axis) / unit * weight);
    y_grad[axis] = -x_grad[axis];
  }
}

}  // namespace pointops::auction
