// The kernels without tensor cores: for depthwise layers, which have no matrix product, for
// float64, and for GPUs whose tensor cores lack the type. Each thread keeps a small tile of sums.

#include "ops/voxel/convolution/row_tile.cuh"

namespace pointops::sparse {
namespace {

constexpr int kSide = 4;  // Of a thread's tile.

// To (groups, volume, ins, outs), with the padding. blockIdx.y is the offset.
template <typename F>
__global__ void pack_weights(const Weight<F> weight, int ins, int outs, Accumulator<F>* packed) {
  const int64_t size = int64_t{ins} * outs;
  const int64_t group = thread_index() / size;
  const int64_t at = thread_index() % size;
  if (group >= weight.groups) return;
  packed[(group * weight.volume + blockIdx.y) * size + at] =
      weight.at(group, at % outs, blockIdx.y, at / outs);
}

// A thread owns four output channels of four rows that are neighbours in the plan's order.
template <typename F>
__global__ void multiply_rows(const __grid_constant__ PaddedProduct<F> job,
                              const Accumulator<F>* packed) {
  using A = Accumulator<F>;
  const int groups = job.weight.groups;
  const int columns = groups * job.outs / kSide;
  const int64_t first = thread_index() / columns * kSide;
  if (first >= job.table.rows) return;
  const int channel = thread_index() % columns * kSide;
  const int group = channel / job.outs;
  const int out = channel % job.outs;
  const bool has_duplicates = job.has_duplicates();
  int rows[kSide];
  Pack<A, kSide> sums[kSide];
#pragma unroll
  for (int r = 0; r < kSide; ++r) {
    rows[r] = job.order[smaller<int64_t>(first + r, job.table.rows - 1)];
#pragma unroll
    for (int c = 0; c < kSide; ++c) sums[r].values[c] = job.bias_at(group, out + c);
  }
  for (int offset = 0; offset < job.table.volume; ++offset) {
    int sources[kSide];
    int all = -1;
#pragma unroll
    for (int r = 0; r < kSide; ++r) {
      const bool reads =
          offset == job.duplicates.centre || !job.is_skipped(rows[r], has_duplicates);
      all &= sources[r] = reads ? job.table.entries[rows[r] * job.table.volume + offset] : -1;
    }
    if (all < 0) continue;
    const F* source = job.source_at(offset, has_duplicates) + group * job.ins;
    const A* weights = packed + (int64_t{group} * job.table.volume + offset) * job.ins * job.outs;
    for (int in = 0; in < job.ins; in += kSide) {
      Pack<A, kSide> w[kSide];
#pragma unroll
      for (int c = 0; c < kSide; ++c)
        w[c] = load_pack<kSide>(weights + int64_t{in + c} * job.outs + out);
#pragma unroll
      for (int r = 0; r < kSide; ++r) {
        if (sources[r] < 0) continue;
        const auto x = load_pack<kSide>(source + int64_t{sources[r]} * groups * job.ins + in);
#pragma unroll
        for (int c = 0; c < kSide; ++c) sums[r].add(w[c], A(x.values[c]));
      }
    }
  }
#pragma unroll
  for (int r = 0; r < kSide; ++r) {
    if (first + r >= job.table.rows) break;
    store_pack(job.result + int64_t{rows[r]} * groups * job.outs + channel,
               sums[r].template to<F>());
  }
}

template <typename A, typename First, typename Second, int kWidth>
__device__ void add_products(Pack<A, kWidth>& sums, const Pack<First, kWidth>& first,
                             const Pack<Second, kWidth>& second) {
#pragma unroll
  for (int c = 0; c < kWidth; ++c) sums.values[c] += A(first.values[c]) * A(second.values[c]);
}

constexpr int kDepthwiseWarps = 4;
constexpr int kDepthwiseRows = 16;
constexpr int kDepthwiseBytes = 128;

// A warp owns a tile of rows, and two pieces of each. blockIdx.x names both, the pieces fastest.
template <typename F>
__global__ void __launch_bounds__(kDepthwiseWarps* kWarpSize)
    multiply_depthwise(const __grid_constant__ PaddedProduct<F> job, const Accumulator<F>* packed) {
  using Tile = RowTile<F, kDepthwiseRows, kDepthwiseBytes / 2>;
  constexpr int kWidth = Tile::kPieceChannels / 4;
  __shared__ TableTile<kDepthwiseRows> tables[kDepthwiseWarps];
  const int parts = ceil_div(job.source_row_bytes, kDepthwiseBytes);
  const int first_piece = blockIdx.x % parts * 2;
  const auto channel = [&](int p) { return ((first_piece + p) * 4 + lane_in_group()) * kWidth; };
  Tile tile(job, tables[warp_index()], blockIdx.x / parts, 0);
  Pack<Accumulator<F>, kWidth> sums[2][Tile::kLaneRows] = {};
  for (int first = 0; first < job.table.volume; first += kWarpSize) {
    for (unsigned offsets = tile.load_offsets(first); offsets != 0;) {
      const int k = pop_lane(offsets);
      const typename Tile::Piece pieces[] = {tile.gather(k, first_piece),
                                             tile.gather(k, first_piece + 1)};
#pragma unroll
      for (int p = 0; p < 2; ++p) {
        if (channel(p) >= job.outs) break;
        const auto weights = load_pack<kWidth>(packed + int64_t{first + k} * job.outs + channel(p));
#pragma unroll
        for (int i = 0; i < Tile::kLaneRows; ++i) {
          Pack<F, kWidth> x;
          memcpy(&x, &pieces[p].rows[i], sizeof(x));
          add_products(sums[p][i], x, weights);
        }
      }
    }
  }
#pragma unroll
  for (int i = 0; i < Tile::kLaneRows; ++i) {
    const int row = tile.result_row(lane_group() * Tile::kLaneRows + i);
#pragma unroll
    for (int p = 0; p < 2; ++p) {
      if (row < 0 || channel(p) >= job.outs) continue;
#pragma unroll
      for (int c = 0; c < kWidth; ++c) sums[p][i].values[c] += job.bias_at(0, channel(p) + c);
      store_pack(job.result + int64_t{row} * job.outs + channel(p), sums[p][i].template to<F>());
    }
  }
}

// A thread owns a share of the pairs, and a tile of the weight.
template <typename F>
__global__ void sum_pairs(const __grid_constant__ PaddedPairs<F> job, const PartialSums<F> partial,
                          int64_t tiles) {
  using A = Accumulator<F>;
  if (thread_index() / tiles >= partial.shares.count) return;
  const int64_t tile = thread_index() % tiles;
  const int in = tile % (job.ins / kSide) * kSide;
  const int channel = tile / (job.ins / kSide) * kSide;
  const F* source = job.source + channel / job.outs * job.ins + in;
  partial.shares.for_each_part(thread_index() / tiles, [&](int slot, int begin, int end) {
    Pack<A, kSide> sums[kSide] = {};
#pragma unroll 2
    for (int i = begin; i < end; ++i) {
      const Pair pair = job.plan.pairs[i];
      const auto x = load_pack<kSide>(source + int64_t{pair.source} * job.groups * job.ins);
      const auto g =
          load_pack<kSide>(job.grad + int64_t{pair.row} * job.groups * job.outs + channel);
#pragma unroll
      for (int c = 0; c < kSide; ++c) sums[c].add(x, A(g.values[c]));
    }
#pragma unroll
    for (int c = 0; c < kSide; ++c) {
      const int64_t row = int64_t{slot} * job.groups * job.outs + channel + c;
      store_pack(partial.values + row * job.ins + in, sums[c]);
    }
  });
}

// A thread owns a share of the pairs, and a vector of channels.
template <typename F>
__global__ void sum_pairs_depthwise(const __grid_constant__ PaddedPairs<F> job,
                                    const PartialSums<F> partial, int64_t vectors) {
  constexpr int kWidth = kVector<F>;
  if (thread_index() / vectors >= partial.shares.count) return;
  const int channel = thread_index() % vectors * kWidth;
  partial.shares.for_each_part(thread_index() / vectors, [&](int slot, int begin, int end) {
    Pack<Accumulator<F>, kWidth> sums = {};
#pragma unroll 4
    for (int i = begin; i < end; ++i) {
      const Pair pair = job.plan.pairs[i];
      add_products(sums, load_pack<kWidth>(job.source + int64_t{pair.source} * job.ins + channel),
                   load_pack<kWidth>(job.grad + int64_t{pair.row} * job.ins + channel));
    }
    store_pack(partial.values + int64_t{slot} * job.ins + channel, sums);
  });
}

}  // namespace

template <typename F>
void multiply_plainly(const Cuda& cuda, const PaddedProduct<F>& job, bool is_depthwise) {
  const int ins = is_depthwise ? 1 : job.ins;
  const int64_t channels = int64_t{job.weight.groups} * job.outs;
  auto* packed = cuda.scratch.take<Accumulator<F>>(channels * ins * job.table.volume);
  launch(cuda, pack_weights<F>, thread_per_item(channels * ins, job.table.volume), job.weight, ins,
         job.outs, packed);
  if (is_depthwise) {
    const int64_t parts = ceil_div(job.source_row_bytes, kDepthwiseBytes);
    const int64_t blocks = parts * ceil_div(job.table.rows, kDepthwiseWarps * kDepthwiseRows);
    return launch(cuda, multiply_depthwise<F>, Grid{blocks, kDepthwiseWarps * kWarpSize}, job,
                  packed);
  }
  const int64_t threads = channels / kSide * ceil_div(job.table.rows, kSide);
  launch(cuda, multiply_rows<F>, thread_per_item(threads), job, packed);
}

template <typename F>
PartialSums<F> sum_pairs_plainly(const Cuda& cuda, const PaddedPairs<F>& job, bool is_depthwise) {
  const int64_t size = is_depthwise ? job.ins : int64_t{job.groups} * job.outs * job.ins;
  const int64_t tiles = size / (is_depthwise ? kVector<F> : kSide * kSide);
  const int64_t most_pairs = int64_t{job.table.rows} * job.table.volume;
  // Enough threads to fill the device, and shares short enough to keep their sums precise.
  const int64_t filling = smaller(1024 * multiprocessor_count(cuda) / tiles, most_pairs / 256);
  const int64_t count = larger(filling, ceil_div(most_pairs, 1 << 16));
  const Shares shares{job.plan.starts, job.table.volume, static_cast<int>(count)};
  const PartialSums<F> partial{shares, cuda.scratch.take<Accumulator<F>>(shares.slots() * size)};
  launch(cuda, is_depthwise ? sum_pairs_depthwise<F> : sum_pairs<F>, thread_per_item(count * tiles),
         job, partial, tiles);
  return partial;
}

#define INSTANTIATE(F)                                                        \
  template void multiply_plainly(const Cuda&, const PaddedProduct<F>&, bool); \
  template PartialSums<F> sum_pairs_plainly(const Cuda&, const PaddedPairs<F>&, bool);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::sparse
