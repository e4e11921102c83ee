// The searches: nearest_neighbor, knn and radius_neighbors, and the BVH of a NeighborIndex.

#include "ops/neighbors/neighbors.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>

#include "torch/checks.h"

namespace pointops {
namespace {

const void* bvh_data(const Tensor& bvh) { return bvh.defined() ? bvh.const_data_ptr() : nullptr; }

int64_t bvh_bytes(const CloudBatch& clouds) {
  const Tensor& points = clouds.points;
  const auto [per_slot, per_cloud] =
      bvh_size(points.is_cuda(), points.scalar_type() == at::kDouble, points.size(-1));
  return BvhSize{per_slot, per_cloud}.bytes(points.numel() / points.size(-1), clouds.count());
}

// Slots beyond the number of targets are never used. Far more of them are surely a mistake, such
// as a huge number meant as "no limit".
void check_neighbor_count(const char* name, int64_t k, const CloudPair& pair) {
  constexpr int64_t kMaxSpareSlots = 1 << 20;
  constexpr int64_t kMaxEntries = int64_t{1} << 40;
  const int64_t limit = std::max(pair.y.capacity(), kMaxSpareSlots);
  const int64_t queries = pair.x.points.numel() / pair.x.points.size(-1);
  TORCH_CHECK_VALUE(k >= 1, name, " must be 1 or more, got ", k);
  TORCH_CHECK_VALUE(k <= limit, name, " must be at most ", limit, " here, got ", k);
  TORCH_CHECK_VALUE(queries * k <= kMaxEntries, name, " times the number of queries must be at",
                    " most 2^40, got ", k, " for ", queries, " queries");
}

Order checked_order(std::string_view order) {
  TORCH_CHECK_VALUE(order == "nearest" || order == "index",
                    "order must be 'nearest' or 'index', got '", order, "'");
  return order == "nearest" ? Order::kByDistance : Order::kByIndex;
}

// The largest distance that is strictly below radius * radius, in T's arithmetic.
template <typename T>
T largest_distance_within(double radius) {
  const T bound = static_cast<T>(radius) * static_cast<T>(radius);
  // The number just below 0 is subnormal, which a CPU may be set to read as 0.
  return bound == 0 ? -1 : std::nextafter(bound, -kInfinity<T>);
}

struct TopKOptions {
  int64_t k;
  Norm norm;
  std::optional<double> radius;
  Order order;
  bool for_backward;  // If not, the saved indices come back empty.
};

// Distances, indices and saved indices. Fills `counts` if that is defined.
Tensors3 top_k(const CloudPair& pair, const Tensor& y_bvh, const TopKOptions& asked,
               const Tensor& counts = {}) {
  at::DimVector shape(pair.x.per_point());
  shape.push_back(asked.k);
  const auto options = pair.x.points.options();
  const Tensor saved_indices =
      at::empty(asked.for_backward ? shape : at::DimVector{0}, options.dtype(at::kInt));
  const NeighborTensors found{at::empty(shape, options), at::empty(shape, options.dtype(at::kLong)),
                              asked.for_backward ? saved_indices : Tensor()};
  dispatch(pair.x.points, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    if (found.distances.numel() == 0) return;
    const T max_distance = asked.radius ? largest_distance_within<T>(*asked.radius) : kInfinity<T>;
    find_top_k<T>(backend,
                  {found.view<T>(pair.x, pair.y), static_cast<int>(asked.k), asked.norm,
                   max_distance, asked.order, data_or_null<int64_t>(counts), bvh_data(y_bvh)});
  });
  return {found.distances, found.indices, saved_indices};
}

Tensors3 nearest_neighbor(const Tensor& x, const Tensor& y, const MaybeTensor& x_lengths,
                          const MaybeTensor& y_lengths, int64_t norm, const MaybeTensor& x_offsets,
                          const MaybeTensor& y_offsets, const MaybeTensor& y_bvh) {
  const CloudPair pair = checked_pair(x, y, x_lengths, y_lengths, x_offsets, y_offsets);
  const auto found = NeighborTensors::with_indices(pair.x);
  find_nearest(pair, checked_norm(norm), found, {}, checked_bvh(y_bvh, pair.y));
  return {found.distances, found.indices, found.saved_indices};
}

Tensors3 knn(const Tensor& x, const Tensor& y, const MaybeTensor& x_lengths,
             const MaybeTensor& y_lengths, const MaybeTensor& x_offsets,
             const MaybeTensor& y_offsets, const MaybeTensor& y_bvh, int64_t k, int64_t norm,
             bool for_backward) {
  const CloudPair pair = checked_pair(x, y, x_lengths, y_lengths, x_offsets, y_offsets);
  check_neighbor_count("k", k, pair);
  return top_k(pair, checked_bvh(y_bvh, pair.y),
               {k, checked_norm(norm), std::nullopt, Order::kByDistance, for_backward});
}

Tensors4 radius_neighbors(const Tensor& x, const Tensor& y, const MaybeTensor& x_lengths,
                          const MaybeTensor& y_lengths, const MaybeTensor& x_offsets,
                          const MaybeTensor& y_offsets, const MaybeTensor& y_bvh, double radius,
                          int64_t max_neighbors, std::string_view order, bool for_backward) {
  const CloudPair pair = checked_pair(x, y, x_lengths, y_lengths, x_offsets, y_offsets);
  TORCH_CHECK_VALUE(radius >= 0, "radius must be 0 or more, got ", radius);
  check_neighbor_count("max_neighbors", max_neighbors, pair);
  const TopKOptions asked{max_neighbors, Norm::kSquared, radius, checked_order(order),
                          for_backward};
  const Tensor counts = at::empty(pair.x.per_point(), x.options().dtype(at::kLong));
  const auto [distances, indices, saved_indices] =
      top_k(pair, checked_bvh(y_bvh, pair.y), asked, counts);
  return {distances, indices, counts, saved_indices};
}

Tensor build_bvh_buffer(const Tensor& y, const MaybeTensor& lengths, const MaybeTensor& offsets) {
  const CloudBatch clouds = checked_batch({"y", y}, lengths, offsets);
  Tensor buffer = at::empty({bvh_bytes(clouds)}, y.options().dtype(at::kByte));
  if (buffer.numel() == 0) return buffer;
  dispatch(y, [&](const auto& backend, auto zero) {
    build_bvh(backend, clouds.view<decltype(zero)>(), buffer.mutable_data_ptr());
  });
  return buffer;
}

}  // namespace

Norm checked_norm(int64_t norm) {
  TORCH_CHECK_VALUE(norm == 1 || norm == 2, "norm must be 1 or 2, got ", norm);
  return norm == 1 ? Norm::kManhattan : Norm::kSquared;
}

NeighborTensors NeighborTensors::without_indices(const CloudBatch& queries) {
  const auto options = queries.points.options();
  return {at::empty(queries.per_point(), options), Tensor(),
          at::empty(queries.per_point(), options.dtype(at::kInt))};
}

NeighborTensors NeighborTensors::with_indices(const CloudBatch& queries) {
  NeighborTensors neighbors = without_indices(queries);
  neighbors.indices = at::empty(queries.per_point(), queries.points.options().dtype(at::kLong));
  return neighbors;
}

void find_nearest(const CloudPair& pair, Norm norm, const NeighborTensors& of_x,
                  const NeighborTensors& of_y, const Tensor& y_bvh) {
  dispatch(pair.x.points, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    const NearestSearch<T> search{{of_x.view<T>(pair.x, pair.y), of_y.view<T>(pair.y, pair.x)},
                                  of_y.distances.defined() ? 2 : 1,
                                  norm,
                                  bvh_data(y_bvh)};
    prepare_nearest(backend, search)(backend, search);
  });
}

std::pair<int64_t, int64_t> bvh_size(bool on_cuda, bool is_double, int64_t dims) {
  if (dims < 1 || dims > kMaxBvhDims) return {0, 0};
  auto size_for = is_double ? cpu_bvh_size<double> : cpu_bvh_size<float>;
#ifdef POINTOPS_WITH_CUDA
  if (on_cuda) size_for = is_double ? cuda_bvh_size<double> : cuda_bvh_size<float>;
#else
  if (on_cuda) refuse_cuda(at::kCUDA);
#endif
  const BvhSize size = size_for(static_cast<int>(dims));
  return {size.per_slot, size.per_cloud};
}

Tensor checked_bvh(const MaybeTensor& bvh, const CloudBatch& y) {
  constexpr uintptr_t kAlignment = 64;  // That of a fresh tensor, on every device.
  if (!bvh.has_value() || !bvh->defined()) return {};
  check_device({"y_bvh", *bvh}, {"y", y.points});
  TORCH_CHECK_TYPE(bvh->scalar_type() == at::kByte, "y_bvh must be torch.uint8, got ",
                   describe(bvh->scalar_type()));
  check_shape({"y_bvh", *bvh}, {bvh_bytes(y)});
  if (bvh->numel() == 0) return {};
  const bool aligned = reinterpret_cast<uintptr_t>(bvh->const_data_ptr()) % kAlignment == 0;
  return aligned ? bvh->contiguous() : bvh->clone();
}

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<nearest_neighbor>(
      library,
      "nearest_neighbor(Tensor x, Tensor y, Tensor? x_lengths, Tensor? y_lengths, int norm, "
      "Tensor? x_offsets=None, Tensor? y_offsets=None, Tensor? y_bvh=None) "
      "-> (Tensor, Tensor, Tensor)");
  define_op<knn>(library,
                 "knn(Tensor x, Tensor y, Tensor? x_lengths, Tensor? y_lengths, Tensor? x_offsets, "
                 "Tensor? y_offsets, Tensor? y_bvh, SymInt k, int norm, bool for_backward) "
                 "-> (Tensor, Tensor, Tensor)");
  define_op<radius_neighbors>(
      library,
      "radius_neighbors(Tensor x, Tensor y, Tensor? x_lengths, Tensor? y_lengths, "
      "Tensor? x_offsets, Tensor? y_offsets, Tensor? y_bvh, float radius, SymInt max_neighbors, "
      "str order, bool for_backward) -> (Tensor, Tensor, Tensor, Tensor)");
  define_op<build_bvh_buffer>(library,
                              "build_bvh(Tensor y, Tensor? lengths, Tensor? offsets) -> Tensor");
}

}  // namespace pointops
