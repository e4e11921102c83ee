// The CPU kernels: one box against a list, a vector of footprints at a time.

#include "geometry/box_overlap_simd.h"

// Gathers pairs of boxes until they fill a vector.
template <typename T, typename Tag>
class PairQueue {
  static constexpr int kFields = sizeof(IouBox<T>) / sizeof(T);

 public:
  // Returns whether the queue is now full.
  POINTOPS_INLINE bool push(const IouBox<T>& a, const IouBox<T>& b, Tag tag) {
    T fields[2][kFields];
    std::memcpy(fields[0], &a, sizeof(a));
    std::memcpy(fields[1], &b, sizeof(b));
    for (int side = 0; side < 2; ++side) {
      for (int field = 0; field < kFields; ++field) lanes_[side][field][size] = fields[side][field];
    }
    tags[size] = tag;
    return ++size == kLanes<T>;
  }

  POINTOPS_INLINE IouBox<Vec<T>> side(int side) const {
    IouBox<Vec<T>> boxes;
    std::memcpy(&boxes, lanes_[side], sizeof(boxes));
    return boxes;
  }

  int size = 0;
  Tag tags[kLanes<T>] = {};

 private:
  T lanes_[2][kFields][kLanes<T>] = {};
};

// Calls `body(first, lanes, far_ious)` for each vector of `count` boxes of a list, from `start` on.
// `lanes` has a bit for each box that may overlap `own`. `far_ious` holds the IoU of the others: 0,
// or NaN for a box that is not finite. `body` returns whether to stop.
template <typename T, typename Body>
POINTOPS_INLINE void for_each_vector(const Footprint<T>& own, const boxes::BoxList<T>& list,
                                     int64_t start, int count, Body body) {
  const Footprint<Vec<T>> a{splat(own.x), splat(own.y), splat(own.extent_x), splat(own.extent_y)};
  const auto [x, y, extent_x, extent_y] = list.footprints;
  for (int first = 0; first < count; first += kLanes<T>) {
    const int64_t at = start + first;
    const Footprint<Vec<T>> b{load(x + at), load(y + at), load(extent_x + at), load(extent_y + at)};
    const uint32_t in_list = (1U << smaller(count - first, kLanes<T>)) - 1;
    if (body(first, movemask(may_overlap(a, b)) & in_list, iou_without_overlap(a, b))) return;
  }
}

// Writes the rows from `begin` to `end`, counted through all scenes.
template <typename T>
void write_rows(const boxes::Pairs<T>& pairs, const boxes::BoxList<T>& columns, int begin, int end,
                T* ious) {
  PairQueue<T, T*> queue;
  const auto flush = [&] {
    const Vec<T> values = iou(queue.side(0), queue.side(1));
    for (int lane = 0; lane < queue.size; ++lane) *queue.tags[lane] = values[lane];
    queue.size = 0;
  };
  for (int row = begin; row < end; ++row) {
    const PreparedBox<T> own = pairs.prepared(pairs.a, row);
    const int64_t start = int64_t{row / pairs.rows} * pairs.columns;
    T* entries = ious + int64_t{row} * pairs.columns;
    for_each_vector(own.footprint, columns, start, pairs.columns,
                    [&](int first, uint32_t lanes, Vec<T> far_ious) {
                      store(entries + first, far_ious, pairs.columns - first);
                      for (; lanes != 0; lanes &= lanes - 1) {
                        const int column = first + lowest_bit(lanes);
                        if (queue.push(own.box, columns.boxes[start + column], entries + column))
                          flush();
                      }
                      return false;
                    });
  }
  flush();
}

template <typename T>
void write_gradients(const boxes::IouBackward<T>& args, const boxes::BoxList<T>& columns, int begin,
                     int end) {
  struct Term {
    int row;  // From `begin`.
    T weight;
  };
  const boxes::Pairs<T>& pairs = args.pairs;
  std::vector<std::array<double, kBoxValues>> sums(end - begin);
  PairQueue<T, Term> queue;
  const auto flush = [&] {
    Vec<T> gradient[kBoxValues];
    iou_gradient(queue.side(0), queue.side(1), gradient);
    for (int lane = 0; lane < queue.size; ++lane) {
      const auto [row, weight] = queue.tags[lane];
      for (int i = 0; i < kBoxValues; ++i) sums[row][i] += double{weight} * gradient[i][lane];
    }
    queue.size = 0;
  };
  for (int row = begin; row < end; ++row) {
    const PreparedBox<T> own = pairs.prepared(pairs.a, row);
    const int64_t start = int64_t{row / pairs.rows} * pairs.columns;
    const T* weights = args.grad_row(row);
    for_each_vector(own.footprint, columns, start, pairs.columns,
                    [&](int first, uint32_t lanes, Vec<T> far_ious) {
                      for (lanes |= movemask(far_ious != 0); lanes != 0; lanes &= lanes - 1) {
                        const int lane = lowest_bit(lanes);
                        const int column = first + lane;
                        if (column >= pairs.columns) break;
                        const T weight = weights[column * args.strides[2]];
                        if (weight == 0) continue;
                        const Term term{row - begin, weight + far_ious[lane]};
                        if (queue.push(own.box, columns.boxes[start + column], term)) flush();
                      }
                      return false;
                    });
  }
  flush();
  for (int row = begin; row < end; ++row) {
    for (int i = 0; i < kBoxValues; ++i) args.store(row, i, sums[row - begin][i]);
  }
}

// Whether any of the kept boxes from `begin` to `end` suppresses a candidate.
template <typename T>
bool is_suppressed(const boxes::Detection<T>& candidate, const boxes::BoxList<T>& kept,
                   const int64_t* kept_labels, int begin, int end, T threshold) {
  PairQueue<T, bool> queue;
  const auto flush = [&] {
    const uint32_t filled = (1U << std::exchange(queue.size, 0)) - 1;
    return filled != 0 && (movemask(iou(queue.side(0), queue.side(1)) > threshold) & filled) != 0;
  };
  bool found = false;
  for_each_vector(candidate.footprint, kept, begin, end - begin,
                  [&](int first, uint32_t lanes, Vec<T> /*far_ious*/) {
                    for (; lanes != 0 && !found; lanes &= lanes - 1) {
                      const int other = begin + first + lowest_bit(lanes);
                      found = kept_labels[other] == candidate.label &&
                              queue.push(candidate.box, kept.boxes[other], true) && flush();
                    }
                    return found;
                  });
  return found || flush();
}
