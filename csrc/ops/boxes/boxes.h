// The IoU of rotated boxes, and non-maximum suppression (NMS) by it.
//
// Most pairs are far apart. So every kernel first tests many pairs by their footprints, and gathers
// the few that pass, so that all lanes have work when it computes their IoU.
#pragma once

#include "core/backend.h"
#include "core/features.h"
#include "geometry/iou_box.h"

namespace pointops::boxes {

// Every box of a with every box of b, in each scene. Aligned pairs are scenes of one box a side.
template <typename T>
struct Pairs {
  const T* a;  // (scenes, rows, 7)
  const T* b;  // (scenes, columns, 7)
  int scenes;
  int rows;
  int columns;
  bool is_bev;

  POINTOPS_INLINE int64_t all_rows() const { return int64_t{scenes} * rows; }
  POINTOPS_INLINE int64_t all_columns() const { return int64_t{scenes} * columns; }

  POINTOPS_INLINE PreparedBox<T> prepared(const T* side, int64_t index) const {
    return PreparedBox<T>::from_values(side + index * kBoxValues, is_bev);
  }
};

// Writes (scenes, rows, columns).
template <typename T>
void write_ious(Cpu cpu, const Pairs<T>& pairs, T* ious);
template <typename T>
void write_ious(const Cuda& cuda, const Pairs<T>& pairs, T* ious);

// The backward pass for a. That for b is the same with the sides swapped.
template <typename T>
struct IouBackward {
  Pairs<T> pairs;
  const T* grad;  // (scenes, rows, columns)
  int64_t strides[3];
  T* a_grads;

  // `row` counts through all scenes.
  POINTOPS_INLINE const T* grad_row(int row) const {
    return grad + row / pairs.rows * strides[0] + row % pairs.rows * strides[1];
  }

  POINTOPS_INLINE void store(int64_t row, int value, double sum) const {
    const bool is_unread = pairs.is_bev && (value == 2 || value == 5);
    a_grads[row * kBoxValues + value] = is_unread ? 0 : static_cast<T>(sum);
  }
};

template <typename T>
void iou_backward(Cpu cpu, const IouBackward<T>& args);
template <typename T>
void iou_backward(const Cuda& cuda, const IouBackward<T>& args);

// A box in the order of NMS.
template <typename T>
struct Detection : PreparedBox<T> {
  int64_t label;
  int index;  // In its scene, or -1 if it may not be kept.
};

template <typename T>
struct Nms {
  const T* boxes;        // (scenes, count, 7)
  const T* scores;       // (scenes, count)
  const int64_t* order;  // (scenes, count): by falling score. Null if `ranks_by_counting`.
  Indices labels;        // (scenes, count), or null.
  int scenes;
  int count;
  bool is_bev;
  T threshold;  // Not negative, so only boxes that overlap suppress each other.
  T min_score;
  int max_keep;
  int64_t* keep;    // (scenes, max_keep). Already filled with -1 if there is an `order`,
  int64_t* counts;  // (scenes,), and this with 0.

  POINTOPS_INLINE Detection<T> detection(int scene, int64_t index) const {
    const int64_t first = int64_t{scene} * count;
    const int64_t box = first + index;
    auto prepared = PreparedBox<T>::from_values(boxes + box * kBoxValues, is_bev);
    const bool is_eligible = scores[box] >= min_score && !std::isnan(prepared.footprint.extent_x);
    if (!is_eligible) prepared.footprint.extent_x = -kInfinity<T>;
    return {prepared, labels.values == nullptr ? 0 : labels[box],
            is_eligible ? static_cast<int>(index) : -1};
  }
};

// Whether CUDA compares all pairs of scores. Up to this size, that is quicker than the two dozen
// launches of a sort.
inline bool ranks_by_counting(int64_t scenes, int64_t count) {
  return count <= 1 << 15 && scenes * count * count <= 1 << 30;
}

template <typename T>
void suppress(Cpu cpu, const Nms<T>& nms);
template <typename T>
void suppress(const Cuda& cuda, const Nms<T>& nms);

}  // namespace pointops::boxes
