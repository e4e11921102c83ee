// The IoU of all pairs, and its backward pass.

#include "ops/boxes/tile.cuh"

namespace pointops::boxes {
namespace {

// For few pairs, or few in each scene. A thread prepares two boxes and computes their IoU.
template <typename T>
__global__ void iou_of_pair(const __grid_constant__ Pairs<T> pairs, T* ious) {
  const int64_t row = thread_index() / pairs.columns;
  if (row >= pairs.all_rows()) return;
  const auto a = pairs.prepared(pairs.a, row);
  const auto b =
      pairs.prepared(pairs.b, row / pairs.rows * pairs.columns + thread_index() % pairs.columns);
  ious[thread_index()] = may_overlap(a.footprint, b.footprint)
                             ? iou(a.box, b.box)
                             : iou_without_overlap(a.footprint, b.footprint);
}

template <typename T>
struct PreparedPairs {
  PreparedBox<T>* a;
  PreparedBox<T>* b;
};

template <typename T>
__global__ void prepare_boxes(const __grid_constant__ Pairs<T> pairs, PreparedPairs<T> prepared) {
  wait_for_prior_grid();
  const int64_t index = thread_index();
  const bool is_a = blockIdx.y == 0;
  if (index >= (is_a ? pairs.all_rows() : pairs.all_columns())) return;
  (is_a ? prepared.a : prepared.b)[index] = pairs.prepared(is_a ? pairs.a : pairs.b, index);
}

template <typename T>
PreparedPairs<T> prepare(const Cuda& cuda, const Pairs<T>& pairs) {
  const PreparedPairs<T> prepared{cuda.scratch.take<PreparedBox<T>>(pairs.all_rows()),
                                  cuda.scratch.take<PreparedBox<T>>(pairs.all_columns())};
  launch(cuda, prepare_boxes<T>,
         thread_per_item(larger(pairs.all_rows(), pairs.all_columns()), 2).dependent(), pairs,
         prepared);
  return prepared;
}

// A block writes one tile.
template <typename T>
__global__ void __launch_bounds__(kTileColumns)
    iou_of_tile(const __grid_constant__ Pairs<T> pairs, PreparedPairs<T> prepared, T* ious) {
  __shared__ PreparedBox<T> rows[kTileRows];
  __shared__ IouBox<T> columns[kTileColumns];
  const unsigned across = ceil_div(pairs.columns, kTileColumns);
  const unsigned down = ceil_div(pairs.rows, kTileRows);
  const int64_t scene = blockIdx.x / across / down;
  const int first_row = blockIdx.x / across % down * kTileRows;
  const int first_column = blockIdx.x % across * kTileColumns;
  const int row_count = min(pairs.rows - first_row, kTileRows);
  T* tile = ious + (scene * pairs.rows + first_row) * pairs.columns + first_column;
  wait_for_prior_grid();

  const bool has_column = first_column + threadIdx.x < pairs.columns;
  const auto own =
      prepared.b[scene * pairs.columns + first_column + (has_column ? threadIdx.x : 0)];
  columns[threadIdx.x] = own.box;
  if (threadIdx.x < row_count) {
    rows[threadIdx.x] = prepared.a[scene * pairs.rows + first_row + threadIdx.x];
  }
  __syncthreads();
  unsigned near_rows = 0;
  T* entry = tile + threadIdx.x;
#pragma unroll 8
  for (int row = 0; row < (has_column ? row_count : 0); ++row, entry += pairs.columns) {
    const Footprint<T> other = rows[row].footprint;
    near_rows |= unsigned(may_overlap(other, own.footprint)) << row;
    *entry = iou_without_overlap(other, own.footprint);
  }
  for_each_near_pair(near_rows, [&](int row, int column) {
    tile[int64_t{row} * pairs.columns + column] = iou(rows[row].box, columns[column]);
  });
}

// kLanes lanes share a row, and sum its terms in a fixed order.
template <typename T, int kLanes>
__global__ void gradient_of_row(const __grid_constant__ IouBackward<T> args,
                                PreparedPairs<T> prepared) {
  wait_for_prior_grid();
  const Pairs<T>& pairs = args.pairs;
  if (thread_index() / kLanes >= pairs.all_rows()) return;
  const int row = thread_index() / kLanes;
  const PreparedBox<T> own = prepared.a[row];
  const PreparedBox<T>* others = prepared.b + int64_t{row / pairs.rows} * pairs.columns;
  const T* weights = args.grad_row(row);

  double sums[kBoxValues] = {};
  for (int column = threadIdx.x % kLanes; column < pairs.columns; column += kLanes) {
    // Each lane first skips to its next overlapping pair, so the warp computes gradients together.
    const auto has_gradient = [&](const Footprint<T> other) {
      const bool matters =
          may_overlap(own.footprint, other) || isnan(iou_without_overlap(own.footprint, other));
      return matters && weights[column * args.strides[2]] != 0;
    };
    while (column < pairs.columns && !has_gradient(others[column].footprint)) column += kLanes;
    if (column >= pairs.columns) break;
    const PreparedBox<T> other = others[column];
    const double weight =
        weights[column * args.strides[2]] + iou_without_overlap(own.footprint, other.footprint);
    T gradient[kBoxValues];
    iou_gradient(own.box, other.box, gradient);
#pragma unroll
    for (int i = 0; i < kBoxValues; ++i) sums[i] += weight * gradient[i];
  }
#pragma unroll
  for (int i = 0; i < kBoxValues; ++i) {
    const double sum = warp_reduce<1, kLanes>(sums[i], Plus{});
    if (threadIdx.x % kLanes == 0) args.store(row, i, sum);
  }
}

}  // namespace

template <typename T>
void write_ious(const Cuda& cuda, const Pairs<T>& pairs, T* ious) {
  constexpr int kFewPairs = 1 << 16;
  constexpr int kFewInAScene = 64;
  const int64_t count = pairs.all_rows() * pairs.columns;
  if (count <= kFewPairs || count / pairs.scenes <= kFewInAScene) {
    return launch(cuda, iou_of_pair<T>, thread_per_item(count), pairs, ious);
  }
  const int64_t tiles = int64_t{pairs.scenes} * ceil_div(pairs.rows, kTileRows) *
                        ceil_div(pairs.columns, kTileColumns);
  launch(cuda, iou_of_tile<T>, Grid{tiles, kTileColumns}.dependent(), pairs, prepare(cuda, pairs),
         ious);
}

template <typename T>
void iou_backward(const Cuda& cuda, const IouBackward<T>& args) {
  constexpr int kFewColumns = 8;
  with_constant<1, kWarpSize>(args.pairs.columns <= kFewColumns ? 1 : kWarpSize, [&](auto lanes) {
    launch(cuda, gradient_of_row<T, decltype(lanes)::value>,
           thread_per_item(args.pairs.all_rows() * lanes()).dependent(), args,
           prepare(cuda, args.pairs));
  });
}

template void write_ious(const Cuda&, const Pairs<float>&, float*);
template void write_ious(const Cuda&, const Pairs<double>&, double*);
template void iou_backward(const Cuda&, const IouBackward<float>&);
template void iou_backward(const Cuda&, const IouBackward<double>&);

}  // namespace pointops::boxes
