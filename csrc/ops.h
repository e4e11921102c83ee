// Every op, as PyTorch's dispatcher sees it. Each checks its own arguments. The Python function of
// the same name documents shapes and meaning; results beyond those serve the backward pass.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>
#include <tuple>

namespace pointops {

using at::Tensor;
using MaybeTensor = std::optional<Tensor>;
using Tensors2 = std::tuple<Tensor, Tensor>;
using Tensors3 = std::tuple<Tensor, Tensor, Tensor>;
using Tensors6 = std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor>;

// chamfer/chamfer.cpp
Tensors3 nearest_neighbor(const Tensor& x, const Tensor& y, const MaybeTensor& x_lengths,
                          const MaybeTensor& y_lengths, int64_t norm);
Tensors6 chamfer_neighbors(const Tensor& x, const Tensor& y, const MaybeTensor& x_lengths,
                           const MaybeTensor& y_lengths, int64_t norm);
Tensors2 neighbors_backward(const Tensor& grad1, const MaybeTensor& grad2, const Tensor& x,
                            const Tensor& y, const Tensor& routes1, const MaybeTensor& routes2,
                            int64_t norm);
Tensors3 chamfer_distance(const Tensor& x, const Tensor& y, const MaybeTensor& x_lengths,
                          const MaybeTensor& y_lengths, bool squared, std::string_view reduction);
Tensors2 chamfer_distance_backward(const Tensor& grad, const Tensor& x, const Tensor& y,
                                   const MaybeTensor& x_lengths, const MaybeTensor& y_lengths,
                                   const Tensor& routes1, const Tensor& routes2, bool squared,
                                   std::string_view reduction);

// approx_emd/approx_emd.cpp
Tensor approx_match(const Tensor& x, const Tensor& y, bool whole_masses, bool transposed);
Tensors3 match_cost(const Tensor& x, const Tensor& y, const Tensor& match, bool squared);
Tensors3 approx_emd(const Tensor& x, const Tensor& y, const MaybeTensor& x_lengths,
                    const MaybeTensor& y_lengths, bool squared, std::string_view reduction,
                    bool whole_masses);

// certified_emd/certified_emd.cpp
Tensors6 certified_match(const Tensor& x, const Tensor& y, const MaybeTensor& lengths, bool squared,
                         double tolerance, std::string_view reduction);

// roi/roi.cpp
constexpr double kRoiMargin = 1e-5;
Tensor roi_mask(const Tensor& xyz, const Tensor& boxes, const Tensor& batch_indices, double margin,
                bool pointnet2_boxes);
Tensor points_in_boxes(const Tensor& xyz, const Tensor& boxes);
Tensors2 roi_pool(const Tensor& features, const Tensor& xyz, const Tensor& boxes,
                  const Tensor& batch_indices, std::string_view reduce);
Tensor roi_pool_backward(const Tensor& grad, const Tensor& trace, const Tensor& xyz,
                         const Tensor& boxes, const Tensor& batch_indices, std::string_view reduce);
Tensors2 mask_pool(const Tensor& features, const Tensor& mask, const Tensor& batch_indices,
                   std::string_view reduce);
Tensor mask_pool_backward(const Tensor& grad, const Tensor& trace, const Tensor& mask,
                          const Tensor& batch_indices, c10::SymInt batch_size,
                          std::string_view reduce);

// correlation/correlation.cpp
Tensor corr_index(const Tensor& volume, const Tensor& coords, int64_t radius);
Tensor corr_index_backward(const Tensor& grad, const Tensor& volume, const Tensor& coords,
                           int64_t radius);
Tensor corr_index_coords_backward(const Tensor& grad, const Tensor& volume, const Tensor& coords,
                                  int64_t radius);
Tensor corr_lookup(const Tensor& maps1, const Tensor& maps2, const Tensor& coords,
                   const MaybeTensor& frames, const MaybeTensor& volume, c10::SymInt height2,
                   c10::SymInt width2, int64_t levels, int64_t radius, double scale);
Tensors2 corr_lookup_backward(const Tensor& grad, const Tensor& maps1, const Tensor& maps2,
                              const Tensor& coords, const MaybeTensor& frames, c10::SymInt height2,
                              c10::SymInt width2, int64_t levels, int64_t radius, double scale);
Tensor corr_lookup_coords_backward(const Tensor& grad, const Tensor& maps1, const Tensor& maps2,
                                   const Tensor& coords, const MaybeTensor& frames,
                                   c10::SymInt height2, c10::SymInt width2, int64_t levels,
                                   int64_t radius, double scale);

// voxel/voxel.cpp
Tensors2 voxel_grid(const Tensor& coords, at::IntArrayRef grid_shape);
Tensors2 voxel_query(const Tensor& xyz, const Tensor& grid, const MaybeTensor& runs,
                     at::IntArrayRef grid_shape, const Tensor& new_xyz, const Tensor& new_coords,
                     at::IntArrayRef max_range, double radius, int64_t nsample,
                     std::string_view order);
Tensor voxel_group(const Tensor& features, const Tensor& idx);

// common/scale_grads.cpp
Tensors2 fixed_match_backward(const Tensor& grad, const Tensor& x, const Tensor& y,
                              const Tensor& x_grads, const Tensor& y_grads,
                              std::string_view reduction);

}  // namespace pointops
