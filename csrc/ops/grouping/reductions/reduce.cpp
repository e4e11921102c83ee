#include <ATen/Context.h>
#include <ATen/ops/empty.h>

#include "ops/grouping/reductions/arguments.h"

namespace pointops::grouping {
namespace {

Reduction parse_reduction(const std::string& name) {
  if (name == "sum") return Reduction::kSum;
  if (name == "mean") return Reduction::kMean;
  if (name == "max") return Reduction::kMax;
  TORCH_CHECK_VALUE(name == "min", "reduce must be 'sum', 'mean', 'max' or 'min', got '", name,
                    "'");
  return Reduction::kMin;
}

void check_reducible(Argument features, Reduction reduction) {
  const auto type = features.tensor.scalar_type();
  check_device(features, features);
  if (at::isIntegralType(type, /*includeBool=*/false) && type != at::kUInt64) {
    TORCH_CHECK_TYPE(reduction != Reduction::kMean,
                     "features must be of a floating type for a mean, got ", describe(type));
  } else if (type == at::kBool) {
    TORCH_CHECK_TYPE(is_extreme(reduction),
                     "features must be numbers for a sum or a mean, got torch.bool");
  } else {
    check_features(features, features);
  }
}

// `shape` is the result's, and its first `axes` axes number the groups.
at::IntArrayRef record_shape(Reduction reduction, at::IntArrayRef shape, size_t axes) {
  static constexpr int64_t kNothing[] = {0};
  if (reduction == Reduction::kSum) return kNothing;
  return is_extreme(reduction) ? shape : shape.slice(0, axes);
}

// Allocates the values and the record, and has `body(backend, features, reduced)` fill them.
// Without `finds_winners`, an extreme has no record, and so no backward pass.
template <typename Body>
Tensors2 run_reduction(const Tensor& features, int64_t channels, Reduction reduction,
                       bool finds_winners, at::IntArrayRef shape, size_t axes, bool has_terms,
                       Body body) {
  // Integers are rare, so one kernel serves them all.
  const auto type = features.is_floating_point() ? features.scalar_type() : at::kLong;
  Tensor values = at::empty(shape, features.options().dtype(type));
  const bool has_record = finds_winners || !is_extreme(reduction);
  Tensor record = at::empty(record_shape(has_record ? reduction : Reduction::kSum, shape, axes),
                            values.options().dtype(at::kInt));
  if (has_terms) {
    const Tensor rows = contiguous_and_aligned(features.to(type), channels);
    on_device(features.device(), [&](const auto& backend) {
      const auto run = [&](auto zero) {
        using F = decltype(zero);
        body(backend, rows.const_data_ptr<F>(),
             Reduced<F>{reduction, values.mutable_data_ptr<F>(),
                        has_record ? record.mutable_data_ptr<int>() : nullptr});
      };
      type == at::kLong ? run(int64_t{}) : with_feature_type(rows, run);
    });
  } else {
    values.zero_();
    record.fill_(is_extreme(reduction) ? -1 : 0);
  }
  return {values.to(features.scalar_type()), record};
}

template <typename F>
Terms<F> rows_as_terms(const F* rows, const Matrix& matrix) {
  return {rows, matrix.channels};
}

Tensors2 scatter_reduce(const Tensor& features, const Tensor& index, int64_t size,
                        const std::string& name, bool allows_unused, bool finds_winners) {
  const Argument first{"features", features};
  const Reduction reduction = parse_reduction(name);
  check_reducible(first, reduction);
  const Matrix matrix(first);
  const Tensor slots = checked_index(index, size, allows_unused, matrix, first);
  return run_reduction(
      features, matrix.channels, reduction, finds_winners, matrix.shape_with(size), 1,
      !matrix.is_empty(), [&](const auto& backend, const auto* rows, const auto& reduced) {
        reduce(backend, groups_by_row(backend, table_of(slots, size, allows_unused)),
               rows_as_terms(rows, matrix), reduced);
      });
}

// The third result is each row's segment, which makes the backward pass `scatter_reduce`'s.
Tensors3 segment_reduce(const Tensor& features, const Tensor& offsets, const std::string& name,
                        bool covers_all, bool finds_winners) {
  const Argument first{"features", features};
  const Reduction reduction = parse_reduction(name);
  check_reducible(first, reduction);
  const Matrix matrix(first);
  const Tensor bounds = checked_offsets(offsets, covers_all, matrix, first);
  Tensor index = at::empty({matrix.total}, features.options().dtype(at::kInt));
  const Segments segments = segments_of(bounds, covers_all, matrix, index.mutable_data_ptr<int>());
  if (matrix.is_empty()) {
    on_device(features.device(),
              [&](const auto& backend) { groups_by_segment(backend, segments); });
  }
  const auto [values, record] = run_reduction(
      features, matrix.channels, reduction, finds_winners, matrix.shape_with(segments.count), 1,
      !matrix.is_empty(), [&](const auto& backend, const auto* rows, const auto& reduced) {
        reduce(backend, groups_by_segment(backend, segments), rows_as_terms(rows, matrix), reduced);
      });
  return {values, record, index};
}

Tensor scatter_reduce_backward(const Tensor& grad, const Tensor& index, const Tensor& record,
                               const std::string& name) {
  const Argument first{"grad", grad};
  const Reduction reduction = parse_reduction(name);
  check_features(first, first);
  const Matrix matrix(first);
  check_integer({"index", index}, first);
  check_shape({"index", index}, "(total,)", {kAnySize});
  check_count("indices", index.numel());
  const Tensor saved =
      checked_record({"record", record}, at::kInt, record_shape(reduction, grad.sizes(), 1),
                     matrix.channels, first);
  Tensor grad_features = at::empty(matrix.shape_with(index.numel()), grad.options());
  if (grad_features.numel() == 0) return grad_features;

  const Tensor terms = contiguous_and_aligned(grad, matrix.channels);
  const Tensor groups = index.contiguous();
  dispatch_features(grad, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    spread<F>(backend, {reduction, static_cast<int>(index.numel()), matrix.total, matrix.channels,
                        indices_of(groups), saved.const_data_ptr<int>(), terms.const_data_ptr<F>(),
                        grad_features.mutable_data_ptr<F>()});
  });
  return grad_features;
}

// `repeatable` is for the backward pass.
Tensors2 group_reduce(const Tensor& features, const Tensor& idx, const std::string& name,
                      bool /*repeatable*/, bool finds_winners) {
  const Argument first{"features", features};
  const Reduction reduction = parse_reduction(name);
  check_reducible(first, reduction);
  check_indices(idx, features.sizes(), first);
  check_has_neighbor_axis(idx, features.sizes());
  const at::DimVector shape = interpolated_shape(idx, features.sizes());
  check_result_size("idx", shape);
  const Tensor slots = idx.contiguous();
  return run_reduction(features, features.size(-1), reduction, finds_winners, shape,
                       shape.size() - 1, idx.numel() > 0 && features.size(-1) > 0,
                       [&](const auto& backend, const auto* rows, const auto& reduced) {
                         reduce_neighbors(backend, layout_of(slots, features.sizes(), idx.size(-1)),
                                          rows, reduced);
                       });
}

// With `repeatable`, it repeats bit for bit outside deterministic mode too.
Tensor group_reduce_backward(const Tensor& grad, const Tensor& idx, const Tensor& record,
                             const std::string& name, at::IntArrayRef features_shape,
                             bool repeatable) {
  const Argument first{"grad", grad};
  const Reduction reduction = parse_reduction(name);
  check_features(first, first);
  check_indices(idx, features_shape, first);
  check_has_neighbor_axis(idx, features_shape);
  check_shape(first, interpolated_shape(idx, features_shape));
  const Tensor saved =
      checked_record({"record", record}, at::kInt,
                     record_shape(reduction, grad.sizes(), grad.dim() - 1), grad.size(-1), first);
  const auto wide = accumulator_type(grad);
  Tensor sums = at::empty(features_shape,
                          grad.options().dtype(is_extreme(reduction) ? wide : grad.scalar_type()));
  if (sums.numel() == 0 || idx.numel() == 0) return sums.zero_().to(grad.scalar_type());

  const Tensor terms = contiguous_and_aligned(grad);
  const Tensor slots = idx.contiguous();
  const Tensor weights =
      reduction == Reduction::kMean
          ? saved.to(wide).reciprocal_().unsqueeze(-1).expand_as(idx).contiguous()
          : Tensor();
  const Layout layout = layout_of(slots, features_shape, idx.size(-1));
  const bool is_deterministic = repeatable || at::globalContext().deterministicAlgorithms();
  dispatch_features(grad, [&](const auto& backend, auto zero) {
    using F = decltype(zero);
    using A = Accumulator<F>;
    if (is_extreme(reduction)) {
      return add_to_winners<F>(backend, layout,
                               {saved.const_data_ptr<int>(), terms.const_data_ptr<F>(),
                                sums.mutable_data_ptr<A>(), is_deterministic});
    }
    add_to_rows<F>(backend, layout,
                   {terms.const_data_ptr<F>(), data_or_null<A>(weights), sums.mutable_data_ptr<F>(),
                    is_deterministic});
  });
  return sums.to(grad.scalar_type());
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<scatter_reduce>(
      library,
      "scatter_reduce(Tensor features, Tensor index, SymInt size, "
      "str reduce, bool allows_unused=True, bool finds_winners=True) -> (Tensor, Tensor)");
  define_op<segment_reduce>(
      library,
      "segment_reduce(Tensor features, Tensor offsets, str reduce, "
      "bool covers_all=True, bool finds_winners=True) -> (Tensor, Tensor, Tensor)");
  define_op<scatter_reduce_backward>(
      library,
      "scatter_reduce_backward(Tensor grad, Tensor index, Tensor record, str reduce) -> Tensor");
  define_op<group_reduce>(library,
                          "group_reduce(Tensor features, Tensor idx, str reduce, "
                          "bool repeatable=False, bool finds_winners=True) -> (Tensor, Tensor)");
  define_op<group_reduce_backward>(
      library,
      "group_reduce_backward(Tensor grad, Tensor idx, Tensor record, str reduce, "
      "SymInt[] features_shape, bool repeatable) -> Tensor");
}

}  // namespace pointops::grouping
