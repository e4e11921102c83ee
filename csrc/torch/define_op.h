// How a family registers its ops. Its ATen file ends with:
//
//   TORCH_LIBRARY_FRAGMENT(pointops, library) {
//     define_op<knn>(library, "knn(Tensor x, Tensor y, int k) -> (Tensor, Tensor)");
//   }
//
// The Python function of the same name documents shapes and meaning. Any results that it does not
// return are saved for the backward pass. Exported programs name these schemas, so a released one
// may only gain arguments with defaults.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include <optional>
#include <string>
#include <string_view>
#include <tuple>

namespace pointops {

using at::Tensor;
using MaybeTensor = std::optional<Tensor>;
using Tensors2 = std::tuple<Tensor, Tensor>;
using Tensors3 = std::tuple<Tensor, Tensor, Tensor>;
using Tensors4 = std::tuple<Tensor, Tensor, Tensor, Tensor>;
using Tensors6 = std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor>;

// One function serves every device, and checks its own arguments.
template <auto kFunction>
void define_op(torch::Library& library, const std::string& schema) {
  library.def(schema.c_str(), {at::Tag::pt2_compliant_tag});
  library.impl(schema.substr(0, schema.find('(')).c_str(),
               torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, kFunction));
}

}  // namespace pointops
