// The intersection over union (IoU) of two rotated boxes, and its gradient. V is a vector on the
// CPU and one number on CUDA. Each includes this inside a namespace, so it has no include guard.
//
// The usual method clips one polygon by the other and sorts the corners. Where edges coincide,
// rounding then decides which corners exist, and the area can be anything. This method has no
// such decisions. In the frame of box b, clamping x and y projects the plane onto b, and takes the
// outline of a to a closed curve around exactly their intersection. By Green's theorem that has the
// area
//
//     sum over the edges of a of the integral of clamp(x) d clamp(y).
//
// Each term is continuous in the corners, so a rounding error stays a rounding error.
//
// Every product that feeds a sum is exact or an explicit `fma`. So compilers have nothing to
// contract, and all kernels give the same bits, on which NMS relies.

// NaN gives `low`.
template <typename V>
POINTOPS_INLINE V clamp(V value, V low, V high) {
  return min(max(value, low), high);
}

// A pair that fails this test has IoU 0, or NaN, and nothing else here may be called for it.
template <typename V>
POINTOPS_INLINE auto may_overlap(const Footprint<V>& a, const Footprint<V>& b) {
  return (abs(a.x - b.x) < a.extent_x + b.extent_x) & (abs(a.y - b.y) < a.extent_y + b.extent_y);
}

template <typename V>
POINTOPS_INLINE V iou_without_overlap(const Footprint<V>& a, const Footprint<V>& b) {
  const V extent = a.extent_x + b.extent_x;
  return extent == extent ? V{} : extent;  // NOLINT(misc-redundant-expression): finds NaN.
}

// Box a in the frame of box b, with both scaled so that the larger has a size of about 1.
template <typename V>
struct BoxInFrame {
  IouBox<V> a;
  V half_x, half_y, half_z;  // Of b.

  POINTOPS_INLINE BoxInFrame(const IouBox<V>& own, const IouBox<V>& frame) {
    const V scale = min(own.scale, frame.scale);
    const V z_scale = min(own.z_scale, frame.z_scale);
    const V dx = (own.x - frame.x) * scale;
    const V dy = (own.y - frame.y) * scale;
    const auto is_parallel = (own.cos == frame.cos) & (own.sin == frame.sin);
    a = {fma(dx, frame.cos, dy * frame.sin),
         fma(dy, frame.cos, -dx * frame.sin),
         (own.z - frame.z) * z_scale,
         own.half_x * scale,
         own.half_y * scale,
         own.half_z * z_scale,
         is_parallel ? V{} + 1 : fma(own.cos, frame.cos, own.sin * frame.sin),
         is_parallel ? V{} : fma(own.sin, frame.cos, -own.cos * frame.sin),
         scale,
         z_scale};
    half_x = frame.half_x * scale;
    half_y = frame.half_y * scale;
    half_z = frame.half_z * z_scale;
  }

  POINTOPS_INLINE V volume_of_a() const { return 8 * a.half_x * a.half_y * a.half_z; }
  POINTOPS_INLINE V volume_of_b() const { return 8 * half_x * half_y * half_z; }

  POINTOPS_INLINE V shared_height() const {
    return clamp(a.half_z + half_z - abs(a.z), V{}, 2 * min(a.half_z, half_z));
  }

  POINTOPS_INLINE V shared_area() const {
    const V front[2] = {fma(a.cos, a.half_x, a.x), fma(a.sin, a.half_x, a.y)};
    const V back[2] = {fma(-a.cos, a.half_x, a.x), fma(-a.sin, a.half_x, a.y)};
    const V xs[4] = {fma(a.sin, a.half_y, front[0]), fma(-a.sin, a.half_y, front[0]),
                     fma(-a.sin, a.half_y, back[0]), fma(a.sin, a.half_y, back[0])};
    const V ys[4] = {fma(-a.cos, a.half_y, front[1]), fma(a.cos, a.half_y, front[1]),
                     fma(a.cos, a.half_y, back[1]), fma(-a.cos, a.half_y, back[1])};
    V area{};
    POINTOPS_UNROLL
    for (int i = 0; i < 4; ++i)
      area = add_edge(area, xs[i], ys[i], xs[(i + 1) % 4], ys[(i + 1) % 4]);
    return is_separated() ? V{} : max(area, V{});
  }

  // Capped at the smaller volume, so that rounding cannot lift the IoU above 1.
  POINTOPS_INLINE V intersection(V area) const {
    return min(area * shared_height(), min(volume_of_a(), volume_of_b()));
  }

  POINTOPS_INLINE V union_of(V intersection) const {
    return max(volume_of_a(), volume_of_b()) + (min(volume_of_a(), volume_of_b()) - intersection);
  }

 private:
  // The separating axis test. It makes the area exactly 0, where the terms would nearly cancel.
  POINTOPS_INLINE auto is_separated() const {
    const V cos = abs(a.cos);
    const V sin = abs(a.sin);
    const V along = abs(fma(a.x, a.cos, a.y * a.sin));
    const V across = abs(fma(a.y, a.cos, -a.x * a.sin));
    return (abs(a.x) >= fma(cos, a.half_x, fma(sin, a.half_y, half_x))) |
           (abs(a.y) >= fma(sin, a.half_x, fma(cos, a.half_y, half_y))) |
           (along >= fma(cos, half_x, fma(sin, half_y, a.half_x))) |
           (across >= fma(sin, half_x, fma(cos, half_y, a.half_y)));
  }

  // Only the part of an edge between the lines y = -half_y and y = half_y changes clamp(y).
  POINTOPS_INLINE V add_edge(V area, V x0, V y0, V x1, V y1) const {
    const V start = clamp(y0, -half_y, half_y);
    const V end = clamp(y1, -half_y, half_y);
    const V per_rise = 1 / (y1 - y0);
    const V start_x = fma(clamp((start - y0) * per_rise, V{}, V{} + 1), x1 - x0, x0);
    const V end_x = fma(clamp((end - y0) * per_rise, V{}, V{} + 1), x1 - x0, x0);
    return fma(mean_of_clamped(min(start_x, end_x), max(start_x, end_x)), end - start, area);
  }

  // The mean of clamp(x) from `low` to `high`, weighted over the parts left of, in and right of b.
  POINTOPS_INLINE V mean_of_clamped(V low, V high) const {
    const V first = clamp(low, -half_x, half_x);
    const V last = clamp(high, -half_x, half_x);
    const V left = max(first - low, V{});
    const V right = max(high - last, V{});
    const V inside = last - first;
    const V sum = fma(inside, (first + last) / 2, half_x * (right - left));
    return inside > 0 ? clamp(sum / (left + inside + right), first, last) : first;
  }
};

// The thinner box gives the frame. Its sides are then exact, whereas in the other's frame the
// rounding of a sliver's corners could exceed its width. The remaining values break ties, so that
// the order of a and b changes no bit.
template <typename V>
POINTOPS_INLINE BoxInFrame<V> in_frame_of_thinner(const IouBox<V>& a, const IouBox<V>& b) {
  auto swaps = a.sin < b.sin;
  const auto sort_first_by = [&](V of_a, V of_b) {
    swaps = (of_a < of_b) | ((of_a == of_b) & swaps);
  };
  sort_first_by(a.cos, b.cos);
  sort_first_by(a.half_y, b.half_y);
  sort_first_by(a.half_x, b.half_x);
  sort_first_by(a.y, b.y);
  sort_first_by(a.x, b.x);
  sort_first_by(min(a.half_x, a.half_y), min(b.half_x, b.half_y));

  // The scales and the centres' z need no swap, since the formulas are symmetric in them.
  const auto with_plan_of = [&](IouBox<V> own, const IouBox<V>& other) {
    own.x = swaps ? other.x : own.x;
    own.y = swaps ? other.y : own.y;
    own.half_x = swaps ? other.half_x : own.half_x;
    own.half_y = swaps ? other.half_y : own.half_y;
    own.half_z = swaps ? other.half_z : own.half_z;
    own.cos = swaps ? other.cos : own.cos;
    own.sin = swaps ? other.sin : own.sin;
    return own;
  };
  return {with_plan_of(a, b), with_plan_of(b, a)};
}

template <typename V>
POINTOPS_INLINE V iou(const IouBox<V>& a, const IouBox<V>& b) {
  const BoxInFrame<V> pair = in_frame_of_thinner(a, b);
  const V intersection = pair.intersection(pair.shared_area());
  return intersection > 0 ? intersection / pair.union_of(intersection) : V{};
}

// 1 inside `half` of the origin and 0 outside. On the boundary, where the IoU has a kink, 1/2 gives
// the mean of the two derivatives. So two equal boxes get no gradient.
template <typename V>
POINTOPS_INLINE V share_inside(V position, V half) {
  return abs(position) < half ? V{} + 1 : abs(position) == half ? (V{} + 1) / 2 : V{};
}

// The part of one edge of a that lies in b, as positions from the edge's middle.
template <typename V>
struct ClippedEdge {
  V low, high;
  V share = V{} + 1;

  // Keeps where |middle + position * step| <= half.
  POINTOPS_INLINE void clip(V middle, V step, V half) {
    const V one_end = (half - middle) / step;
    const V other_end = (-half - middle) / step;
    low = step == 0 ? low : max(low, min(one_end, other_end));
    high = step == 0 ? high : min(high, max(one_end, other_end));
    share *= step == 0 ? share_inside(middle, half) : V{} + 1;
  }

  POINTOPS_INLINE V length() const { return share * max(high - low, V{}); }
  POINTOPS_INLINE V moment() const { return high > low ? length() * (low + high) / 2 : V{}; }
};

// The gradient of the IoU in the seven numbers of `own`. When an edge moves outwards, the shared
// area grows by that distance times the edge's length inside the other box.
template <typename V>
POINTOPS_INLINE void iou_gradient(const IouBox<V>& own, const IouBox<V>& other,
                                  V (&gradient)[kBoxValues]) {
  const BoxInFrame<V> pair(own, other);
  const IouBox<V>& a = pair.a;
  const auto edge = [&](V normal_x, V normal_y, V distance, V half_length) {
    ClippedEdge<V> part{-half_length, half_length};
    part.clip(fma(normal_x, distance, a.x), -normal_y, pair.half_x);
    part.clip(fma(normal_y, distance, a.y), normal_x, pair.half_y);
    return part;
  };
  const auto front = edge(a.cos, a.sin, a.half_x, a.half_y);
  const auto back = edge(-a.cos, -a.sin, a.half_x, a.half_y);
  const auto left = edge(-a.sin, a.cos, a.half_y, a.half_x);
  const auto right = edge(a.sin, -a.cos, a.half_y, a.half_x);
  const V top = share_inside(a.z + a.half_z, pair.half_z);
  const V bottom = share_inside(a.z - a.half_z, pair.half_z);

  const V area = in_frame_of_thinner(own, other).shared_area();
  const V intersection = pair.intersection(area);
  const V per_union = 1 / pair.union_of(intersection);
  const V ratio = intersection * per_union;
  const V per_area = (1 + ratio) * per_union * pair.shared_height();
  const V per_height = (1 + ratio) * per_union * area;
  const V per_log_size = ratio * per_union * pair.volume_of_a();

  const V forwards = per_area * (front.length() - back.length());
  const V leftwards = per_area * (left.length() - right.length());
  const V values[kBoxValues] = {
      (forwards * own.cos - leftwards * own.sin) * a.scale,
      (forwards * own.sin + leftwards * own.cos) * a.scale,
      per_height * (top - bottom) * a.z_scale,
      (per_area * (front.length() + back.length()) - per_log_size / a.half_x) / 2 * a.scale,
      (per_area * (left.length() + right.length()) - per_log_size / a.half_y) / 2 * a.scale,
      (per_height * (top + bottom) - per_log_size / a.half_z) / 2 * a.z_scale,
      -per_area * (front.moment() + back.moment() + left.moment() + right.moment())};
  // The gradient of an extremely thin box can overflow, and is then set to zero.
  POINTOPS_UNROLL
  for (int i = 0; i < kBoxValues; ++i) {
    gradient[i] = ((intersection > 0) & (values[i] * 0 == 0)) ? values[i] : V{};
  }
}
