#include "ops/grouping/reductions/softmax.h"

#include <ATen/ops/empty.h>

#include "ops/grouping/reductions/arguments.h"

namespace pointops::grouping {
namespace {

// `statistics` is (2, groups, channels), and `listing` (3, total).
template <typename T, typename Int>
SoftmaxRecord<T, Int> softmax_record(T* statistics, Int* listing, int64_t groups,
                                     const Matrix& matrix) {
  return {statistics, statistics + groups * matrix.channels, listing, listing + matrix.total,
          listing + 2 * int64_t{matrix.total}};
}

// `list(backend)` returns the Groups and each row's group. The results are the shares, the
// statistics and the listing.
template <typename List>
Tensors3 run_softmax(const Tensor& features, const Matrix& matrix, int64_t groups, List list) {
  const auto options = features.options();
  Tensor shares = at::empty(features.sizes(), options);
  Tensor statistics =
      at::empty({2, groups, matrix.channels}, options.dtype(accumulator_type(features)));
  Tensor listing = at::empty({3, matrix.total}, options.dtype(at::kInt));
  if (matrix.is_empty()) return {shares, statistics.zero_(), listing.zero_()};

  const Tensor rows = contiguous_and_aligned(features, matrix.channels);
  dispatch_features(features, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    const auto [listed, index] = list(backend);
    softmax<F>(backend, listed,
               {matrix.channels, index, rows.const_data_ptr<F>(), shares.mutable_data_ptr<F>(),
                softmax_record(statistics.mutable_data_ptr<Accumulator<F>>(),
                               listing.mutable_data_ptr<int>(), groups, matrix)});
  });
  return {shares, statistics, listing};
}

Tensors3 scatter_softmax(const Tensor& features, const Tensor& index, int64_t size,
                         bool allows_unused) {
  const Argument first{"features", features};
  check_features(first, first);
  const Matrix matrix(first);
  const Tensor slots = checked_index(index, size, allows_unused, matrix, first);
  return run_softmax(features, matrix, size, [&](const auto& backend) {
    return std::pair{groups_by_row(backend, table_of(slots, size, allows_unused)),
                     indices_of(slots)};
  });
}

Tensors3 segment_softmax(const Tensor& features, const Tensor& offsets) {
  const Argument first{"features", features};
  check_features(first, first);
  const Matrix matrix(first);
  const Tensor bounds = checked_offsets(offsets, /*covers_all=*/true, matrix, first);
  return run_softmax(features, matrix, bounds.numel() - 1, [&](const auto& backend) {
    int* index = backend.scratch.template take<int>(matrix.total);
    return std::pair{
        groups_by_segment(backend, segments_of(bounds, /*covers_all=*/true, matrix, index)),
        Indices{index, false}};
  });
}

Tensor scatter_softmax_backward(const Tensor& grad, const Tensor& features,
                                const Tensor& statistics, const Tensor& listing) {
  const Argument first{"features", features};
  check_features(first, first);
  const Matrix matrix(first);
  const int channels = matrix.channels;
  const int64_t groups = statistics.dim() == 3 ? statistics.size(1) : 0;
  check_count("groups", groups);
  const Tensor terms =
      checked_record({"grad", grad}, features.scalar_type(), features.sizes(), channels, first);
  const Tensor of_groups = checked_record({"statistics", statistics}, accumulator_type(features),
                                          {2, groups, channels}, channels, first);
  const Tensor of_rows =
      checked_record({"listing", listing}, at::kInt, {3, matrix.total}, 1, first);
  Tensor grad_features = at::empty(features.sizes(), features.options());
  if (matrix.is_empty()) return grad_features;
  if (listing.is_cpu()) check_range_on_cpu({"listing", of_rows[0]}, -1, groups - 1);

  const Tensor rows = contiguous_and_aligned(features, channels);
  dispatch_features(features, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    softmax_backward<F>(
        backend, {matrix.total, static_cast<int>(groups), channels, terms.const_data_ptr<F>(),
                  rows.const_data_ptr<F>(), grad_features.mutable_data_ptr<F>(),
                  softmax_record(of_groups.const_data_ptr<Accumulator<F>>(),
                                 of_rows.const_data_ptr<int>(), groups, matrix)});
  });
  return grad_features;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<scatter_softmax>(library,
                             "scatter_softmax(Tensor features, Tensor index, SymInt size, "
                             "bool allows_unused=True) -> (Tensor, Tensor, Tensor)");
  define_op<segment_softmax>(
      library, "segment_softmax(Tensor features, Tensor offsets) -> (Tensor, Tensor, Tensor)");
  define_op<scatter_softmax_backward>(library,
                                      "scatter_softmax_backward(Tensor grad, Tensor features, "
                                      "Tensor statistics, Tensor listing) -> Tensor");
}

}  // namespace pointops::grouping
