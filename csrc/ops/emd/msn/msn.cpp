#include "ops/emd/msn/msn.h"

#include <ATen/ops/full.h>

#include "torch/checks.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops {
namespace {

Tensor msn_assignment(const Tensor& xyz1, const Tensor& xyz2, double eps, int64_t iters) {
  constexpr int kMaxIterations = 1'000'000;
  check_floating({{"xyz1", xyz1}, {"xyz2", xyz2}});
  check_shape({"xyz1", xyz1}, "(B, N, 3)", {kAnySize, kAnySize, 3});
  check_shape({"xyz2", xyz2}, xyz1.sizes());
  check_count("points", std::max(xyz1.numel() / 3, xyz1.size(0)));
  TORCH_CHECK_VALUE(0 <= eps && eps <= 1e30, "eps must be finite and 0 or more, got ", eps);
  TORCH_CHECK_VALUE(1 <= iters && iters <= kMaxIterations, "iters must lie in [1, ", kMaxIterations,
                    "], got ", iters);
  const Tensor assignment =
      at::full({xyz1.size(0), xyz1.size(1)}, msn::kNobody, xyz1.options().dtype(at::kLong));
  if (assignment.numel() == 0) return assignment;
  const Tensor x = xyz1.contiguous();
  const Tensor y = xyz2.contiguous();
  dispatch(x, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    msn::run_auction<T>(backend,
                        {x.const_data_ptr<T>(), y.const_data_ptr<T>(), static_cast<int>(x.size(0)),
                         static_cast<int>(x.size(1)), static_cast<T>(eps), static_cast<int>(iters),
                         assignment.mutable_data_ptr<int64_t>()});
  });
  return assignment;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<msn_assignment>(
      library, "msn_assignment(Tensor xyz1, Tensor xyz2, float eps, int iters) -> Tensor");
}

}  // namespace pointops
