#include "ops/voxel/kernel_map/kernel_map.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "torch/checks.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops {
namespace {

// Keys and coordinates then stay well within 64 bits.
void check_cell_count(const char* name, at::IntArrayRef shape) {
  double cells = 1;
  for (const int64_t size : shape) cells *= static_cast<double>(std::max<int64_t>(size, 1));
  TORCH_CHECK_VALUE(cells < 0x1p61, name, " must have fewer than 2^61 cells, got ",
                    describe(shape));
}

void check_for_each_axis(const char* name, at::IntArrayRef values, int64_t dims, int64_t least) {
  const auto fits = [&](int64_t value) { return least <= value && value <= kMaxCount; };
  TORCH_CHECK_VALUE(static_cast<int64_t>(values.size()) == dims &&
                        std::all_of(values.begin(), values.end(), fits),
                    name, " must be ", dims, " sizes from ", least, " to ", kMaxCount, ", got ",
                    describe(values));
}

void check_coords_on_cpu(const Tensor& coords, at::IntArrayRef grid_shape) {
  const Indices values = indices_of(coords);
  const int64_t columns = coords.size(1);
  for (int64_t row = 0; row < coords.size(0); ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t value = values[row * columns + column];
      TORCH_CHECK_VALUE(0 <= value && value < grid_shape[column],
                        "coords must lie within grid_shape ", describe(grid_shape), ", got ", value,
                        " in column ", column, " of row ", row);
    }
  }
}

void check_table_size(int64_t rows, int64_t volume) {
  check_count("voxels", rows);
  check_count("pairs of a voxel and a kernel offset", rows * volume);
}

// A submanifold map is that of a transposed convolution with stride 1 onto the same grid.
sparse::Geometry checked_geometry(const Tensor& coords, at::IntArrayRef grid_shape,
                                  at::IntArrayRef output_shape, at::IntArrayRef kernel_size,
                                  at::IntArrayRef stride, at::IntArrayRef padding,
                                  at::IntArrayRef dilation, bool is_regular) {
  const auto dims = static_cast<int64_t>(grid_shape.size()) - 1;
  TORCH_CHECK_VALUE(1 <= dims && dims <= sparse::kMaxAxes && grid_shape[0] >= 0,
                    "grid_shape must be the batch size and one to four more sizes, got ",
                    describe(grid_shape));
  check_shape({"coords", coords}, "(V, 1 + D)", {kAnySize, 1 + dims});
  check_for_each_axis("grid_shape after the batch size", grid_shape.slice(1), dims, 0);
  check_for_each_axis("kernel_size", kernel_size, dims, 1);
  check_for_each_axis("stride", stride, dims, 1);
  check_for_each_axis("dilation", dilation, dims, 1);
  check_for_each_axis("padding", padding, dims, 0);
  TORCH_CHECK_VALUE(output_shape.size() == grid_shape.size() && output_shape[0] == grid_shape[0],
                    "the output grid must have the axes and batch size of grid_shape, got ",
                    describe(output_shape));
  check_for_each_axis("the output grid", output_shape.slice(1), dims, 0);
  check_cell_count("grid_shape", grid_shape);
  check_cell_count("the output grid", output_shape);

  int64_t volume = 1;
  for (const int64_t size : kernel_size) {
    volume *= size;
    TORCH_CHECK_VALUE(volume <= sparse::kMaxVolume, "kernel_size must have at most ",
                      sparse::kMaxVolume, " offsets, got ", describe(kernel_size));
  }
  check_table_size(coords.size(0), volume);
  sparse::Geometry geometry{indices_of(coords),
                            static_cast<int>(coords.size(0)),
                            static_cast<int>(dims),
                            grid_shape[0],
                            {},
                            static_cast<int>(volume)};
  for (int64_t i = 0; i < dims; ++i) {
    TORCH_CHECK_VALUE(grid_shape[i + 1] + padding[i] <= kMaxCount,
                      "grid_shape and padding must add up to at most ", kMaxCount,
                      " along an axis, got ", describe(grid_shape), " and ", describe(padding));
    const auto of = [&](at::IntArrayRef values) { return static_cast<int>(values[i]); };
    const int sign = is_regular ? -1 : 1;
    const int divisor = is_regular ? of(stride) : 1;
    geometry.axes[sparse::kMaxAxes - dims + i] = {of(grid_shape.slice(1)),
                                                  of(output_shape.slice(1)),
                                                  of(kernel_size),
                                                  is_regular ? 1 : of(stride),
                                                  sign * of(dilation),
                                                  -sign * of(padding),
                                                  divisor,
                                                  Divider(divisor)};
  }
  if (coords.is_cpu()) check_coords_on_cpu(coords, grid_shape);
  return geometry;
}

Tensor contiguous_coords(const Tensor& coords) {
  check_integer({"coords", coords}, {"coords", coords});
  return coords.contiguous();
}

Tensor empty_table(const Tensor& coords, int64_t rows, int64_t volume) {
  return at::empty({rows, volume}, coords.options().dtype(at::kInt));
}

Tensor empty_duplicates(const Tensor& coords) {
  const int64_t size = sparse::DuplicateLists<int>::size_for(coords.size(0));
  Tensor duplicates = at::empty({size}, coords.options().dtype(at::kInt));
  return coords.size(0) == 0 ? duplicates.zero_() : duplicates;
}

sparse::Map map_of(const Tensor& inputs, const Tensor& outputs, const Tensor& duplicates) {
  return {
      inputs.mutable_data_ptr<int>(), data_or_null<int>(outputs),
      sparse::DuplicateLists<int>::in(duplicates.mutable_data_ptr<int>(), duplicates.size(0) / 2)};
}

}  // namespace

// Returns `Map::inputs` and `Map::duplicates`.
Tensors2 submanifold_map(const Tensor& given, at::IntArrayRef grid_shape,
                         at::IntArrayRef kernel_size, at::IntArrayRef dilation) {
  const Tensor coords = contiguous_coords(given);
  const at::DimVector ones(kernel_size.size(), 1);
  const at::DimVector zeros(kernel_size.size(), 0);
  auto geometry =
      checked_geometry(coords, grid_shape, grid_shape, kernel_size, ones, zeros, dilation, false);
  for (sparse::Axis& axis : geometry.axes) {
    TORCH_CHECK_VALUE(axis.kernel % 2 == 1, "kernel_size must be odd in a submanifold map, got ",
                      describe(kernel_size));
    const int64_t reach = int64_t{axis.kernel / 2} * axis.step;
    TORCH_CHECK_VALUE(reach <= kMaxCount, "dilation must let the kernel reach at most ", kMaxCount,
                      " cells, got ", describe(dilation));
    axis.shift = -static_cast<int>(reach);
  }
  const Tensor inputs = empty_table(coords, geometry.rows, geometry.volume);
  const Tensor duplicates = empty_duplicates(coords);
  if (geometry.rows == 0) return {inputs, duplicates};
  on_device(coords.device(), [&](const auto& backend) {
    sparse::map_submanifold(backend, geometry, map_of(inputs, {}, duplicates));
  });
  return {inputs, duplicates};
}

// Returns the outputs' coordinates, and the three parts of a `Map`. The coordinates are int64, or
// with `keeps_type` of the inputs' type.
Tensors4 strided_map(const Tensor& given, at::IntArrayRef grid_shape, at::IntArrayRef output_shape,
                     at::IntArrayRef kernel_size, at::IntArrayRef stride, at::IntArrayRef padding,
                     at::IntArrayRef dilation, bool transposed, bool keeps_type) {
  const Tensor coords = contiguous_coords(given);
  const auto geometry = checked_geometry(coords, grid_shape, output_shape, kernel_size, stride,
                                         padding, dilation, !transposed);
  const Tensor outputs = empty_table(coords, geometry.rows, geometry.volume);
  const Tensor duplicates = empty_duplicates(coords);
  const bool is_int64 = !keeps_type || geometry.coords.is_int64;
  Tensor output_coords;
  Tensor inputs;
  on_device(coords.device(), [&](const auto& backend) {
    const auto found =
        geometry.rows > 0 ? sparse::find_outputs(backend, geometry) : sparse::Outputs{};
    check_table_size(found.count, geometry.volume);
    output_coords = at::empty({found.count, coords.size(1)},
                              coords.options().dtype(is_int64 ? at::kLong : at::kInt));
    inputs = empty_table(coords, found.count, geometry.volume);
    if (geometry.rows == 0) return;
    sparse::map_strided(backend, geometry, found, {output_coords.mutable_data_ptr(), is_int64},
                        map_of(inputs, outputs, duplicates));
  });
  return {output_coords, inputs, outputs, duplicates};
}

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<submanifold_map>(
      library,
      "submanifold_map(Tensor coords, SymInt[] grid_shape, int[] kernel_size,"
      " int[] dilation) -> (Tensor, Tensor)");
  define_op<strided_map>(library,
                         "strided_map(Tensor coords, SymInt[] grid_shape, SymInt[] output_shape,"
                         " int[] kernel_size, int[] stride, int[] padding, int[] dilation,"
                         " bool transposed, bool keeps_type) -> (Tensor, Tensor, Tensor, Tensor)");
}

}  // namespace pointops
