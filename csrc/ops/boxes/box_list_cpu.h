// Prepared boxes on the CPU, with their footprints laid out for vectors.
#pragma once

#include "ops/boxes/boxes.h"

namespace pointops::boxes {

template <typename T>
struct BoxList {
  static constexpr int kSpare = 16;  // So that a whole vector can be loaded from any position.

  IouBox<T>* boxes;
  Footprint<T*> footprints;  // A structure of arrays.

  BoxList(int64_t capacity, Scratch& scratch) : boxes(scratch.take<IouBox<T>>(capacity)) {
    const int64_t stride = capacity + kSpare;
    T* all = scratch.take<T>(4 * stride);
    footprints = {all, all + stride, all + 2 * stride, all + 3 * stride};
  }

  void set(int64_t index, const PreparedBox<T>& prepared) const {
    boxes[index] = prepared.box;
    footprints.x[index] = prepared.footprint.x;
    footprints.y[index] = prepared.footprint.y;
    footprints.extent_x[index] = prepared.footprint.extent_x;
    footprints.extent_y[index] = prepared.footprint.extent_y;
  }
};

}  // namespace pointops::boxes
