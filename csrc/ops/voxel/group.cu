// The gather. A thread copies the widest piece of a row that the alignment allows.

#include "core/launch.cuh"
#include "ops/voxel/voxel.h"

namespace pointops::voxel {
namespace {

template <typename Piece>
__global__ void copy_piece(const __grid_constant__ Group group, int64_t pieces) {
  const int64_t row = thread_index() / pieces;
  if (row >= group.rows) return;
  const int64_t point = group.idx[row];
  POINTOPS_DEVICE_ASSERT(-1 <= point && point < group.points,
                         "pointops: idx must lie between -1 and the number of features");
  const auto* from = reinterpret_cast<const Piece*>(group.features);
  reinterpret_cast<Piece*>(group.grouped)[thread_index()] =
      point < 0 ? Piece{} : from[thread_index() + (point - row) * pieces];
}

template <typename Piece>
bool try_pieces(const Cuda& cuda, const Group& group) {
  if ((reinterpret_cast<uintptr_t>(group.features) | group.row_bytes) % sizeof(Piece) != 0)
    return false;
  const int64_t pieces = group.row_bytes / sizeof(Piece);
  launch(cuda, copy_piece<Piece>, thread_per_item(group.rows * pieces), group, pieces);
  return true;
}

}  // namespace

void group(const Cuda& cuda, const Group& group) {
  try_pieces<uint4>(cuda, group) || try_pieces<uint32_t>(cuda, group) ||
      try_pieces<uint16_t>(cuda, group);
}

}  // namespace pointops::voxel
