#include "ops/voxel/voxelize/voxelize.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include "torch/cloud_pair.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops {
namespace {

using voxelization::kMaxCellsPerAxis;
using voxelization::Lattice;
using Numbers = at::ArrayRef<double>;

std::string describe_numbers(Numbers values) { return c10::str("(", c10::Join(", ", values), ")"); }

// How many cells cover [low, high). A range that exceeds a whole number of cells only by the
// rounding of its numbers, to float32 at worst, gets no cell for the excess.
double covering_cells(double low, double high, double size) {
  const double rounding = std::min(0x1p-22 * (std::abs(low) + std::abs(high)) / size, 0.01);
  return low < high ? std::max(std::ceil((high - low) / size - rounding), 1.0) : 0;
}

template <typename T>
bool has_valid_size(const Lattice<T>& lattice, int64_t clouds) {
  auto all_cells = static_cast<double>(std::max<int64_t>(clouds, 1));
  for (const auto& axis : lattice.axes) {
    if (axis.cells < 1 || axis.cells > kMaxCellsPerAxis || std::abs(axis.first_cell) >= 0x1p62) {
      return false;
    }
    all_cells *= axis.cells;
  }
  return all_cells < 0x1p62;
}

constexpr const char* kSizeLimits =
    " must give 1 to 2^30 cells along each axis, and fewer than 2^62 in all clouds, got ";

// Without bounds, only the voxel sizes are set.
template <typename T>
Lattice<T> checked_lattice(Numbers voxel_size, Numbers bounds, bool rounds_grid, int64_t clouds) {
  const auto is_finite = [](double value) {
    return std::abs(value) <= std::numeric_limits<T>::max();
  };
  const auto is_size = [&](double value) { return is_finite(value) && static_cast<T>(value) > 0; };
  TORCH_CHECK_VALUE(
      voxel_size.size() == 3 && std::all_of(voxel_size.begin(), voxel_size.end(), is_size),
      "voxel_size must be three positive numbers (x, y, z), or one for all, got ",
      describe_numbers(voxel_size));
  Lattice<T> lattice{};
  for (int i = 0; i < 3; ++i) lattice.axes[i].voxel_size = static_cast<T>(voxel_size[i]);
  if (bounds.empty()) return lattice;

  TORCH_CHECK_VALUE(bounds.size() == 6 && std::all_of(bounds.begin(), bounds.end(), is_finite),
                    "bounds must be six finite numbers, the minima and then the maxima, got ",
                    describe_numbers(bounds));
  for (int i = 0; i < 3; ++i) {
    const double low = bounds[i];
    const double high = bounds[3 + i];
    const double cells = rounds_grid ? std::nearbyint((high - low) / voxel_size[i])
                                     : covering_cells(low, high, voxel_size[i]);
    auto& axis = lattice.axes[i];
    axis.low = axis.origin = static_cast<T>(low);
    axis.high = rounds_grid ? kInfinity<T> : static_cast<T>(high);
    axis.cells = 1 <= cells && cells <= kMaxCellsPerAxis ? static_cast<int>(cells) : 0;
    axis.clamp_to = rounds_grid ? axis.cells : axis.cells - 1;
  }
  TORCH_CHECK_VALUE(has_valid_size(lattice, clouds), "bounds and voxel_size", kSizeLimits,
                    describe_numbers(bounds), " and ", describe_numbers(voxel_size));
  return lattice;
}

// Returns coords, inverse, count, idx and, on the CPU, grid_shape. With empty `bounds` the grid is
// fitted to the points, and grid_shape is followed by the origin's x, y and z, in voxels.
// `rounds_grid` asks for the rule of spconv and mmcv: the number of cells is rounded to the
// nearest, and a point is inside if its cell is.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> voxelize(
    const Tensor& xyz, Numbers voxel_size, Numbers bounds, const MaybeTensor& offsets,
    std::optional<int64_t> max_voxels, std::optional<int64_t> max_points, bool rounds_grid) {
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
  dispatch(xyz, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    const voxelization::Voxelization<T> job{
        clouds.view<T>(),
        checked_lattice<T>(voxel_size, bounds, rounds_grid, clouds.count()),
        bounds.empty(),
        static_cast<int>(voxel_limit),
        static_cast<int>(slots),
        inverse.mutable_data_ptr<int64_t>()};
    voxelization::find_voxels<T>(backend, job, [&](int voxels, const Lattice<T>& lattice) {
      TORCH_CHECK_VALUE(has_valid_size(lattice, clouds.count()), "the points and voxel_size",
                        kSizeLimits, "more with ", describe_numbers(voxel_size),
                        ". Pass bounds to leave distant points out");
      const auto& [x, y, z] = lattice.axes;
      grid_shape = {clouds.count(), z.cells, y.cells, x.cells};
      for (const auto& axis : lattice.axes) {
        if (job.fits_lattice) grid_shape.push_back(static_cast<int64_t>(axis.first_cell));
      }
      coords = at::empty({voxels, 4}, integers);
      counts = at::zeros({voxels}, integers);
      idx = at::empty({voxels, slots}, integers);
      return voxelization::Voxels{coords.mutable_data_ptr<int64_t>(),
                                  counts.mutable_data_ptr<int64_t>(),
                                  idx.mutable_data_ptr<int64_t>()};
    });
  });
  return {coords, inverse, counts, idx, at::tensor(grid_shape)};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<voxelize>(library,
                      "voxelize(Tensor xyz, float[] voxel_size, float[] bounds, Tensor? offsets, "
                      "int? max_voxels, int? max_points, bool rounds_grid=False) "
                      "-> (Tensor, Tensor, Tensor, Tensor, Tensor)");
}

}  // namespace pointops
