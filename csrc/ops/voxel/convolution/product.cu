// The product on the tensor cores, as an implicit matrix product in which each warp keeps the sums
// of its rows (see warp_tile.cuh). The two kernels differ in how the weights reach the warps.
// blockIdx.x names a tile of tiling.cuh, and blockIdx.y a split.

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
          copy_async(shared_address(&shared.weights[stage][index]), weights + index);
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

template <typename Tile, typename F>
void run(const Cuda& cuda, const PaddedProduct<F>& job, void (*kernel)(PaddedProduct<F>, Tiling),
         size_t shared_bytes = 0) {
  multiply_in_tiles<Tile>(
      cuda, job, {kWarps * Tile::kRows, 3, 12, false}, [&](const Tiling& tiling) {
        const Grid grid{tiling.tiles, kWarps * kWarpSize, tiling.splits, shared_bytes};
        launch(cuda, kernel, grid.dependent(), job, tiling);
      });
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
