// Writes the match. A thread owns a column and keeps its ten potentials in registers; a block goes
// down a few rows, whose potentials it reads from shared memory.

#include "core/launch.cuh"
#include "ops/approx_emd/math.cuh"

namespace pointops::emd {
namespace {

constexpr int kColumns = 128;
constexpr int kRows = 64;

template <typename T, int kDims>
struct alignas(16) Line {
  T potentials[kRounds];
  T at[kDims == kDynamicDims ? 1 : kDims];

  __device__ static Line of(const Side<T>& side, int pair, int index) {
    Line line = {};
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      line.potentials[round] = side.potentials_of(pair, round)[index];
    }
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) line.at[axis] = side.clouds.point(pair, index)[axis];
    return line;
  }
};

template <typename T, int kDims>
__global__ void __launch_bounds__(kColumns)
    expand_tile(const __grid_constant__ Expansion<T> expansion, int down, int across) {
  __shared__ Line<T, kDims> lines[kRows];
  const Clouds<T>& rows = expansion.rows.clouds;
  const Clouds<T>& columns = expansion.columns.clouds;
  const int pair = blockIdx.x / across / down;
  const int first_row = blockIdx.x / across % down * kRows;
  const int column = blockIdx.x % across * kColumns + threadIdx.x;
  const int row_count = min(kRows, rows.capacity - first_row);
  if (threadIdx.x < row_count) {
    lines[threadIdx.x] = Line<T, kDims>::of(expansion.rows, pair, first_row + threadIdx.x);
  }
  __syncthreads();
  if (column >= columns.capacity) return;

  const auto own = Line<T, kDims>::of(expansion.columns, pair, column);
  T* out = expansion.match + rows.slot(pair, first_row) * columns.capacity + column;
#pragma unroll 4
  for (int i = 0; i < row_count; ++i, out += columns.capacity) {
    const Line<T, kDims> row = lines[i];
    const T squared = kDims == kDynamicDims ? distance(rows.point(pair, first_row + i),
                                                       columns.point(pair, column), rows.dims)
                                            : distance(row.at, own.at, kDims);
    *out = match_entry(row.potentials, own.potentials, squared);
  }
}

}  // namespace

template <typename T>
void expand(const Cuda& cuda, const Expansion<T>& expansion) {
  const Clouds<T>& rows = expansion.rows.clouds;
  const int down = ceil_div(rows.capacity, kRows);
  const int across = ceil_div(expansion.columns.clouds.capacity, kColumns);
  with_dims(rows.dims, [&](auto dims) {
    launch(cuda, expand_tile<T, decltype(dims)::value>,
           {int64_t{rows.count} * down * across, kColumns}, expansion, down, across);
  });
}

template void expand(const Cuda&, const Expansion<float>&);
template void expand(const Cuda&, const Expansion<double>&);

}  // namespace pointops::emd
