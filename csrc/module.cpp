// pointops._C, which also fills torch.ops.pointops.

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>
#include <torch/version.h>

#include "common/isa.h"
#include "ops.h"
#include "pairwise/pairwise.h"

namespace pointops {
namespace {

class Registry {
 public:
  Registry(torch::Library& library, pybind11::module_& module)
      : library_(library), module_(module) {}

  // Registers `op` with the dispatcher, and binds a quicker way into it for eager mode. That way
  // skips autograd, which the caller has dealt with, but not profilers, fake tensors or modes.
  template <typename Result, typename... Arguments>
  void add(Result (*op)(Arguments...), const std::string& schema) {
    const std::string name = schema.substr(0, schema.find('('));
    library_.def(schema.c_str(), {at::Tag::pt2_compliant_tag});
    library_.impl(name.c_str(), torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, op));

    const auto handle = c10::Dispatcher::singleton()
                            .findSchemaOrThrow(("pointops::" + name).c_str(), "")
                            .typed<Result(Arguments...)>();
    module_.def(name.c_str(), torch::wrap_pybind_function_no_gil([handle](Arguments... arguments) {
                  const at::AutoDispatchBelowADInplaceOrView below_autograd;
                  return handle.call(std::forward<Arguments>(arguments)...);
                }));
  }

 private:
  torch::Library& library_;
  pybind11::module_& module_;
};

void add_ops(Registry ops) {
  const std::string pair = "Tensor x, Tensor y, Tensor? x_lengths, Tensor? y_lengths";
  const std::string index = "Tensor volume, Tensor coords, int radius";
  const std::string maps = "Tensor maps1, Tensor maps2, Tensor coords, Tensor? frames";
  const std::string pyramid =
      "SymInt height2, SymInt width2, int num_levels, int radius, float scale";
  const auto tensors = [](int count) {
    return " -> (" + c10::Join(", ", std::vector<std::string>(count, "Tensor")) + ")";
  };
  // clang-format off
  ops.add(nearest_neighbor, "nearest_neighbor(" + pair + ", int norm)" + tensors(3));
  ops.add(chamfer_neighbors, "chamfer_neighbors(" + pair + ", int norm)" + tensors(6));
  ops.add(neighbors_backward, "neighbors_backward(Tensor grad1, Tensor? grad2, Tensor x, Tensor y, Tensor routes1, Tensor? routes2, int norm)" + tensors(2));
  ops.add(chamfer_distance, "chamfer_distance(" + pair + ", bool squared, str reduction)" + tensors(3));
  ops.add(chamfer_distance_backward, "chamfer_distance_backward(Tensor grad, " + pair + ", Tensor routes1, Tensor routes2, bool squared, str reduction)" + tensors(2));
  ops.add(approx_match, "approx_match(Tensor x, Tensor y, bool whole_masses, bool transposed)" + tensors(1));
  ops.add(match_cost, "match_cost(Tensor x, Tensor y, Tensor match, bool squared)" + tensors(3));
  ops.add(approx_emd, "approx_emd(" + pair + ", bool squared, str reduction, bool whole_masses)" + tensors(3));
  ops.add(certified_match, "certified_match(Tensor x, Tensor y, Tensor? lengths, bool squared, float tolerance, str reduction)" + tensors(6));
  ops.add(fixed_match_backward, "fixed_match_backward(Tensor grad, Tensor x, Tensor y, Tensor x_grads, Tensor y_grads, str reduction)" + tensors(2));
  ops.add(roi_mask, "roi_mask(Tensor xyz, Tensor boxes, Tensor batch_indices, float margin, bool pointnet2_boxes)" + tensors(1));
  ops.add(points_in_boxes, "points_in_boxes(Tensor xyz, Tensor boxes)" + tensors(1));
  ops.add(roi_pool, "roi_pool(Tensor features, Tensor xyz, Tensor boxes, Tensor batch_indices, str reduce)" + tensors(2));
  ops.add(roi_pool_backward, "roi_pool_backward(Tensor grad, Tensor trace, Tensor xyz, Tensor boxes, Tensor batch_indices, str reduce)" + tensors(1));
  ops.add(mask_pool, "mask_pool(Tensor features, Tensor mask, Tensor batch_indices, str reduce)" + tensors(2));
  ops.add(mask_pool_backward, "mask_pool_backward(Tensor grad, Tensor trace, Tensor mask, Tensor batch_indices, SymInt batch_size, str reduce)" + tensors(1));
  ops.add(corr_index, "corr_index(" + index + ")" + tensors(1));
  ops.add(corr_index_backward, "corr_index_backward(Tensor grad, " + index + ")" + tensors(1));
  ops.add(corr_index_coords_backward, "corr_index_coords_backward(Tensor grad, " + index + ")" + tensors(1));
  ops.add(corr_lookup, "corr_lookup(" + maps + ", Tensor? volume, " + pyramid + ")" + tensors(1));
  ops.add(corr_lookup_backward, "corr_lookup_backward(Tensor grad, " + maps + ", " + pyramid + ")" + tensors(2));
  ops.add(corr_lookup_coords_backward, "corr_lookup_coords_backward(Tensor grad, " + maps + ", " + pyramid + ")" + tensors(1));
  ops.add(voxel_grid, "voxel_grid(Tensor coords, SymInt[] grid_shape)" + tensors(2));
  ops.add(voxel_query, "voxel_query(Tensor xyz, Tensor grid, Tensor? runs, SymInt[] grid_shape, Tensor new_xyz, Tensor new_coords, int[] max_range, float radius, int nsample, str order)" + tensors(2));
  ops.add(voxel_group, "voxel_group(Tensor features, Tensor idx)" + tensors(1));
  // clang-format on
}

void add_pair_scorer(pybind11::module_& module) {
  const auto make = [](const Tensor& references, const Tensor& samples, const std::string& distance,
                       bool squared) { return PairScorer(references, samples, distance, squared); };
  pybind11::class_<PairScorer>(module, "PairScorer")
      .def("chunk_size", &PairScorer::chunk_size)
      .def("score", &PairScorer::score, pybind11::call_guard<pybind11::gil_scoped_release>());
  module.def("pair_scorer", torch::wrap_pybind_function_no_gil(make));
}

}  // namespace
}  // namespace pointops

PYBIND11_MODULE(_C, module) {
  static torch::Library library(torch::Library::DEF, "pointops", std::nullopt, __FILE__, __LINE__);
  pointops::add_ops({library, module});
  pointops::add_pair_scorer(module);
  module.def("current_isa", pointops::current_isa_name);
  module.def("supported_isas", pointops::supported_isa_names);
  module.def("select_isa", torch::wrap_pybind_function(pointops::select_isa));
  module.attr("roi_margin") = pointops::kRoiMargin;
  module.attr("torch_version") = c10::str(TORCH_VERSION_MAJOR, ".", TORCH_VERSION_MINOR, ".");
#ifdef POINTOPS_WITH_CUDA
  module.attr("with_cuda") = true;
  module.attr("cuda_version") = C10_STRINGIZE(POINTOPS_CUDA_VERSION);
  module.attr("cuda_targets") = C10_STRINGIZE(POINTOPS_CUDA_TARGETS);
#else
  module.attr("with_cuda") = false;
#endif
}
