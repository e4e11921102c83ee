// The products that map rows: a stage's result, and its input's gradient. A block owns some columns
// of the result in every `splits`-th tile of rows. A finished tile goes through shared memory, a
// band at a time, so that a thread keeps to four columns, whose sums it takes for the norm.

#include "core/row_reader.cuh"
#include "ops/norm/mlp/tile.cuh"
#include "ops/norm/moments.cuh"
#include "ops/norm/terms.cuh"

namespace pointops::norm {
namespace {

constexpr int kHeight = 128;
constexpr int kDepth = 32;

// A thread's finished quads. A row past the end is -1.
template <int kCount>
struct Results {
  int rows[kCount], column;
  Quad quads[kCount];
};

// Adds the addend to a stage's result, and takes its moments.
struct ForwardEnding {
  static constexpr bool kIsForward = true;
  using Totals = ShiftedSums<float, kQuad>;
  using Mergeable = Moments<float, kQuad>;
  Addend addend;
  RowReader reader;
  StatisticsSink<float> sink;
  Moment<float>* partials;  // Null if no moments are wanted.

  template <int kCount>
  __device__ void use(Results<kCount>& results, const Line<float>*, Totals& totals) const {
    for (int slot = 0; slot < addend.slots; ++slot) {
      int slots[kCount], sources[kCount];
      float shares[kCount];
      Quad terms[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        slots[i] = results.rows[i] < 0 ? -1 : results.rows[i] * addend.slots + slot;
        shares[i] = addend.share(slots[i]);
      }
      reader.read(slots, sources);
      load_quads(addend.matrix, sources, results.column, terms);
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        results.quads[i].add(terms[i], sources[i] < 0 ? 0 : shares[i]);
    }
    if (partials == nullptr) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (results.rows[i] >= 0) totals.add(results.quads[i].values);
    }
  }

  static __device__ Mergeable mergeable(const Totals& totals) { return totals.moments(); }
};

// Takes the sums of a deferred norm's backward pass.
struct BackwardEnding {
  static constexpr bool kIsForward = false;
  using Totals = TermSums<float, kQuad>;
  using Mergeable = Totals;
  Operand input;
  TermSum<float>* partials;  // Null unless `input` is deferred.

  // Rows past the end have a gradient of 0, and so add nothing.
  template <int kCount>
  __device__ void use(const Results<kCount>& grad, const Line<float>* lines, Totals& totals) const {
    if (partials == nullptr) return;
    Quad x[kCount];
    load_quads(input.matrix, grad.rows, grad.column, x);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
#pragma unroll
      for (int j = 0; j < kQuad; ++j) {
        const float value = x[i].values[j];
        const float gated = input.transform.gate(lines[j](value), grad.quads[i].values[j]);
        totals.grad[j] += gated;
        totals.product[j] += gated * (value - lines[j].mean);
      }
    }
  }

  static __device__ Mergeable mergeable(const Totals& totals) { return totals; }
};

struct Mapping {
  Operand input;
  Matrix linear, result;
  int column_tiles, splits;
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

template <int kWidth, typename Ending>
struct Workspace {
  using Sums = Tile<kHeight, kWidth, kWidth == 32 ? 1 : 2>;
  using Lines = Line<float>[Ending::kIsForward ? kMostDeferredChannels : kWidth];
  union Step {
    struct {
      Panel<kHeight, kDepth, true> inputs;
      Panel<kWidth, kDepth, Ending::kIsForward> weights;
    } panels;
    float band[Sums::kBandRows][kWidth + 8];
    typename Ending::Mergeable totals[kThreads];
  };

  Step ring[(kSharedBytes - sizeof(Lines)) / sizeof(Step)];
  Lines lines;
};

template <int kWidth, typename Ending>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    map_tiles(const Mapping job, const Ending ending) {
  using Shared = Workspace<kWidth, Ending>;
  using Sums = typename Shared::Sums;
  using Part = Share<smaller(Sums::kBandRows, 4096 / kWidth), kWidth>;
  Shared& shared = shared_as<Shared>();
  const int rows = job.result.rows, depth = job.input.matrix.columns;
  const int left = blockIdx.x % job.column_tiles * kWidth;
  const int first = blockIdx.x / job.column_tiles, tiles = ceil_div(rows, kHeight);
  // In the order that leaves in the cache the rows with which the next norm's kernel starts.
  const auto top_of = [&](int tile) {
    return (Ending::kIsForward ? tiles - 1 - tile : tile) * kHeight;
  };
  wait_and_hold_next_grid();
  Pipeline pipeline(shared.ring, [&, tile = first, k = 0](typename Shared::Step& step) mutable {
    if (tile >= tiles) return;
    step.panels.inputs.fetch(job.input.matrix, top_of(tile), k);
    step.panels.weights.fetch(job.linear, left, k);
    k = k + kDepth < depth ? k + kDepth : 0;
    if (k == 0) tile += job.splits;
  });
  if constexpr (Ending::kIsForward) {
    fill_lines(shared.lines, job.input, 0);
    count_batch(ending.sink);
  } else {
    fill_lines(shared.lines, ending.input, left);
  }

  typename Ending::Totals totals{};
  for (int tile = first; tile < tiles; tile += job.splits) {
    Sums sums;
    if (Ending::kIsForward && job.input.is_deferred) {
      for (int k = 0; k < depth; k += kDepth) {
        const auto& step = pipeline.next();
        const Line<float>* lines = shared.lines + k;
        sums.add(step.panels.inputs, step.panels.weights, depth - k,
                 [&](float value, int, int at, int i) {
                   return activate(lines[at + depth_in_fragment(i)], value);
                 });
      }
    } else {
      for (int k = 0; k < depth; k += kDepth) {
        const auto& step = pipeline.next();
        sums.add(step.panels.inputs, step.panels.weights, depth - k, AsStored{});
      }
    }

    auto& finished = pipeline.current().band;
#pragma unroll
    for (int band = 0; band < Sums::kBands; ++band) {
      __syncthreads();
      sums.for_each_pair(band, [&](int row, int column, float2 pair) {
        *reinterpret_cast<float2*>(&finished[row][column]) = pair;
      });
      __syncthreads();
#pragma unroll 1
      for (int row = 0; row < Sums::kBandRows; row += Part::kCount * Part::kLanes) {
        const int top = top_of(tile) + band * Sums::kBandRows + row;
        Results<Part::kCount> results;
        results.column = left + Part::column();
#pragma unroll
        for (int i = 0; i < Part::kCount; ++i) {
          results.rows[i] = top + Part::row(i) < rows ? top + Part::row(i) : -1;
          results.quads[i] =
              *reinterpret_cast<Quad*>(&finished[row + Part::row(i)][Part::column()]);
        }
        ending.use(results, shared.lines + Part::column(), totals);
        store_quads(job.result, results.rows, results.column, results.quads);
      }
    }
  }
  if (ending.partials == nullptr) return;
  store_merged<Part>(job, left, Ending::mergeable(totals), shared.ring[0].totals, ending.partials);
}

// Returns how many partial sums each column has, if it `takes_sums`.
template <typename Ending>
int map_rows(const Cuda& cuda, Mapping job, Ending& ending, bool takes_sums) {
  const int tiles = ceil_div(job.result.rows, kHeight);
  const int multiprocessors = multiprocessor_count(cuda);
  // The widest tiles that the result needs, and that still give each multiprocessor a block.
  int width = 128;
  while (width > 32 && (job.result.columns <= width / 2 ||
                        int64_t{tiles} * ceil_div(job.result.columns, width) < multiprocessors)) {
    width /= 2;
  }
  job.column_tiles = ceil_div(job.result.columns, width);
  job.splits = smaller(tiles, larger(1, multiprocessors * kResidentBlocks / job.column_tiles));
  if (takes_sums) {
    using Partial = std::remove_pointer_t<decltype(ending.partials)>;
    ending.partials = cuda.scratch.take<Partial>(int64_t{job.result.columns} * job.splits);
  }
  with_constant<128, 64, 32>(width, [&](auto known) {
    launch_tiles<Workspace<known(), Ending>>(cuda, map_tiles<known(), Ending>,
                                             job.column_tiles * job.splits, job, ending);
  });
  return job.splits;
}

}  // namespace

bool has_tf32(const Cuda&) {
  return running_architecture() >= 80 && device_caps.shared_bytes >= kSharedBytes;
}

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
