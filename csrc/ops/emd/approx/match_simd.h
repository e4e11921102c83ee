// Writing a match and finding its cost, a tile at a time. Vectors run along the rows.

#include "geometry/metric_simd.h"
#include "ops/emd/approx/math_simd.h"

// Copies points into one row for each axis. Padding repeats the last point.
template <typename T>
emd::PaddedRows<T> transposed(const T* points, int count, int dims, Scratch& scratch) {
  const emd::PaddedRows<T> coords(scratch, dims, count);
  for (int i = 0; i < round_up(count, emd::kWidestVector); ++i) {
    const T* point = points + int64_t{std::min(i, count - 1)} * dims;
    for (int axis = 0; axis < dims; ++axis) coords[axis][i] = finite_or_nan(point[axis]);
  }
  return coords;
}

template <typename T>
POINTOPS_INLINE Vec<T> squared_distances(const T* point, const emd::PaddedRows<T>& coords,
                                         int first, int dims) {
  Vec<T> sum{};
  for (int axis = 0; axis < dims; ++axis) {
    sum = add_axis(sum, finite_or_nan(point[axis]) - load(coords[axis] + first));
  }
  return sum;
}

template <typename T>
void write_match_tile(const emd::DenseMatch<T>& dense, int pair, int first_row, int rows,
                      int first_column, int columns) {
  using emd::kRounds;
  [[maybe_unused]] const emd::FlushDenormals flush;
  const Clouds<T>& x = dense.rows.clouds;
  const Clouds<T>& y = dense.columns.clouds;
  const T sharpness = emd::sharpness_of(dense.sharpness, pair);
  Scratch scratch;
  const auto coords = transposed(y.point(pair, first_column), columns, y.dims, scratch);
  for (int row = first_row; row < first_row + rows; ++row) {
    T u[kRounds];
    for (int round = 0; round < kRounds; ++round)
      u[round] = dense.rows.scalings_of(pair, round)[row];
    T* out = dense.match + x.slot(pair, row) * y.capacity + first_column;
    for (int i = 0; i < columns; i += kLanes<T>) {
      const auto v = [&](int round) {
        return dense.columns.scalings_of(pair, round) + first_column + i;
      };
      const Vec<T> squared = sharpness * squared_distances(x.point(pair, row), coords, i, x.dims);
      Vec<T> sum = u[kRounds - 1] * load(v(kRounds - 1), columns - i);
      Vec<T> k{};
      // A round's K is the next round's to the fourth power, which saves every other exponential.
      POINTOPS_UNROLL
      for (int round = kRounds - 2; round >= 0; --round) {
        k = round % 2 == 0 ? exp2(emd::exponent_of<T>(round) * squared) : fourth_power(k);
        sum += k * u[round] * load(v(round), columns - i);
      }
      store(out + i, sum, columns - i);
    }
  }
}

template <typename T>
void cost_of_tile(const emd::MatchCost<T>& problem, int64_t number) {
  const auto tile = problem.tile(number);
  const int dims = problem.x.dims;
  const T* origin = problem.x.point(tile.pair, tile.first_row);
  const bool is_tiny =
      emd::are_tiny(origin, problem.y.point(tile.pair, tile.first_column), tile.columns, dims);
  [[maybe_unused]] const emd::FlushDenormals flush(!is_tiny);
  const T factor = emd::gradient_factor<T>(problem.cost);
  Scratch scratch;
  const auto coords =
      transposed(problem.y.point(tile.pair, tile.first_column), tile.columns, dims, scratch);
  const emd::PaddedRows<T> column_grads(scratch, dims, tile.columns);

  Vec<T> cost{};
  for (int64_t row = 0; row < tile.rows; ++row) {
    const T* point = problem.x.point(tile.pair, tile.first_row) + row * dims;
    const T* weights = tile.match + row * problem.y.capacity;
    T grad_weights[emd::MatchCost<T>::kTile];
    Vec<T> row_cost{};
    for (int i = 0; i < tile.columns; i += kLanes<T>) {
      const Vec<T> squared = squared_distances(point, coords, i, dims);
      const Vec<T> grad_weight =
          gradient_weight(problem.cost, load(weights + i, tile.columns - i), squared);
      row_cost += grad_weight * squared;
      store(grad_weights + i, grad_weight * factor);
    }
    cost += row_cost;
    for (int axis = 0; axis < dims; ++axis) {
      const T own = finite_or_nan(point[axis]);
      Vec<T> sum{};
      for (int i = 0; i < tile.columns; i += kLanes<T>) {
        const Vec<T> part = load(grad_weights + i) * (own - load(coords[axis] + i));
        sum += part;
        store(column_grads[axis] + i, load(column_grads[axis] + i) - part);
      }
      tile.x_grads[row * dims + axis] = lane_sum(sum);
    }
  }
  problem.costs[number] = lane_sum(cost);
  for (int64_t i = 0; i < tile.columns; ++i) {
    for (int axis = 0; axis < dims; ++axis) tile.y_grads[i * dims + axis] = column_grads[axis][i];
  }
}
