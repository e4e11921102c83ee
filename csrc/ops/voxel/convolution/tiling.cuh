// What the products on the tensor cores share: their division into tiles, the weights packed in the
// order in which a tile reads them, and the sum of a split product's parts.
#pragma once

#include "core/mma.cuh"
#include "ops/voxel/convolution/padded.cuh"

namespace pointops::sparse {

// A tile has some rows and some output channels. Tiles are numbered with the channels fastest, so
// that the source rows are still in the L2 cache.
struct Tiling {
  int tiles_per_group;
  int channel_tiles;  // In all groups.
  int64_t tiles;
  int pieces;  // In a group's part of a source row.
  // Few rows leave multiprocessors idle. Split s then takes the offsets that are s modulo `splits`,
  // and writes to `partial_sums`, (splits, rows, groups * outs).
  int splits;
  float* partial_sums;
  uint4* weights;  // (channel_tiles, volume, pieces, vectors of a piece)
  float* bias;     // (channel_tiles, channels of a tile), or null.
  int* taken;      // Starts at 0. Blocks that take tile after tile count them here.
};

// A thread owns a vector, whose entries `Tile::packed` picks. blockIdx.y is the offset.
template <typename Tile, typename F>
__global__ void pack_weights(const __grid_constant__ PaddedProduct<F> job, const Tiling tiling) {
  wait_for_prior_grid();
  if (thread_index() == 0 && tiling.taken != nullptr) *tiling.taken = 0;
  const int vector = thread_index() % Tile::kPieceWeights;
  const int piece = thread_index() / Tile::kPieceWeights % tiling.pieces;
  const int tile = thread_index() / Tile::kPieceWeights / tiling.pieces;
  if (tile >= tiling.channel_tiles) return;
  const int group = tile / tiling.tiles_per_group;
  const int first_out = tile % tiling.tiles_per_group * Tile::kChannels;
  const auto weight = [&](int out, int in) {
    return job.weight.at(group, first_out + out, blockIdx.y, piece * Tile::kPieceChannels + in);
  };
  Pack<float, kVector<F>> values;
#pragma unroll
  for (int i = 0; i < kVector<F>; ++i) values.values[i] = Tile::packed(vector, i, weight);
  const int64_t step = (int64_t{tile} * job.table.volume + blockIdx.y) * tiling.pieces + piece;
  uint4* to = tiling.weights + step * Tile::kPieceWeights + vector;
  store_pack(reinterpret_cast<F*>(to), values.template to<F>());
  if (tiling.bias != nullptr && blockIdx.y == 0 && piece == 0 && vector < Tile::kChannels) {
    tiling.bias[tile * Tile::kChannels + vector] = job.bias_at(group, first_out + vector);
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

// How a kernel's blocks take their tiles.
struct Blocks {
  int rows;                // Of a tile.
  int per_multiprocessor;  // At once.
  int least_pieces;        // That a split must have to pay for its partial sums.
  bool are_persistent;     // Whether each takes tile after tile.
};

// Packs the weights, and has `multiply(tiling)` launch the kernel.
template <typename Tile, typename F, typename Multiply>
void multiply_in_tiles(const Cuda& cuda, const PaddedProduct<F>& job, Blocks blocks,
                       Multiply multiply) {
  const int volume = job.table.volume;
  Tiling tiling{};
  tiling.tiles_per_group = ceil_div(job.outs, Tile::kChannels);
  tiling.channel_tiles = job.weight.groups * tiling.tiles_per_group;
  tiling.tiles = int64_t{tiling.channel_tiles} * ceil_div(job.table.rows, blocks.rows);
  tiling.pieces = ceil_div(job.ins, Tile::kPieceChannels);

  // A block's time is that of its chain of steps, so few blocks with long chains are split.
  const int64_t room = blocks.per_multiprocessor * multiprocessor_count(cuda) / tiling.tiles;
  const int64_t worthwhile =
      smaller<int64_t>(int64_t{volume} * tiling.pieces / blocks.least_pieces, volume);
  tiling.splits = static_cast<int>(larger<int64_t>(smaller(room, worthwhile), 1));
  const int64_t size = int64_t{job.table.rows} * job.weight.groups * job.outs;
  if (tiling.splits > 1) tiling.partial_sums = cuda.scratch.take<float>(tiling.splits * size);

  const int64_t per_offset = int64_t{tiling.channel_tiles} * tiling.pieces * Tile::kPieceWeights;
  tiling.weights = cuda.scratch.take<uint4>(per_offset * volume + 1);
  if (blocks.are_persistent)
    tiling.taken = reinterpret_cast<int*>(tiling.weights + per_offset * volume);
  if (job.bias.values != nullptr) {
    tiling.bias = cuda.scratch.take<float>(tiling.channel_tiles * Tile::kChannels);
  }
  launch(cuda, pack_weights<Tile, F>, thread_per_item(per_offset, volume).dependent(), job, tiling);
  multiply(tiling);
  if (tiling.splits == 1) return;
  launch(cuda, add_splits<F>, thread_per_item(size / 4).dependent(), tiling, size, job.result);
}

}  // namespace pointops::sparse
