// Writes the dense match. A thread takes a column and keeps its ten scalings in registers; a block
// goes down a few rows, whose scalings it reads from shared memory.

#include "core/launch.cuh"
#include "ops/emd/approx/math.cuh"

namespace pointops::emd {
namespace {

constexpr int kColumns = 128;
constexpr int kRows = 64;

template <typename T, int kDims>
struct alignas(16) PointScalings {
  T scalings[kRounds];
  T coords[kDims == kDynamicDims ? 1 : kDims];

  __device__ static PointScalings of(const Side<T>& side, int pair, int index) {
    PointScalings point = {};
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      point.scalings[round] = side.scalings_of(pair, round)[index];
    }
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis)
      point.coords[axis] = side.clouds.point(pair, index)[axis];
    return point;
  }
};

template <typename T, int kDims>
__global__ void __launch_bounds__(kColumns)
    write_match_tile(const __grid_constant__ DenseMatch<T> dense, int row_tiles, int column_tiles) {
  __shared__ PointScalings<T, kDims> shared_rows[kRows];
  const Clouds<T>& rows = dense.rows.clouds;
  const Clouds<T>& columns = dense.columns.clouds;
  const int pair = blockIdx.x / column_tiles / row_tiles;
  const int first_row = blockIdx.x / column_tiles % row_tiles * kRows;
  const int column = blockIdx.x % column_tiles * kColumns + threadIdx.x;
  const int row_count = min(kRows, rows.capacity - first_row);
  if (threadIdx.x < row_count) {
    shared_rows[threadIdx.x] =
        PointScalings<T, kDims>::of(dense.rows, pair, first_row + threadIdx.x);
  }
  __syncthreads();
  if (column >= columns.capacity) return;

  const auto own = PointScalings<T, kDims>::of(dense.columns, pair, column);
  const T sharpness = sharpness_of(dense.sharpness, pair);
  T* out = dense.match + rows.padded_slot(pair, first_row) * columns.capacity + column;
#pragma unroll 4
  for (int i = 0; i < row_count; ++i, out += columns.capacity) {
    const PointScalings<T, kDims> row = shared_rows[i];
    const T squared = kDims == kDynamicDims ? distance(rows.point(pair, first_row + i),
                                                       columns.point(pair, column), rows.dims)
                                            : distance(row.coords, own.coords, kDims);
    *out = match_entry(row.scalings, own.scalings, sharpness * squared);
  }
}

}  // namespace

template <typename T>
void write_match(const Cuda& cuda, const DenseMatch<T>& dense) {
  const Clouds<T>& rows = dense.rows.clouds;
  const int row_tiles = ceil_div(rows.capacity, kRows);
  const int column_tiles = ceil_div(dense.columns.clouds.capacity, kColumns);
  with_dims(rows.dims, [&](auto dims) {
    launch(cuda, write_match_tile<T, decltype(dims)::value>,
           {int64_t{rows.count} * row_tiles * column_tiles, kColumns}, dense, row_tiles,
           column_tiles);
  });
}

template void write_match(const Cuda&, const DenseMatch<float>&);
template void write_match(const Cuda&, const DenseMatch<double>&);

}  // namespace pointops::emd
