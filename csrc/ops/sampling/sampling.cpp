// The sampling ops: their checks, their results and their registration.

#include "ops/sampling/sampling.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>

#include <algorithm>

#include "ops/sampling/pointnet2.h"
#include "torch/cloud_pair.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops {
namespace {

// How many picks the clouds are asked for.
struct Counts {
  at::DimVector shape;  // Of the results.
  int64_t largest;
  Tensor offsets;  // Undefined when all are asked for `largest`.
};

void check_picks(int64_t count, int64_t room) {
  TORCH_CHECK_VALUE(count >= 0, "count must not be negative, got ", count);
  TORCH_CHECK_VALUE(count <= room, "count must ask for at most ", kMaxCount,
                    " picks from all clouds together, got ", count, " for a cloud");
}

Counts same_for_all(int64_t count, const CloudBatch& clouds) {
  check_picks(count, kMaxCount / std::max<int64_t>(clouds.count(), 1));
  at::DimVector shape = clouds.per_cloud();
  shape.push_back(count);
  return {shape, count, {}};
}

Counts one_for_each(at::IntArrayRef counts, const CloudBatch& clouds) {
  TORCH_CHECK_VALUE(clouds.is_packed(), "count must be an int unless the batch is packed, got ",
                    counts.size(), " counts and no offsets");
  TORCH_CHECK_VALUE(static_cast<int64_t>(counts.size()) == clouds.count(),
                    "count must have one entry for each of the ", clouds.count(), " clouds, got ",
                    counts.size());
  // From pinned memory, the copy to the GPU neither waits nor breaks a graph capture.
  const Tensor offsets = at::empty(
      clouds.offsets.sizes(), at::TensorOptions(at::kLong).pinned_memory(clouds.points.is_cuda()));
  auto* next = offsets.mutable_data_ptr<int64_t>();
  int64_t total = 0;
  int64_t largest = 0;
  *next++ = 0;
  for (const int64_t count : counts) {
    check_picks(count, kMaxCount - total);
    largest = std::max(largest, count);
    total += count;
    *next++ = total;
  }
  return {{total}, largest, offsets.to(clouds.offsets.options(), /*non_blocking=*/true)};
}

// One int64 for each cloud, or undefined for the default.
Tensor checked_starts(std::optional<int64_t> start, const MaybeTensor& starts,
                      const CloudBatch& clouds) {
  if (starts.has_value() && starts->defined()) {
    check_integer({"start", *starts}, {"x", clouds.points});
    if (starts->dim() != 0) check_shape({"start", *starts}, {clouds.count()});
    return starts->to(at::kLong).expand({clouds.count()}).contiguous();
  }
  if (!start.has_value()) return {};
  // Where every cloud is full, the host can refuse this on a GPU too.
  const bool is_full = !clouds.is_packed() && !clouds.lengths.defined() && clouds.capacity() > 0;
  TORCH_CHECK_VALUE(!is_full || (0 <= *start && *start < clouds.capacity()),
                    "start must be a point of its cloud, got ", *start, " for clouds of ",
                    clouds.capacity(), " points");
  return at::full({clouds.count()}, *start, clouds.points.options().dtype(at::kLong));
}

template <typename T>
void check_starts_on_cpu(const int64_t* starts, const Clouds<T>& clouds) {
  for (int cloud = 0; starts != nullptr && cloud < clouds.count; ++cloud) {
    const int length = clouds.length(cloud);
    TORCH_CHECK_VALUE(length == 0 || (0 <= starts[cloud] && starts[cloud] < length),
                      "start must be a point of its cloud, got ", starts[cloud], " for cloud ",
                      cloud, ", which has ", length, " points");
  }
}

const int64_t* values_or_null(const Tensor& tensor) {
  return tensor.defined() ? tensor.const_data_ptr<int64_t>() : nullptr;
}

// `counts` and `starts`, where given, take the place of `count` and `start`. Without `return_dist`
// the distances come back empty.
Tensors2 farthest_points(const Tensor& x, int64_t count, at::OptionalIntArrayRef counts,
                         const MaybeTensor& lengths, const MaybeTensor& offsets,
                         std::optional<int64_t> start, const MaybeTensor& starts,
                         bool return_dist) {
  const CloudBatch clouds = checked_batch({"x", x}, lengths, offsets);
  const Counts asked = counts ? one_for_each(*counts, clouds) : same_for_all(count, clouds);
  const Tensor first_picks = checked_starts(start, starts, clouds);

  const Tensor idx = at::empty(asked.shape, x.options().dtype(at::kLong));
  const Tensor dist = at::empty(return_dist ? asked.shape : at::DimVector{0}, x.options());
  if (idx.numel() == 0) return {dist, idx};
  if (x.numel() == 0) return {dist.zero_(), idx.fill_(-1)};
  dispatch(x, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    const Sampling<T> sampling{clouds.view<T>(),
                               values_or_null(first_picks),
                               static_cast<int>(asked.largest),
                               values_or_null(asked.offsets),
                               idx.mutable_data_ptr<int64_t>(),
                               return_dist ? dist.mutable_data_ptr<T>() : nullptr};
    if (x.is_cpu()) check_starts_on_cpu(sampling.starts, sampling.clouds);
    sample_farthest(backend, sampling);
  });
  return {dist, idx};
}

Tensor pointnet2_sample(const Tensor& x, int64_t count, bool skips_origin) {
  const CloudBatch clouds = checked_batch({"x", x}, std::nullopt, std::nullopt);
  Tensor idx = at::empty(same_for_all(count, clouds).shape, x.options().dtype(at::kInt));
  if (idx.numel() == 0 || x.numel() == 0) return idx.zero_();
  dispatch(x, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    sampling::sample_as_pointnet2(
        backend, sampling::Pointnet2Sampling<T>{clouds.view<T>(), static_cast<int>(count),
                                                skips_origin, idx.mutable_data_ptr<int>()});
  });
  return idx;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<farthest_points>(
      library,
      "farthest_points(Tensor x, SymInt count, SymInt[]? counts, Tensor? lengths, Tensor? offsets,"
      " SymInt? start, Tensor? starts, bool return_dist) -> (Tensor, Tensor)");
  define_op<pointnet2_sample>(
      library, "pointnet2_sample(Tensor x, SymInt count, bool skips_origin) -> Tensor");
}

}  // namespace pointops
