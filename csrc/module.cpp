// pointops._C, which is built for each PyTorch. Loading it also fills torch.ops.pointops, where
// each family defines its own ops.

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/jit/python/pybind_utils.h>

#include "core/host.h"
#include "core/interrupt.h"
#include "core/isa.h"
#include "ops/chamfer/eager.h"
#include "ops/neighbors/neighbors.h"
#include "ops/norm/mlp/mlp.h"
#include "ops/voxel/convolution/tensors.h"
#include "torch/host.h"

namespace pointops {
namespace {

// Runs `body`, and turns its C++ errors and warnings into Python's. A warning that is an error is
// thrown by a destructor, after `body` has ended. GCC 12 would then destroy a returned value twice,
// so the result is kept outside the wrapped function. Every binding that may warn must come here.
template <typename Body>
auto with_python_errors(Body body) {
  std::optional<decltype(body())> result;
  torch::wrap_pybind_function([&] { result = body(); })();
  return *std::move(result);  // NOLINT(bugprone-unchecked-optional-access): set, or it threw.
}

// Calls an op in less host time than torch.ops takes. It skips autograd, which the caller has dealt
// with, but not profilers, fake tensors or dispatch modes.
pybind11::cpp_function below_autograd(const std::string& name) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(("pointops::" + name).c_str(), "");
  return [op](const pybind11::args& arguments) {
    return torch::jit::createPyObjectForStack(with_python_errors([&] {
      auto stack = torch::jit::createStackForSchema(op.schema(), arguments, {}, std::nullopt);
      const pybind11::gil_scoped_release without_gil;
      const at::AutoDispatchBelowADInplaceOrView without_autograd;
      op.callBoxed(stack);
      return stack;
    }));
  };
}

// The Chamfer losses' eager path.
pybind11::cpp_function loss_with_autograd(const std::string& name, pybind11::function backward) {
  const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(("pointops::" + name).c_str(), "");
  const auto in_python = [backward = std::move(backward)](torch::jit::Stack stack) {
    const pybind11::gil_scoped_acquire with_gil;
    return backward(*torch::jit::createPyObjectForStack(std::move(stack))).cast<Tensors2>();
  };
  const auto run = chamfer::loss_with_autograd(name, in_python);
  return [op, run](const pybind11::args& arguments) {
    return torch::jit::createPyObjectForStack(with_python_errors([&] {
      auto stack = torch::jit::createStackForSchema(op.schema(), arguments, {}, std::nullopt);
      const pybind11::gil_scoped_release without_gil;
      run(stack);
      return stack;
    }));
  };
}

// Binds a function that needs no GIL.
template <typename Result, typename... Arguments>
auto without_gil(Result (*function)(Arguments...)) {
  return [function](Arguments... arguments) {
    return with_python_errors([&] {
      const pybind11::gil_scoped_release released;
      return function(arguments...);
    });
  };
}

// The norms' eager path, which returns None for tensors that need the registered ops.
void bind_norm(pybind11::module_& module) {
  using Maybe = const std::optional<at::Tensor>&;
  using norm::or_undefined;
  const auto run = [](int kind, double eps, bool relu, bool is_training, const at::Tensor& x,
                      Maybe weight, Maybe bias, Maybe mask, Maybe residual, Maybe idx, Maybe mean,
                      Maybe variance, Maybe batches, std::optional<double> momentum) {
    return norm::run_eagerly(
        {static_cast<norm::Kind>(kind), eps, relu, is_training, x, or_undefined(weight),
         or_undefined(bias), or_undefined(mask), or_undefined(residual), or_undefined(idx)},
        {or_undefined(mean), or_undefined(variance), or_undefined(batches), momentum});
  };
  module.def("run_norm", without_gil(+run));

  using Given = std::optional<at::Tensor>;
  using Stage =
      std::tuple<Given, Given, Given, double, bool, Given, Given, Given, std::optional<double>>;
  const auto run_mlp = [](const at::Tensor& rows, Maybe features, Maybe idx, Maybe shares,
                          Maybe mask, bool pools, const std::vector<Stage>& stages,
                          bool allows_tf32) {
    norm::Mlp mlp{rows,
                  or_undefined(features),
                  or_undefined(idx),
                  or_undefined(shares),
                  or_undefined(mask),
                  pools,
                  {}};
    for (const auto& [linear, weight, bias, eps, is_training, mean, variance, batches, momentum] :
         stages) {
      mlp.stages.push_back(
          {or_undefined(linear),
           or_undefined(weight),
           or_undefined(bias),
           eps,
           is_training,
           {or_undefined(mean), or_undefined(variance), or_undefined(batches), momentum}});
    }
    return norm::run_mlp(mlp, allows_tf32);
  };
  module.def("run_mlp", without_gil(+run_mlp));
}

// Python runs signal handlers on its main thread only.
void poll_python_signals() {
  static const auto main_thread =
      pybind11::module_::import("threading").attr("main_thread")().attr("ident").cast<uint64_t>();
  set_signal_poll([] { return PyThread_get_thread_ident() == main_thread; },
                  [] {
                    const pybind11::gil_scoped_acquire with_gil;
                    if (PyErr_CheckSignals() != 0) throw pybind11::error_already_set();
                  });
}

std::string isa_name(Isa isa) {
  return std::array{"portable", "avx2", "avx512"}.at(static_cast<size_t>(isa));
}

std::vector<std::string> supported_isa_names() {
  std::vector<std::string> names;
  for (const Isa isa : supported_isas()) names.push_back(isa_name(isa));
  return names;
}

void select_isa_by_name(const std::string& name) {
  for (const Isa isa : supported_isas()) {
    if (isa_name(isa) == name) return select_isa(isa);
  }
  TORCH_CHECK_VALUE(false, "POINTOPS_CPU_ISA must be one of ",
                    c10::Join(", ", supported_isa_names()), " with this processor and build, got '",
                    name, "'");
}

// For the tests. Returns the caps that held before.
std::array<int, 3> swap_device_caps(const std::array<int, 3>& caps) {
  const DeviceCaps before = exchange_device_caps({caps[0], caps[1], caps[2]});
  return {before.shared_bytes, before.cluster, before.multiprocessors};
}

}  // namespace
}  // namespace pointops

PYBIND11_MODULE(_C, module) {
  pointops::current_isa();  // Throws if this processor cannot run the build.
  pointops::lend_pytorch_to_kernels();
  pointops::poll_python_signals();
  module.def("below_autograd", pointops::below_autograd);
  module.def("loss_with_autograd", pointops::loss_with_autograd);
  pointops::bind_norm(module);
  module.def("try_join_transposed", pointops::without_gil(pointops::norm::try_join_transposed));
  module.def("try_fill_balls", pointops::without_gil(pointops::norm::try_fill_balls));
  module.def("try_weigh_three", pointops::without_gil(pointops::norm::try_weigh_three));
  module.def("run_sparse_conv", pointops::without_gil(pointops::sparse_conv_eagerly));
  module.def("bvh_size", torch::wrap_pybind_function(pointops::bvh_size));
  module.def("current_isa", [] { return pointops::isa_name(pointops::current_isa()); });
  module.def("supported_isas", pointops::supported_isa_names);
  module.def("select_isa", torch::wrap_pybind_function(pointops::select_isa_by_name));
  module.def("swap_device_caps", pointops::swap_device_caps);
#ifdef POINTOPS_WITH_CUDA
  module.attr("with_cuda") = true;
  module.attr("cuda_version") = C10_STRINGIZE(POINTOPS_CUDA_VERSION);
  module.attr("cuda_targets") = C10_STRINGIZE(POINTOPS_CUDA_TARGETS);
#else
  module.attr("with_cuda") = false;
#endif
}
