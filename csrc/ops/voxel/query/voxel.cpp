#include "ops/voxel/query/voxel.h"

#include <ATen/ops/empty.h>
#include <c10/util/safe_numerics.h>

#include <algorithm>

#include "ops/voxel/query/sorted_grid.h"
#include "torch/checks.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops {
namespace {

using voxel::SparseGrid;

constexpr int64_t kWordsPerRun = sizeof(voxel::KeyedRun) / sizeof(int64_t);

bool none_negative(at::IntArrayRef values) {
  return std::all_of(values.begin(), values.end(), [](int64_t value) { return value >= 0; });
}

voxel::GridShape checked_grid_shape(at::IntArrayRef sizes) {
  TORCH_CHECK_VALUE(sizes.size() == 4 && none_negative(sizes),
                    "grid_shape must be four sizes (B, Z, Y, X), got ", describe(sizes));
  uint64_t cells = 0;
  const bool overflows = c10::safe_multiplies_u64(sizes, &cells);
  TORCH_CHECK_VALUE(!overflows && cells <= INT64_MAX,
                    "grid_shape must have fewer than 2^63 cells, got ", describe(sizes));
  return {sizes[0], sizes[1], sizes[2], sizes[3]};
}

void check_range(at::IntArrayRef range, at::IntArrayRef grid_shape) {
  TORCH_CHECK_VALUE(range.size() == 3 && none_negative(range),
                    "max_range must be three sizes (z, y, x), none negative, got ",
                    describe(range));
  double cells = 1;
  for (int axis = 0; axis < 3; ++axis) {
    cells *= std::min(2 * static_cast<double>(range[axis]) + 1,
                      static_cast<double>(grid_shape[axis + 1]));
  }
  TORCH_CHECK_VALUE(cells <= kMaxCount, "max_range must cover at most ", kMaxCount, " cells, got ",
                    describe(range));
}

SparseGrid sparse_view(voxel::GridShape shape, const Tensor& runs, const Tensor& points) {
  return {shape,
          {static_cast<voxel::KeyedRun*>(runs.data_ptr()), static_cast<uint32_t>(runs.size(0))},
          points.data_ptr<int>()};
}

// Whether a window can take more hash lookups than there are slots, and enough to pay for a sort.
bool is_worth_sorting(const SparseGrid& grid, at::IntArrayRef range) {
  constexpr int64_t kFewLookups = 4096;
  const auto window = voxel::Window::largest(grid.shape, range.data());
  const int64_t lookups = window.rows() * ceil_div(int64_t{window.x.count}, voxel::kRunCells);
  return lookups > std::max<int64_t>(grid.runs.slots, kFewLookups);
}

// Returns the `ranks` and the runs of a `SortedGrid`. It undoes `key_of`, in which y is faster than
// x. Division rounds down, so an empty slot's key of 0 becomes -1.
Tensors2 sort_runs(const SparseGrid& grid, const Tensor& runs) {
  const int64_t along_x = grid.runs_along_x();
  const Tensor keys = runs.select(1, 0).sub(1);
  const Tensor columns = keys.div(grid.shape.y, "floor");
  const Tensor rows =
      columns.div(along_x, "floor").mul(grid.shape.y).add(keys.remainder(grid.shape.y));
  const auto [ranks, order] = rows.mul(along_x).add(columns.remainder(along_x)).sort();
  return {ranks, runs.index_select(0, order)};
}

}  // namespace

// Returns the two arrays of a `SparseGrid`: `points`, and the hash table `runs`.
Tensors2 voxel_grid(const Tensor& coords, at::IntArrayRef grid_shape) {
  const auto shape = checked_grid_shape(grid_shape);
  check_integer({"coords", coords}, {"coords", coords});
  check_shape({"coords", coords}, "(N, 4)", {kAnySize, 4});
  const int64_t count = coords.size(0);
  check_count("voxels", count);
  for (int axis = 0; axis < 4 && coords.is_cpu(); ++axis) {
    check_range_on_cpu({c10::str("coords[:, ", axis, "]").c_str(), coords.select(1, axis)}, 0,
                       grid_shape[axis] - 1);
  }
  const Tensor contiguous_coords = coords.contiguous();
  const Tensor points = at::empty({count}, coords.options().dtype(at::kInt));
  const Tensor runs = at::empty({SparseGrid::Table::slots_for(count), kWordsPerRun},
                                coords.options().dtype(at::kLong));
  on_device(coords.device(), [&](const auto& backend) {
    voxel::build(backend, {sparse_view(shape, runs, points), indices_of(contiguous_coords),
                           static_cast<int>(count)});
  });
  return {points, runs};
}

// `grid` and `runs` are the two results of `voxel_grid`; without `runs`, `grid` is dense.
Tensors2 voxel_query(const Tensor& xyz, const Tensor& grid, const MaybeTensor& runs,
                     at::IntArrayRef grid_shape, const Tensor& new_xyz, const Tensor& new_coords,
                     at::IntArrayRef max_range, double radius, int64_t nsample,
                     std::string_view order) {
  const Argument first{"xyz", xyz};
  check_floating({first, {"new_xyz", new_xyz}});
  check_integer({"grid", grid}, first);
  check_integer({"new_coords", new_coords}, first);
  check_shape(first, "(N, 3)", {runs ? grid.numel() : kAnySize, 3});
  check_shape({"new_xyz", new_xyz}, "(M, 3)", {kAnySize, 3});
  check_shape({"new_coords", new_coords}, "(M, 4)", {new_xyz.size(0), 4});
  if (runs) {
    check_device({"runs", *runs}, first);
    check_shape({"runs", *runs}, {SparseGrid::Table::slots_for(xyz.size(0)), kWordsPerRun});
    TORCH_CHECK_TYPE(runs->scalar_type() == at::kLong && runs->is_contiguous(),
                     "runs must come from voxel_grid");
  } else {
    check_shape({"grid", grid}, "(B, Z, Y, X)", {kAnySize, kAnySize, kAnySize, kAnySize});
    grid_shape = grid.sizes();
  }
  const auto shape = checked_grid_shape(grid_shape);
  check_range(max_range, grid_shape);
  TORCH_CHECK_VALUE(radius >= 0, "radius must be 0 or more, got ", radius);
  TORCH_CHECK_VALUE(nsample >= 1, "nsample must be 1 or more, got ", nsample);
  TORCH_CHECK_VALUE(order == "scan" || order == "nearest",
                    "order must be 'scan' or 'nearest', got '", order, "'");
  check_count("points", std::max(xyz.size(0), new_xyz.size(0)));
  check_count("samples", nsample);
  if (xyz.is_cpu())
    check_range_on_cpu({"new_coords[:, 0]", new_coords.select(1, 0)}, 0, shape.batch - 1);

  const Tensor points = xyz.contiguous();
  const Tensor cells = grid.contiguous();
  const Tensor centres = new_xyz.contiguous();
  const Tensor coords = new_coords.contiguous();
  const Tensor idx = at::empty({new_xyz.size(0), nsample}, xyz.options().dtype(at::kLong));
  const Tensor count = at::empty({new_xyz.size(0)}, idx.options());
  dispatch(xyz, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    const voxel::Query<T> query{
        points.const_data_ptr<T>(),
        static_cast<int>(xyz.size(0)),
        centres.const_data_ptr<T>(),
        indices_of(coords),
        static_cast<int>(new_xyz.size(0)),
        {max_range[0], max_range[1], max_range[2]},
        std::min(static_cast<T>(radius) * static_cast<T>(radius), std::numeric_limits<T>::max()),
        static_cast<int>(nsample),
        order == "nearest",
        idx.mutable_data_ptr<int64_t>(),
        count.mutable_data_ptr<int64_t>()};
    if (runs) {
      const SparseGrid table = sparse_view(shape, *runs, cells);
      if (!is_worth_sorting(table, max_range)) return voxel::query(backend, table, query);
      const auto [ranks, sorted] = sort_runs(table, *runs);
      const voxel::SortedGrid in_order{sparse_view(shape, sorted, cells), shape,
                                       ranks.const_data_ptr<int64_t>()};
      return voxel::query(backend, in_order, query);
    }
    try {
      voxel::query(backend, voxel::DenseGrid{shape, indices_of(cells)}, query);
    } catch (const std::out_of_range& index) {
      TORCH_CHECK_VALUE(false, "grid must hold indices below ", xyz.size(0),
                        ", the length of xyz, got ", index.what());
    }
  });
  return {idx, count};
}

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<voxel_grid>(library,
                        "voxel_grid(Tensor coords, SymInt[] grid_shape) -> (Tensor, Tensor)");
  define_op<voxel_query>(library,
                         "voxel_query(Tensor xyz, Tensor grid, Tensor? runs, SymInt[] grid_shape, "
                         "Tensor new_xyz, Tensor new_coords, int[] max_range, float radius, int "
                         "nsample, str order) -> (Tensor, Tensor)");
}

}  // namespace pointops
