// The products that map rows: a stage's result, and its input's gradient. A block owns some columns
// of the result in every `splits`-th tile of rows. A finished tile goes through shared memory, so
// that a thread keeps to four columns, whose sums it takes for the norm.

#include "core/row_reader.cuh"
#include "ops/norm/mlp/tile.cuh"
#include "ops/norm/moments.cuh"
#include "ops/norm/terms.cuh"

namespace pointops::norm {
namespace {

constexpr int kDepth = 32;
constexpr int kResidentBlocks = 2;

// Adds the addend to a stage's result, and takes its moments.
struct ForwardEnding {
  static constexpr bool kIsForward = true;
  using Totals = ShiftedSums<float, kQuad>;
  Addend addend;
  RowReader reader;
  StatisticsSink<float> sink;
  Moment<float>* partials;  // Null if no moments are wanted.

  template <typename Part, typename AllLines>
  __device__ void use(Part& part, int top, int left, int rows, const AllLines&,
                      Totals& totals) const {
    for (int slot = 0; slot < addend.slots; ++slot) {
      int slots[Part::kCount], sources[Part::kCount];
#pragma unroll
      for (int i = 0; i < Part::kCount; ++i) {
        slots[i] = top + Part::row(i) < rows ? (top + Part::row(i)) * addend.slots + slot : -1;
      }
      reader.read(slots, sources);
#pragma unroll
      for (int i = 0; i < Part::kCount; ++i) {
        const float share =
            addend.shares != nullptr && sources[i] >= 0 ? addend.shares[slots[i]] : 1;
        part.quads[i].add(load_quad(addend.matrix, sources[i], left + Part::column()), share);
      }
    }
    if (partials == nullptr) return;
#pragma unroll
    for (int i = 0; i < Part::kCount; ++i) {
      if (top + Part::row(i) < rows) totals.add(part.quads[i].values);
    }
  }

  static __device__ auto mergeable(const Totals& totals) { return totals.moments(); }
};

// Takes the sums of a deferred norm's backward pass.
struct BackwardEnding {
  static constexpr bool kIsForward = false;
  using Totals = TermSums<float, kQuad>;
  Operand input;
  TermSum<float>* partials;  // Null unless `input` is deferred.

  // Rows past the end have a gradient of 0, and so add nothing.
  template <typename Part, typename AllLines>
  __device__ void use(const Part& grad, int top, int left, int, const AllLines& all,
                      Totals& totals) const {
    if (partials == nullptr) return;
    Part x;
    x.fetch(input.matrix, top, left);
    Line<float> lines[kQuad];
    all.read(Part::column(), lines);
#pragma unroll
    for (int i = 0; i < Part::kCount; ++i) {
#pragma unroll
      for (int j = 0; j < kQuad; ++j) {
        const float value = x.quads[i].values[j];
        const float gated = input.transform.gate(lines[j](value), grad.quads[i].values[j]);
        totals.grad[j] += gated;
        totals.product[j] += gated * (value - lines[j].mean);
      }
    }
  }

  static __device__ Totals mergeable(const Totals& totals) { return totals; }
};

struct Mapping {
  Operand input;
  Matrix linear, result;
  int column_tiles, splits;
  bool is_reversed;
};

// Merges the parts of the threads that own the same columns, and stores one for each column.
template <typename Part, typename Totals, typename Partial>
__device__ void store_merged(const Mapping& job, int left, Totals totals, Totals* shared,
                             Partial* partials) {
  __syncthreads();
  for (int half = kThreads / 2; half >= Part::kQuads; half /= 2) {
    if (half <= threadIdx.x && threadIdx.x < 2 * half) shared[threadIdx.x] = totals;
    __syncthreads();
    if (threadIdx.x < half) totals.merge(shared[threadIdx.x + half]);
  }
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    const int column = left + Part::column() + i;
    if (threadIdx.x < Part::kQuads && column < job.result.columns) {
      partials[int64_t{column} * job.splits + blockIdx.x / job.column_tiles] = totals.partial(i);
    }
  }
}

template <int kHeight, int kWidth, int kAcross, typename Ending>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    map_tiles(const Mapping job, const Ending ending) {
  constexpr bool kIsForward = Ending::kIsForward;
  using Inputs = Panel<kHeight, kDepth, true>;
  using Weights = Panel<kWidth, kDepth, kIsForward>;
  using Results = Share<kHeight, kWidth>;
  __shared__ union {
    struct {
      Inputs inputs;
      Weights weights;
    } panels;
    alignas(Quad) float results[kHeight][kWidth + 8];
    decltype(Ending::mergeable({})) totals[kThreads];
  } shared;
  __shared__ Lines<kIsForward ? kMostDeferredChannels : kWidth> lines;

  const int rows = job.result.rows, depth = job.input.matrix.columns;
  const int left = blockIdx.x % job.column_tiles * kWidth;
  const int tiles = ceil_div(rows, kHeight);
  const auto top_of = [&](int tile) {
    return (job.is_reversed ? tiles - 1 - tile : tile) * kHeight;
  };
  typename Inputs::Part inputs;
  typename Weights::Part weights;
  const auto fetch = [&](int tile, int k) {
    inputs.fetch(job.input.matrix, top_of(tile), k);
    weights.fetch(job.linear, kIsForward ? left : k, kIsForward ? k : left);
  };
  wait_and_hold_next_grid();
  fetch(blockIdx.x / job.column_tiles, 0);
  if constexpr (kIsForward) {
    lines.fill(job.input, 0);
    count_batch(ending.sink);
  } else {
    lines.fill(ending.input, left);
  }

  typename Ending::Totals totals{};
  for (int tile = blockIdx.x / job.column_tiles; tile < tiles; tile += job.splits) {
    Tile<kHeight, kWidth, kAcross> sums;
    for (int k = 0; k < depth; k += kDepth) {
      __syncthreads();
      if (kIsForward && job.input.is_deferred) inputs.activate(lines, k);
      shared.panels.inputs.store(inputs);
      shared.panels.weights.store(weights);
      __syncthreads();
      const bool is_last = k + kDepth >= depth;
      fetch(is_last ? tile + job.splits : tile, is_last ? 0 : k + kDepth);
      sums.add(shared.panels.inputs, shared.panels.weights, depth - k);
    }

    __syncthreads();
    sums.for_each_pair([&](int row, int column, float2 pair) {
      *reinterpret_cast<float2*>(&shared.results[row][column]) = pair;
    });
    __syncthreads();
    Results results;
#pragma unroll
    for (int i = 0; i < Results::kCount; ++i) {
      results.quads[i] =
          *reinterpret_cast<Quad*>(&shared.results[Results::row(i)][Results::column()]);
    }
    ending.use(results, top_of(tile), left, rows, lines, totals);
#pragma unroll
    for (int i = 0; i < Results::kCount; ++i) {
      store_quad(job.result, top_of(tile) + Results::row(i), left + Results::column(),
                 results.quads[i]);
    }
  }
  if (ending.partials == nullptr) return;
  wait_for_prior_grid();  // Which is long done. This lets the next kernel start its launch.
  store_merged<Results>(job, left, Ending::mergeable(totals), shared.totals, ending.partials);
}

// Returns how many partial sums each column has, if it `takes_sums`.
template <typename Ending>
int map_rows(const Cuda& cuda, Mapping job, Ending& ending, bool takes_sums) {
  const auto run = [&](auto kernel, int height, int width) {
    const int tiles = ceil_div(job.result.rows, height);
    job.column_tiles = ceil_div(job.result.columns, width);
    const int most = larger(1, multiprocessor_count(cuda) * kResidentBlocks / job.column_tiles);
    job.splits = ceil_div(tiles, ceil_div(tiles, most));
    if (takes_sums) {
      using Partial = std::remove_pointer_t<decltype(ending.partials)>;
      ending.partials = cuda.scratch.take<Partial>(int64_t{job.result.columns} * job.splits);
    }
    launch(cuda, kernel, Grid{job.column_tiles * job.splits, kThreads}.dependent(), job, ending);
  };
  const int mode = getenv("MAP") ? atoi(getenv("MAP")) : 0;
  job.is_reversed = mode & 4;
  if (job.result.columns <= 32) {
    mode & 1 ? run(map_tiles<256, 32, 1, Ending>, 256, 32)
             : run(map_tiles<128, 32, 1, Ending>, 128, 32);
  } else if (mode & 2) {
    run(map_tiles<64, 64, 2, Ending>, 64, 64);
  } else {
    run(map_tiles<128, 64, 2, Ending>, 128, 64);
  }
  return job.splits;
}

}  // namespace

bool has_tf32(const Cuda&) { return running_architecture() >= 80; }

void map_forward(const Cuda& cuda, const Operand& input, const Matrix& linear, const Addend& addend,
                 const Matrix& result, const StatisticsSink<float>& sink) {
  const bool measures = sink.statistics != nullptr;
  ForwardEnding ending{addend, RowReader(addend.table), sink, nullptr};
  const int splits = map_rows(cuda, {input, linear, result}, ending, measures);
  if (measures) finish_moments(cuda, result.columns, splits, ending.partials, sink);
}

void map_backward(const Cuda& cuda, const Matrix& grad, const Matrix& linear, const Operand& input,
                  const Matrix& result, const GradientSink<float>& sink) {
  BackwardEnding ending{input, nullptr};
  const int splits = map_rows(cuda, {{grad}, linear, result}, ending, input.is_deferred);
  if (input.is_deferred)
    finish_terms(cuda, result.columns, splits, ending.partials, input.transform, sink);
}

}  // namespace pointops::norm
