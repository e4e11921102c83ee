// A warp's tile of a product on the tensor cores: the rows of row_tile.cuh, and up to 128 output
// channels. The gathered rows are the operand `b` of mma.cuh, whose words lie as they do in memory.
// The weights are `a`, and are packed beforehand in the order in which lanes read them.
#pragma once

#include "ops/voxel/convolution/row_tile.cuh"
#include "ops/voxel/convolution/tiling.cuh"

namespace pointops::sparse {

template <typename Math, int kTileRows, int kTileChannels, int kPieceBytes>
class WarpTile {
 public:
  using F = Stored<Math>;
  using Rows = RowTile<F, kTileRows, kPieceBytes>;
  using Piece = typename Rows::Piece;
  static constexpr int kRows = kTileRows;
  static constexpr int kChannels = kTileChannels;
  static constexpr int kPieceChannels = Rows::kPieceChannels;
  static constexpr int kSteps = kPieceBytes / 32;  // `mma`s along a piece.
  static constexpr int kMmas = kChannels / 16;     // And across the channels.
  static constexpr int kPieceWeights = kMmas * kSteps * kWarpSize;
  static constexpr int kLaneRows = Rows::kLaneRows;

  // The channels of several `mma`s are interleaved, so that a lane's sums are runs of this many.
  static constexpr int kRun = smaller<int>(kChannels / 8, kVector<F>);

  // The channel of row `lane_group()` of an `mma`. That of the row eight below is the next one.
  __device__ static int channel_of(int mma) {
    return (mma / (kRun / 2) * 8 + lane_group()) * kRun + mma % (kRun / 2) * 2;
  }

  // A vector of the packed weights is one lane's part of an operand `a`.
  template <typename Weight>
  __device__ static float packed(int vector, int i, Weight weight) {
    constexpr int kPerWord = 4 / sizeof(F);
    const int operand = vector / kWarpSize;
    const int word = i / kPerWord;
    return weight(channel_of(operand % kMmas) + word % 2,
                  lane_in_group() * (kPieceChannels / 4) +
                      (operand / kMmas * 2 + word / 2) * kPerWord + i % kPerWord);
  }

  __device__ WarpTile(const PaddedProduct<F>& job, const Tiling& tiling, TableTile<kRows>& table)
      : job_(job),
        tiling_(tiling),
        rows_(job, table, blockIdx.x / tiling.channel_tiles,
              channel_tile() / tiling.tiles_per_group) {}

  // Loads 32 offsets of the table, and returns those to visit.
  __device__ unsigned load_offsets(int first_offset) {
    const int64_t step = int64_t{channel_tile()} * job_.table.volume + first_offset;
    weights_ = tiling_.weights + step * tiling_.pieces * kPieceWeights;
    const int offset = first_offset + lane_index();
    return rows_.load_offsets(first_offset,
                              tiling_.splits == 1 || offset % tiling_.splits == blockIdx.y);
  }

  // Here and below, `k` counts from the first loaded offset.
  __device__ const uint4* weights_of(int k, int piece) const {
    return weights_ + uint64_t{kPieceWeights} * unsigned(k * tiling_.pieces + piece);
  }

  __device__ Piece gather(int k, int piece) const { return rows_.gather(k, piece); }

  __device__ void accumulate(const Piece& piece, const uint4* weights) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int j = 0; j < kMmas; ++j) {
        const uint4 a = (weights + lane_index())[(step * kMmas + j) * kWarpSize];
#pragma unroll
        for (int i = 0; i < kLaneRows; ++i) {
          const uint32_t* b = piece.rows[i].values + 2 * step;
          mma<Math>(sums_[j][i], {a.x, a.y, a.z, a.w}, b[0], b[1]);
        }
      }
    }
  }

  __device__ void store() const {
    if (tiling_.splits == 1) return store(job_.result);
    store(tiling_.partial_sums +
          int64_t{blockIdx.y} * job_.table.rows * job_.weight.groups * job_.outs);
  }

 private:
  __device__ int channel_tile() const { return blockIdx.x % tiling_.channel_tiles; }

  // Column n of the i-th `mma` is row n * kLaneRows + i of the tile.
  template <typename T>
  __device__ void store(T* result) const {
    constexpr int kRuns = 2 * kMmas / kRun;
    const int first_out = channel_tile() % tiling_.tiles_per_group * kChannels;
    result += channel_tile() / tiling_.tiles_per_group * job_.outs + first_out;
    Pack<float, kRun> bias[kRuns] = {};
    if (tiling_.bias != nullptr && blockIdx.y == 0) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        bias[run] =
            load_pack<kRun>(tiling_.bias + channel_tile() * kChannels + channel_of(run * kRun / 2));
      }
    }
#pragma unroll
    for (int r = 0; r < 2 * kLaneRows; ++r) {
      const int row = rows_.result_row(lane_in_group() * 2 * kLaneRows + r);
      T* to = result + int64_t{row} * (job_.weight.groups * job_.outs);
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        Pack<float, kRun> sums = bias[run];
#pragma unroll
        for (int c = 0; c < kRun; ++c) {
          sums.values[c] += sums_[(run * kRun + c) / 2][r % kLaneRows][c % 2 * 2 + r / kLaneRows];
        }
        const int out = channel_of(run * kRun / 2);
        if (row >= 0 && first_out + out < job_.outs) store_pack(to + out, sums.template to<T>());
      }
    }
  }

  const PaddedProduct<F>& job_;
  const Tiling& tiling_;
  Rows rows_;
  const uint4* weights_;
  float sums_[kMmas][kLaneRows][4] = {};
};

}  // namespace pointops::sparse
