// One bidder's choice among all objects.

#include "geometry/metric_simd.h"

// `objects` has four rows of `stride`: x, y, z and the price. They are filled up with NaN.
template <typename T>
msn::Choice<T> choose(const T* point, const T* objects, int64_t stride) {
  Vec<T> best = splat(kInfinity<T>);
  Vec<T> second = best;
  Ints<T> best_object = Ints<T>{} + msn::kNobody;
  Ints<T> object = lane_numbers<T>();
  for (int64_t first = 0; first < stride; first += kLanes<T>, object += kLanes<T>) {
    Vec<T> squared{};
    for (int axis = 0; axis < 3; ++axis) {
      squared = add_axis(squared, point[axis] - load(objects + axis * stride + first));
    }
    const Vec<T> value = sqrt(squared) + load(objects + 3 * stride + first);
    second = min(max(best, value), second);
    best_object = value < best ? object : best_object;
    best = min(value, best);
  }
  msn::Choice<T> choice;
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    choice.merge({best[lane], second[lane], static_cast<int>(best_object[lane])});
  }
  return choice;
}
