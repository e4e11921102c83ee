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

// A box as NMS sees it.
template <typename T>
struct Detection : PreparedBox<T> {
  int64_t label;
  // In its scene, or -1 if it may not be kept. With 32 bits the struct would end in padding, and
  // nvcc would then copy it a byte at a time.
  int64_t index;
};

// An AABB around footprints, empty at first. Rounding is monotonic, so two footprints that pass
// `may_overlap` always have bounds that touch.
template <typename T>
struct alignas(16) Bounds {
  T low_x = kInfinity<T>, low_y = kInfinity<T>;
  T high_x = -kInfinity<T>, high_y = -kInfinity<T>;

  // Empty for a detection that overlaps nothing.
  POINTOPS_INLINE static Bounds of(const Footprint<T>& f) {
    if (f.extent_x < 0) return {};
    return {f.x - f.extent_x, f.y - f.extent_y, f.x + f.extent_x, f.y + f.extent_y};
  }

  POINTOPS_INLINE void add(const Bounds& other) {
    *this = {smaller(low_x, other.low_x), smaller(low_y, other.low_y), larger(high_x, other.high_x),
             larger(high_y, other.high_y)};
  }

  POINTOPS_INLINE bool touches(const Bounds& other) const {
    return low_x <= other.high_x && other.low_x <= high_x && low_y <= other.high_y &&
           other.low_y <= high_y;
  }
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
  int64_t* keep;    // (scenes, max_keep). Already filled with -1 if there is an `order`.
  int64_t* counts;  // (scenes,). Already filled with 0 if there is an `order`.

  POINTOPS_INLINE const T* values(int scene, int64_t index) const {
    return boxes + (int64_t{scene} * count + index) * kBoxValues;
  }

  POINTOPS_INLINE Detection<T> detection(int scene, int64_t index) const {
    const int64_t box = int64_t{scene} * count + index;
    auto prepared = PreparedBox<T>::from_values(values(scene, index), is_bev);
    const bool is_eligible = scores[box] >= min_score && !std::isnan(prepared.footprint.extent_x);
    if (!is_eligible) prepared.footprint.extent_x = -kInfinity<T>;
    return {prepared, labels.values == nullptr ? 0 : labels[box], is_eligible ? index : -1};
  }
};

// Whether CUDA ranks the boxes by comparing all pairs of scores. Up to this size, that is quicker
// than the two dozen launches of a sort.
inline bool ranks_by_counting(int64_t scenes, int64_t count) {
  return count <= 1 << 15 && scenes * count * count <= 1 << 30;
}

template <typename T>
void suppress(Cpu cpu, const Nms<T>& nms);
template <typename T>
void suppress(const Cuda& cuda, const Nms<T>& nms);

}  // namespace pointops::boxes
