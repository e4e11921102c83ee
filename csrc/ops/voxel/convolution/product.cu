// The product on the tensor cores, as an implicit matrix product in which each warp keeps the sums
// of its rows (see warp_tile.cuh). The two kernels differ in how the weights reach the warps.

#include "ops/voxel/convolution/warp_tile.cuh"

namespace pointops::sparse {
namespace {

// Walks the offsets of a bitmask, and within each the pieces of a row.
struct Cursor {
  unsigned offsets;
  int piece = 0;

  __device__ bool is_done() const { return offsets == 0; }
  __device__ int k() const { return lowest_bit(offsets); }

  __device__ void advance(int step, int pieces) {
    piece += step;
    if (piece < pieces) return;
    piece = 0;
    offsets &= offsets - 1;
  }
};

constexpr int kWarps = 4;
constexpr int kStep = 2;  // The pieces that a warp gathers before it uses the first.

// For narrow layers, whose weights stay in the L1 cache. Warps never wait for each other.
template <typename Tile>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    multiply_narrow(const __grid_constant__ PaddedProduct<typename Tile::F> job,
                    const __grid_constant__ Tiling tiling) {
  __shared__ TableTile<Tile::kRows> tables[kWarps];
  Tile tile(job, tiling, tables[warp_index()]);
  for (int first = 0; first < job.table.volume; first += kWarpSize) {
    Cursor cursor{tile.load_offsets(first)};
    if (first == 0) wait_and_hold_next_grid();
    while (!cursor.is_done()) {
      typename Tile::Piece pieces[kStep];
      Cursor ahead = cursor;
#pragma unroll
      for (int i = 0; i < kStep && !ahead.is_done(); ++i) {
        pieces[i] = tile.gather(ahead.k(), ahead.piece);
        ahead.advance(1, tiling.pieces);
      }
#pragma unroll
      for (int i = 0; i < kStep && !cursor.is_done(); ++i) {
        tile.accumulate(pieces[i], tile.weights_of(cursor.k(), cursor.piece));
        cursor.advance(1, tiling.pieces);
      }
    }
  }
  tile.store();
}

template <typename Tile>
struct WideShared {
  uint4 weights[2][kStep * Tile::kPieceWeights];
  TableTile<Tile::kRows> tables[kWarps];
  unsigned offsets[kWarps];
};

// For wide layers. The block's warps take each step together, so that its weights come from the L2
// cache once, and a warp sits out the offsets that only the others have. A step is kStep pieces,
// and the next step's rows and weights are on their way during it.
template <typename Tile, int kBlocks>
__global__ void __launch_bounds__(kWarps* kWarpSize, kBlocks)
    multiply_wide(const __grid_constant__ PaddedProduct<typename Tile::F> job,
                  const __grid_constant__ Tiling tiling) {
  extern __shared__ uint4 memory[];
  auto& shared = *reinterpret_cast<WideShared<Tile>*>(memory);
  Tile tile(job, tiling, shared.tables[warp_index()]);
  for (int first = 0; first < job.table.volume; first += kWarpSize) {
    const unsigned own = tile.load_offsets(first);
    if (first == 0) {
      wait_and_hold_next_grid();
    } else {
      __syncthreads();
    }
    if (lane_index() == 0) shared.offsets[warp_index()] = own;
    __syncthreads();
    Cursor cursor{0};
#pragma unroll
    for (const unsigned offsets : shared.offsets) cursor.offsets |= offsets;

    typename Tile::Piece next[kStep];
    const auto fetch = [&](int stage) {
      const auto* weights = tile.weights_of(cursor.k(), cursor.piece);
#pragma unroll
      for (int i = 0; i < kStep && cursor.piece + i < tiling.pieces; ++i) {
        if (own >> cursor.k() & 1) next[i] = tile.gather(cursor.k(), cursor.piece + i);
#pragma unroll
        for (int at = 0; at < Tile::kPieceWeights; at += kWarps * kWarpSize) {
          const int index = i * Tile::kPieceWeights + at + threadIdx.x;
          copy_async(&shared.weights[stage][index], weights + index);
        }
      }
      commit_copies();
    };
    if (!cursor.is_done()) fetch(0);
    for (int stage = 0; !cursor.is_done(); stage ^= 1) {
      const int count = own >> cursor.k() & 1 ? tiling.pieces - cursor.piece : 0;
      typename Tile::Piece current[kStep];
#pragma unroll
      for (int i = 0; i < kStep; ++i) current[i] = next[i];
      wait_for_copies<0>();
      __syncthreads();
      cursor.advance(kStep, tiling.pieces);
      if (!cursor.is_done()) fetch(stage ^ 1);
#pragma unroll
      for (int i = 0; i < kStep && i < count; ++i) {
        tile.accumulate(current[i], shared.weights[stage] + i * Tile::kPieceWeights);
      }
    }
  }
  tile.store();
}

// A warp owns one operand `a`. blockIdx.y is the offset.
template <typename Tile, typename F>
__global__ void pack_weights(const __grid_constant__ PaddedProduct<F> job, const Tiling tiling) {
  constexpr int kPerWord = 4 / sizeof(F);
  wait_for_prior_grid();
  const int operand = thread_index() % Tile::kPieceWeights / kWarpSize;
  const int piece = thread_index() / Tile::kPieceWeights % tiling.pieces;
  const int tile = thread_index() / Tile::kPieceWeights / tiling.pieces;
  if (tile >= tiling.channel_tiles) return;
  const int group = tile / tiling.tiles_per_group;
  const int channel = Tile::channel_of(operand % Tile::kMmas);
  const int out = tile % tiling.tiles_per_group * Tile::kChannels + channel;
  const int in = (piece * 4 + lane_in_group()) * (Tile::kPieceChannels / 4) +
                 operand / Tile::kMmas * 2 * kPerWord;
  Pack<float, 4 * kPerWord> values;
#pragma unroll
  for (int i = 0; i < 4 * kPerWord; ++i) {
    const int word = i / kPerWord;
    values.values[i] =
        job.weight.at(group, out + word % 2, blockIdx.y, in + word / 2 * kPerWord + i % kPerWord);
  }
  const int64_t step = (int64_t{tile} * job.table.volume + blockIdx.y) * tiling.pieces + piece;
  uint4* to = tiling.weights + step * Tile::kPieceWeights + operand * kWarpSize + lane_index();
  store_pack(reinterpret_cast<F*>(to), values.template to<F>());
  if (tiling.bias != nullptr && blockIdx.y == 0 && in == 0) {
    for (int i = 0; i < 2; ++i)
      tiling.bias[tile * Tile::kChannels + channel + i] = job.bias_at(group, out + i);
  }
}

template <typename F>
__global__ void add_splits(const Tiling tiling, int64_t size, F* result) {
  wait_for_prior_grid();
  const int64_t at = thread_index() * 4;
  if (at >= size) return;
  Pack<float, 4> sum = {};
#pragma unroll 4
  for (int split = 0; split < tiling.splits; ++split) {
    sum.add(load_pack<4>(tiling.partial_sums + split * size + at));
  }
  store_pack(result + at, sum.template to<F>());
}

// A block's time is that of its chain of steps, so few blocks with long chains are split.
int splits_for(const Cuda& cuda, int64_t blocks, int volume, int pieces) {
  constexpr int kLeastPieces = 12;
  const int64_t room = 3 * multiprocessor_count(cuda) / blocks;
  const int64_t worthwhile = smaller<int64_t>(int64_t{volume} * pieces / kLeastPieces, volume);
  return static_cast<int>(larger<int64_t>(smaller(room, worthwhile), 1));
}

template <typename Tile, typename F>
void run(const Cuda& cuda, const PaddedProduct<F>& job, void (*kernel)(PaddedProduct<F>, Tiling),
         size_t shared_bytes = 0) {
  const int volume = job.table.volume;
  Tiling tiling{};
  tiling.tiles_per_group = ceil_div(job.outs, Tile::kChannels);
  tiling.channel_tiles = job.weight.groups * tiling.tiles_per_group;
  tiling.pieces = ceil_div(job.ins, Tile::kPieceChannels);
  const int64_t blocks =
      int64_t{tiling.channel_tiles} * ceil_div(job.table.rows, kWarps * Tile::kRows);
  const int64_t size = int64_t{job.table.rows} * job.weight.groups * job.outs;
  tiling.splits = splits_for(cuda, blocks, volume, tiling.pieces);
  if (tiling.splits > 1) tiling.partial_sums = cuda.scratch.take<float>(tiling.splits * size);

  const int64_t per_offset = int64_t{tiling.channel_tiles} * tiling.pieces * Tile::kPieceWeights;
  tiling.weights = cuda.scratch.take<uint4>(per_offset * volume);
  if (job.bias.values != nullptr)
    tiling.bias = cuda.scratch.take<float>(tiling.channel_tiles * Tile::kChannels);
  launch(cuda, pack_weights<Tile, F>, thread_per_item(per_offset, volume).dependent(), job, tiling);
  launch(cuda, kernel, Grid{blocks, kWarps * kWarpSize, tiling.splits, shared_bytes}.dependent(),
         job, tiling);
  if (tiling.splits == 1) return;
  launch(cuda, add_splits<F>, thread_per_item(size / 4).dependent(), tiling, size, job.result);
}

template <typename Tile, typename F>
void run_narrow(const Cuda& cuda, const PaddedProduct<F>& job) {
  run<Tile>(cuda, job, multiply_narrow<Tile>);
}

template <typename Tile, int kBlocks, typename F>
void run_wide(const Cuda& cuda, const PaddedProduct<F>& job) {
  run<Tile>(cuda, job, multiply_wide<Tile, kBlocks>, sizeof(WideShared<Tile>));
}

}  // namespace

template <typename Math, typename F>
void multiply_on_tensor_cores(const Cuda& cuda, const PaddedProduct<F>& job) {
  if (job.outs <= 16) return run_narrow<WarpTile<Math, 32, 16, 32>>(cuda, job);
  if (job.outs <= 32) return run_narrow<WarpTile<Math, 16, 32, 64>>(cuda, job);
  // Full float32 has no registers to spare for the widest tile.
  if constexpr (!std::is_same_v<Math, float>) {
    if (round_up(job.outs, 128) == round_up(job.outs, 64)) {
      return run_wide<WarpTile<Math, 32, 128, 64>, 2>(cuda, job);
    }
  }
  run_wide<WarpTile<Math, 32, 64, 64>, 3>(cuda, job);
}

#define INSTANTIATE(Math) \
  template void multiply_on_tensor_cores<Math>(const Cuda&, const PaddedProduct<Stored<Math>>&);
INSTANTIATE(c10::Half) INSTANTIATE(c10::BFloat16) INSTANTIATE(Tf32) INSTANTIATE(float)

}  // namespace pointops::sparse
