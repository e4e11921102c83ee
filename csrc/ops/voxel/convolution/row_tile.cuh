// A warp's rows of a product, consecutive in the plan's order, and how it gathers their sources.
//
// The warp visits only the offsets that its rows have. It reads the source rows straight into
// registers, a piece of 32 or 64 bytes at a time. Each group of four lanes has kLaneRows
// consecutive rows of the tile, and each lane a quarter of their pieces.
#pragma once

#include "core/mma.cuh"
#include "ops/voxel/convolution/padded.cuh"
#include "ops/voxel/convolution/table_tile.cuh"

namespace pointops::sparse {

template <typename F, int kRows, int kPieceBytes>
class RowTile {
 public:
  static constexpr int kLaneRows = kRows / 8;
  static constexpr int kPieceChannels = kPieceBytes / sizeof(F);

  struct Piece {
    Words<kPieceBytes / 16> rows[kLaneRows];
  };

  // A block has `warp_count()` tiles, and `block` counts those. Pieces are those of the group's
  // channels. It reads only the map, which is older than the kernel that packs the weights.
  __device__ RowTile(const PaddedProduct<F>& job, TableTile<kRows>& table, int block, int group)
      : job_(job), table_(table), has_duplicates_(job.has_duplicates()) {
    const int position = (block * warp_count() + warp_index()) * kRows + lane_index();
    row_ = lane_index() < kRows && position < job.table.rows ? job.order[position] : -1;
    const int first_in = lane_in_group() * (kPieceChannels / 4);
    pieces_ = ceil_div(job.ins - first_in, kPieceChannels);
    start_ = (group * job.ins + first_in) * sizeof(F);
  }

  // Loads 32 offsets of the table, of which lane k may leave out its own. Returns those to visit.
  __device__ unsigned load_offsets(int first_offset, bool takes_own = true) {
    const int offset = first_offset + lane_index();
    const unsigned wanted = job_.rows_reading(offset, row_, has_duplicates_);
    summed_ = ballot(job_.source_at(offset, has_duplicates_) != job_.source);
    return table_.load(job_.table, row_, first_offset, takes_own ? wanted : 0);
  }

  // `k` counts from the first loaded offset. Missing rows and channels read as zeros.
  __device__ Piece gather(int k, int piece) const {
    using Bits = std::conditional_t<kPieceBytes == 64, uint4, uint2>;
    const auto sources = load_pack<kLaneRows>(table_.entries[k] + lane_group() * kLaneRows);
    const char* from = reinterpret_cast<const char*>(summed_ >> k & 1 ? job_.summed : job_.source) +
                       (start_ + piece * kPieceBytes);
    Piece gathered;
#pragma unroll
    for (int i = 0; i < kLaneRows; ++i) {
      const char* at = from + uint64_t{job_.source_row_bytes} * unsigned(sources.values[i]);
      const bool exists = sources.values[i] >= 0 && piece < pieces_;
      // Past the L1 cache, which is better spent on the weights.
      const Bits bits = exists ? __ldcg(reinterpret_cast<const Bits*>(at)) : Bits{};
      memcpy(&gathered.rows[i], &bits, sizeof(bits));
    }
    return gathered;
  }

  // The row of the result for a row of the tile, or -1. The whole warp must call it.
  __device__ int result_row(int row_of_tile) const { return shuffle(row_, row_of_tile); }

 private:
  const PaddedProduct<F>& job_;
  TableTile<kRows>& table_;
  const bool has_duplicates_;
  int row_;          // Lane r has the tile's row r, or -1.
  int pieces_;       // Those in which this lane's quarter lies within the row.
  unsigned start_;   // Of this lane's first quarter, in bytes from the start of a source row.
  unsigned summed_;  // The loaded offsets that read the sums of cells.
};

}  // namespace pointops::sparse
