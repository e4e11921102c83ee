// The gradient of a stage's linear map: the sum, over the rows, of the outer product of the
// gradient and the input. A block owns a tile of the result and every `splits`-th panel of rows,
// and a second kernel adds up the blocks' sums.

#include "ops/norm/mlp/tile.cuh"

namespace pointops::norm {
namespace {

struct OuterProducts {
  Matrix grad;
  Operand input;
  int column_tiles, tiles, splits;
  float* partials;  // (splits, rows of the result, columns of the result)
};

// The input is the left operand, since fewer warps read each of that one's values.
template <int kInputs, int kOutputs, int kDepth>
struct Workspace {
  struct Step {
    Panel<kInputs, kDepth, false> inputs;
    Panel<kOutputs, kDepth, false> grads;
  };
  Line<float> lines[kInputs];
  Step ring[(kSharedBytes - sizeof(lines)) / sizeof(Step)];
};

template <int kInputs, int kOutputs, int kDepth>
__global__ void __launch_bounds__(kThreads, kResidentBlocks) sum_panels(const OuterProducts job) {
  using Shared = Workspace<kInputs, kOutputs, kDepth>;
  using Sums = Tile<kInputs, kOutputs, kInputs == 32 ? 4 : 2>;
  Shared& shared = shared_as<Shared>();
  const int split = blockIdx.x / job.tiles;
  const int top = blockIdx.x % job.tiles / job.column_tiles * kOutputs;
  const int left = blockIdx.x % job.column_tiles * kInputs;
  wait_and_hold_next_grid();
  Pipeline pipeline(shared.ring, [&, row = split * kDepth](typename Shared::Step& step) mutable {
    if (row >= job.grad.rows) return;
    step.inputs.fetch(job.input.matrix, left, row);
    step.grads.fetch(job.grad, top, row);
    row += job.splits * kDepth;
  });
  fill_lines(shared.lines, job.input, left);
  __syncthreads();
  Line<float> lines[Sums::kBands][2];
#pragma unroll
  for (int i = 0; job.input.is_deferred && i < 2 * Sums::kBands; ++i) {
    lines[i / 2][i % 2] =
        shared.lines[i / 2 * Sums::kBandRows + Sums::top_in_band() + side_in_fragment(i)];
  }

  // Rows past the end have a gradient of 0, and so add nothing.
  Sums sums;
  const auto add_all = [&](auto prepare) {
    for (int row = split * kDepth; row < job.grad.rows; row += job.splits * kDepth) {
      const auto& step = pipeline.next();
      sums.add(step.inputs, step.grads, kDepth, prepare);
    }
  };
  if (job.input.is_deferred) {
    add_all([&](float value, int band, int, int i) { return activate(lines[band][i % 2], value); });
  } else {
    add_all(AsStored{});
  }

  const int height = job.grad.columns, width = job.input.matrix.columns;
#pragma unroll
  for (int band = 0; band < Sums::kBands; ++band) {
    sums.for_each_pair(band, [&](int input, int output, float2 pair) {
      const int row = top + output, column = left + band * Sums::kBandRows + input;
      float* first = job.partials + (int64_t{split} * height + row) * width + column;
      if (row < height && column < width) first[0] = pair.x;
      if (row + 1 < height && column < width) first[width] = pair.y;
    });
  }
}

template <int kInputs, int kOutputs, int kDepth>
void sum_splits(const Cuda& cuda, OuterProducts& job) {
  constexpr int kLeastRows = 128;  // For a block, whose sums must be stored and read again.
  const int height = job.grad.columns, width = job.input.matrix.columns;
  job.column_tiles = ceil_div(width, kInputs);
  job.tiles = ceil_div(height, kOutputs) * job.column_tiles;
  const int most = multiprocessor_count(cuda) * kResidentBlocks / job.tiles;
  job.splits = larger(1, smaller(most, job.grad.rows / kLeastRows));
  job.partials = cuda.scratch.take<float>(int64_t{height} * width * job.splits);
  launch_tiles<Workspace<kInputs, kOutputs, kDepth>>(cuda, sum_panels<kInputs, kOutputs, kDepth>,
                                                     job.tiles * job.splits, job);
}

// A block owns `kThreads / lanes` neighbouring results, and each has `lanes` threads.
__global__ void add_splits(const float* partials, int splits, int lanes, const Matrix result) {
  __shared__ float sums[kThreads];
  const int width = kThreads / lanes;
  const int64_t size = int64_t{result.rows} * result.columns;
  const int64_t at = int64_t{blockIdx.x} * width + threadIdx.x % width;
  wait_for_prior_grid();
  float sum = 0;
#pragma unroll 16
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
  constexpr int kSplitsPerLane = 16;
  const int64_t size = int64_t{result.rows} * result.columns;
  OuterProducts job{grad, input};
  if (result.columns <= 32) {
    sum_splits<32, 64, 64>(cuda, job);
  } else if (result.rows <= 64) {
    sum_splits<64, 64, 32>(cuda, job);
  } else {
    sum_splits<64, 128, 32>(cuda, job);
  }
  const int lanes = smaller(kWarpSize, 1 << ceil_log2(ceil_div(job.splits, kSplitsPerLane)));
  launch(cuda, add_splits, Grid{ceil_div(size * lanes, kThreads), kThreads}.dependent(),
         job.partials, job.splits, lanes, result);
}

}  // namespace pointops::norm
