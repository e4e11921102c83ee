#include "torch/checks.h"

#include <ATen/ops/aminmax.h>

#include <algorithm>

namespace pointops {

std::string describe(at::IntArrayRef shape) {
  return c10::str("(", c10::Join(", ", shape), shape.size() == 1 ? ",)" : ")");
}

std::string describe(at::ScalarType type) {
  return c10::str("torch.", c10::getDtypeNames(type).first);
}

void check_device(Argument argument, Argument first) {
  const auto& [name, tensor] = argument;
  TORCH_CHECK_TYPE(!tensor.is_nested(), name, " must be a dense tensor, got a nested one. Pass a",
                   " jagged tensor's values() and offsets() as a packed batch, or pad it");
  TORCH_CHECK_TYPE(tensor.layout() == at::kStrided, name,
                   " must be a dense tensor, got a sparse one");
  TORCH_CHECK_VALUE(tensor.is_cpu() || tensor.is_cuda(), name,
                    " must be on the CPU or a CUDA device, got ", tensor.device());
  TORCH_CHECK_VALUE(tensor.device() == first.tensor.device(), name,
                    " must be on the same device as ", first.name, " (", first.tensor.device(),
                    "), got ", tensor.device());
}

void check_same_type(Argument argument, Argument first) {
  TORCH_CHECK_TYPE(argument.tensor.scalar_type() == first.tensor.scalar_type(), argument.name,
                   " must have the same dtype as ", first.name, " (",
                   describe(first.tensor.scalar_type()), "), got ",
                   describe(argument.tensor.scalar_type()));
}

void check_floating(std::initializer_list<Argument> arguments) {
  const Argument first = *arguments.begin();
  const auto expected = first.tensor.scalar_type();
  for (const Argument& argument : arguments) {
    check_device(argument, first);
    const auto type = argument.tensor.scalar_type();
    TORCH_CHECK_TYPE(at::isFloatingType(type), argument.name,
                     " must be a floating-point tensor, got ", describe(type));
    check_same_type(argument, first);
  }
  TORCH_CHECK_TYPE(expected == at::kFloat || expected == at::kDouble, first.name,
                   " must be torch.float32 or torch.float64, got ", describe(expected));
}

void check_integer(Argument argument, Argument first) {
  check_device(argument, first);
  const auto type = argument.tensor.scalar_type();
  TORCH_CHECK_TYPE(type == at::kInt || type == at::kLong, argument.name,
                   " must be torch.int32 or torch.int64, got ", describe(type));
}

void check_shape(Argument argument, at::IntArrayRef expected) {
  TORCH_CHECK_VALUE(argument.tensor.sizes() == expected, argument.name, " must have shape ",
                    describe(expected), ", got ", describe(argument.tensor.sizes()));
}

void check_shape(Argument argument, const char* pattern, at::IntArrayRef expected) {
  const auto sizes = argument.tensor.sizes();
  const auto fits = [](int64_t wanted, int64_t size) {
    return wanted == kAnySize || wanted == size;
  };
  if (std::equal(expected.begin(), expected.end(), sizes.begin(), sizes.end(), fits)) return;
  std::vector<std::string> wanted;
  for (const int64_t size : expected) wanted.push_back(size == kAnySize ? "any" : c10::str(size));
  TORCH_CHECK_VALUE(false, argument.name, " must have shape ", pattern, ", here (",
                    c10::Join(", ", wanted), "), got ", describe(sizes));
}

void check_features(Argument argument, Argument first) {
  check_device(argument, first);
  const auto type = argument.tensor.scalar_type();
  TORCH_CHECK_TYPE(
      type == at::kHalf || type == at::kBFloat16 || type == at::kFloat || type == at::kDouble,
      argument.name, " must be float16, bfloat16, float32 or float64, got ", describe(type));
}

void check_range_on_cpu(Argument argument, int64_t low, int64_t high) {
  if (!argument.tensor.is_cpu() || argument.tensor.numel() == 0) return;
  const auto [least, most] = at::aminmax(argument.tensor);
  for (const int64_t value : {least.item<int64_t>(), most.item<int64_t>()}) {
    TORCH_CHECK_VALUE(low <= value && value <= high, argument.name, " must lie in [", low, ", ",
                      high, "], got ", value);
  }
}

void check_count(const char* what, int64_t count) {
  TORCH_CHECK_VALUE(count <= kMaxCount, "one call takes at most ", kMaxCount, " ", what, ", got ",
                    count);
}

void check_tolerance(double tolerance) {
  TORCH_CHECK_VALUE(tolerance > 0 && std::isfinite(tolerance),
                    "tolerance must be positive and finite, got ", tolerance);
}

void check_result_size(const char* cause, at::IntArrayRef shape) {
  double entries = 1;
  for (const int64_t size : shape) entries *= static_cast<double>(size);
  TORCH_CHECK_VALUE(entries <= 0x1p40, cause, " must leave the result at most 2^40 entries, got a",
                    " result of shape ", describe(shape));
}

}  // namespace pointops
