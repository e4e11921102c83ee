// The gradient of a stage's linear map: the sum, over the rows, of the outer product of the
// gradient and the input. A block owns a tile of the result and every `splits`-th panel of rows,
// and a second kernel adds up the blocks' sums.

#include "ops/norm/mlp/tile.cuh"

namespace pointops::norm {
namespace {

constexpr int kResidentBlocks = 2;

struct OuterProducts {
  Matrix grad;
  Operand input;
  int column_tiles, tiles, splits;
  float* partials;  // (splits, rows of the result, columns of the result)
};

template <int kHeight, int kWidth, int kDepth, int kAcross>
__global__ void __launch_bounds__(kThreads, kResidentBlocks) sum_panels(const OuterProducts job) {
  using Grads = Panel<kHeight, kDepth, false>;
  using Inputs = Panel<kWidth, kDepth, false>;
  __shared__ Grads grad_panel;
  __shared__ Inputs input_panel;
  __shared__ Lines<kWidth> lines;
  const int split = blockIdx.x / job.tiles;
  const int top = blockIdx.x % job.tiles / job.column_tiles * kHeight;
  const int left = blockIdx.x % job.column_tiles * kWidth;
  typename Grads::Part grads;
  typename Inputs::Part inputs;
  const auto fetch = [&](int row) {
    grads.fetch(job.grad, row, top);
    inputs.fetch(job.input.matrix, row, left);
  };
  wait_and_hold_next_grid();
  fetch(split * kDepth);
  lines.fill(job.input, left);

  // Rows past the end have a gradient of 0, and so add nothing.
  Tile<kHeight, kWidth, kAcross> sums;
  for (int row = split * kDepth; row < job.grad.rows; row += job.splits * kDepth) {
    __syncthreads();
    if (job.input.is_deferred) inputs.activate(lines, 0);
    grad_panel.store(grads);
    input_panel.store(inputs);
    __syncthreads();
    fetch(row + job.splits * kDepth);
    sums.add(grad_panel, input_panel, kDepth);
  }

  wait_for_prior_grid();  // Which is long done. This lets the next kernel start its launch.
  const int height = job.grad.columns, width = job.input.matrix.columns;
  sums.for_each_pair([&](int row, int column, float2 pair) {
    float* first = job.partials + (int64_t{split} * height + top + row) * width + left + column;
    if (top + row < height && left + column < width) first[0] = pair.x;
    if (top + row < height && left + column + 1 < width) first[1] = pair.y;
  });
}

// A block owns `kThreads / lanes` neighbouring results, and each has `lanes` threads.
__global__ void add_splits(const float* partials, int splits, int lanes, const Matrix result) {
  __shared__ float sums[kThreads];
  const int width = kThreads / lanes;
  const int64_t size = int64_t{result.rows} * result.columns;
  const int64_t at = int64_t{blockIdx.x} * width + threadIdx.x % width;
  wait_for_prior_grid();
  float sum = 0;
#pragma unroll 8
  for (int split = threadIdx.x / width; split < splits; split += lanes) {
    sum += at < size ? partials[split * size + at] : 0;
  }
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x >= width || at >= size) return;
  for (int lane = 1; lane < lanes; ++lane) sum += sums[lane * width + threadIdx.x];
  result.values[at / result.columns * result.stride + at % result.columns] = sum;
}

}  // namespace

void sum_outer_products(const Cuda& cuda, const Matrix& grad, const Operand& input,
                        const Matrix& result) {
  constexpr int kLeastRows = 128;  // For a block, whose sums must be stored and read again.
  constexpr int kSplitsPerLane = 8;
  const int64_t size = int64_t{result.rows} * result.columns;
  OuterProducts job{grad, input};
  const auto run = [&](auto kernel, int height, int width) {
    job.column_tiles = ceil_div(result.columns, width);
    job.tiles = ceil_div(result.rows, height) * job.column_tiles;
    const int most = multiprocessor_count(cuda) * kResidentBlocks / job.tiles;
    job.splits = larger(1, smaller(most, grad.rows / kLeastRows));
    job.partials = cuda.scratch.take<float>(size * job.splits);
    launch(cuda, kernel, Grid{job.tiles * job.splits, kThreads}.dependent(), job);
  };
  const int mode = getenv("OUTER") ? atoi(getenv("OUTER")) : 0;
  if (result.rows <= 32 || (mode & 1 && result.columns <= 32)) {
    run(sum_panels<32, 32, 128, 4>, 32, 32);
  } else if (result.rows <= 64 || mode & 2) {
    run(sum_panels<64, 64, 64, 2>, 64, 64);
  } else if (mode & 4 && result.columns > 64) {
    run(sum_panels<128, 128, 16, 2>, 128, 128);
  } else {
    run(sum_panels<128, 64, 32, 2>, 128, 64);
  }
  const int lanes = smaller(kWarpSize, 1 << ceil_log2(ceil_div(job.splits, kSplitsPerLane)));
  launch(cuda, add_splits, Grid{ceil_div(size * lanes, kThreads), kThreads}.dependent(),
         job.partials, job.splits, lanes, result);
}

}  // namespace pointops::norm
