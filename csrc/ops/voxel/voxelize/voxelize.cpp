#include "ops/voxel/voxelize/voxelize.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include "torch/cloud_pair.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops {
namespace {

using Numbers = at::ArrayRef<double>;

std::string describe_numbers(Numbers values) { return c10::str("(", c10::Join(", ", values), ")"); }

template <typename T>
voxelization::Lattice<T> checked_lattice(Numbers voxel_size, Numbers bounds, int64_t clouds) {
  const auto is_finite = [](double value) {
    return std::abs(value) <= std::numeric_limits<T>::max();
  };
  const auto is_size = [&](double value) { return is_finite(value) && static_cast<T>(value) > 0; };
  TORCH_CHECK_VALUE(
      voxel_size.size() == 3 && std::all_of(voxel_size.begin(), voxel_size.end(), is_size),
      "voxel_size must be three positive numbers (x, y, z), got ", describe_numbers(voxel_size));
  TORCH_CHECK_VALUE(bounds.size() == 6 && std::all_of(bounds.begin(), bounds.end(), is_finite),
                    "bounds must be six finite numbers, the minima and then the maxima, got ",
                    describe_numbers(bounds));

  voxelization::Lattice<T> lattice{};
  auto all_cells = static_cast<double>(std::max<int64_t>(clouds, 1));
  for (int axis = 0; axis < 3; ++axis) {
    const double cells = std::nearbyint((bounds[3 + axis] - bounds[axis]) / voxel_size[axis]);
    all_cells *= cells;
    TORCH_CHECK_VALUE(1 <= cells && cells <= voxelization::kMaxCellsPerAxis && all_cells < 0x1p62,
                      "bounds and voxel_size must give 1 to 2^30 cells along each axis, and fewer",
                      " than 2^62 in all clouds, got ", describe_numbers(bounds), " and ",
                      describe_numbers(voxel_size));
    lattice.origin[axis] = static_cast<T>(bounds[axis]);
    lattice.voxel_size[axis] = static_cast<T>(voxel_size[axis]);
    lattice.cells[axis] = static_cast<int>(cells);
  }
  return lattice;
}

// Returns coords, inverse, count, idx and, on the CPU, grid_shape.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> voxelize(const Tensor& xyz, Numbers voxel_size,
                                                            Numbers bounds,
                                                            const MaybeTensor& offsets,
                                                            std::optional<int64_t> max_voxels,
                                                            std::optional<int64_t> max_points) {
  check_shape({"xyz", xyz}, "(total, 3)", {kAnySize, 3});
  const CloudBatch clouds = checked_batch({"xyz", xyz}, std::nullopt, offsets);
  const int64_t voxel_limit = std::min(max_voxels.value_or(kMaxCount), kMaxCount);
  const int64_t slots = max_points.value_or(0);
  TORCH_CHECK_VALUE(voxel_limit >= 0, "max_voxels must be 0 or more, got ", voxel_limit);
  TORCH_CHECK_VALUE(!max_points || (1 <= slots && slots <= kMaxCount),
                    "max_points must lie in [1, ", kMaxCount, "], got ", slots);
  check_result_size("max_points", {std::min(xyz.size(0), voxel_limit * clouds.count()), slots});

  const auto integers = xyz.options().dtype(at::kLong);
  const Tensor inverse = at::empty({xyz.size(0)}, integers);
  Tensor coords, counts, idx;
  std::vector<int64_t> grid_shape;
  const auto allocate = [&](int voxels) {
    coords = at::empty({voxels, 4}, integers);
    counts = at::zeros({voxels}, integers);
    idx = at::empty({voxels, slots}, integers);
    return voxelization::Voxels{coords.mutable_data_ptr<int64_t>(),
                                counts.mutable_data_ptr<int64_t>(),
                                idx.mutable_data_ptr<int64_t>()};
  };
  dispatch(xyz, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    const auto lattice = checked_lattice<T>(voxel_size, bounds, clouds.count());
    grid_shape = {clouds.count(), lattice.cells[2], lattice.cells[1], lattice.cells[0]};
    voxelization::find_voxels<T>(backend,
                                 {clouds.view<T>(), lattice, static_cast<int>(voxel_limit),
                                  static_cast<int>(slots), inverse.mutable_data_ptr<int64_t>()},
                                 allocate);
  });
  return {coords, inverse, counts, idx, at::tensor(grid_shape)};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<voxelize>(
      library,
      "voxelize(Tensor xyz, float[] voxel_size, float[] bounds, Tensor? offsets, "
      "int? max_voxels, int? max_points) -> (Tensor, Tensor, Tensor, Tensor, Tensor)");
}

}  // namespace pointops
