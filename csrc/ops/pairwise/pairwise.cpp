// The table of distances between two sets of clouds. Each cloud is sorted or indexed once, however
// many pairs it is in. The pairs then go through the other families' kernels in chunks.

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "core/interrupt.h"
#include "ops/chamfer/chamfer.h"
#include "ops/emd/emd.h"
#include "torch/cloud_pair.h"
#include "torch/define_op.h"
#include "torch/dispatch.h"

namespace pointops {
namespace {

// Chunks hold about this many coordinates, which bounds their working memory.
constexpr int64_t kCpuChunk = 1 << 19;
constexpr int64_t kCudaChunk = 12 << 20;

template <typename T>
NearestSearch<T> both_ways(const Clouds<T>& x, const Clouds<T>& y, T* from_x, T* from_y) {
  return {
      {{x, y, {from_x, nullptr, nullptr}}, {y, x, {from_y, nullptr, nullptr}}}, 2, Norm::kSquared};
}

template <typename Backend, typename T>
emd::PairDistances<Backend, T> prepare_chamfer(const Backend& backend, const Clouds<T>& all_x,
                                               const Clouds<T>& all_y, bool squared) {
  const auto searcher = prepare_nearest(backend, both_ways<T>(all_x, all_y, nullptr, nullptr));
  return [=](const Backend& chunk, const Clouds<T>& x, const Clouds<T>& y, T* distances) {
    Scratch& scratch = chunk.scratch;
    const auto search = both_ways(x, y, scratch.take<T>(x.slots()), scratch.take<T>(y.slots()));
    searcher(chunk, search);
    chamfer::average<T>(chunk, {{search.directions[0], search.directions[1]}, squared, distances});
  };
}

template <typename Backend, typename T>
emd::PairDistances<Backend, T> prepare_distance(std::string_view distance, const Backend& backend,
                                                const Clouds<T>& x, const Clouds<T>& y,
                                                bool squared, double tolerance) {
  if (distance == "chamfer") return prepare_chamfer(backend, x, y, squared);
  if (distance == "approx_emd") return emd::prepare_approx(backend, x, y, squared);
  return emd::prepare_certified(backend, x, y, squared, tolerance);
}

// Calls `body` with a new `Backend`, whose scratch memory is freed on return.
template <typename Backend>
void with_own_scratch(at::Device device, const std::function<void(const Backend&)>& body) {
  on_device(device, [&](const auto& backend) {
    if constexpr (std::is_same_v<decltype(backend), const Backend&>) body(backend);
  });
}

void check_sets(const Tensor& samples, const Tensor& references) {
  check_floating({{"samples", samples}, {"references", references}});
  check_shape({"samples", samples}, "(S, N, D)", {kAnySize, kAnySize, kAnySize});
  const int64_t dims = samples.size(2);
  check_shape({"references", references}, "(R, M, D)", {kAnySize, kAnySize, dims});
  TORCH_CHECK_VALUE(dims > 0, "samples must have D >= 1, got ", describe(samples.sizes()));
  // The losses give an empty pair 0, which in a table would pass for a perfect match.
  TORCH_CHECK_VALUE(samples.size(1) > 0 && references.size(1) > 0,
                    "the clouds of samples and references must hold points, got ", samples.size(1),
                    " and ", references.size(1), " in each");
  warn_if_transposed({"samples", samples}, {"references", references});
  check_counts(references, samples, references.size(0) + samples.size(0));
  check_result_size("samples and references", {samples.size(0), references.size(0)});
}

int64_t pairs_in_a_chunk(const Tensor& samples, const Tensor& references) {
  const int64_t per_pair = (samples.size(1) + references.size(1) + 64) * samples.size(2);
  return 1 + (samples.is_cpu() ? kCpuChunk : kCudaChunk) / per_pair;
}

// The pairs are numbered down the columns, and cut into chunks. A call fills in every `parts`-th
// chunk from number `part` on, and leaves zeros elsewhere, so the parts' tables add up to the whole
// one. The chunks do not depend on `parts`, since a solver's rounding may depend on its batch.
//
// Without `references`, the samples meet themselves, and each pair is solved in one order only. The
// numbers then run down the diagonals, which wrap around: half of them hold every pair.
Tensor pairwise(const Tensor& samples, const MaybeTensor& references, std::string_view distance,
                bool squared, double tolerance, int64_t part, int64_t parts) {
  const bool mirrored = !references.has_value();
  const Tensor& others = mirrored ? samples : *references;
  check_sets(samples, others);
  TORCH_CHECK_VALUE(
      distance == "chamfer" || distance == "approx_emd" || distance == "certified_emd",
      "distance must be 'chamfer', 'approx_emd' or 'certified_emd', got '", distance, "'");
  check_tolerance(tolerance);
  check_count("parts", parts);
  TORCH_CHECK_VALUE(0 <= part && part < parts, "part must lie in [0, ", parts, "), got ", part);

  const int64_t count = samples.size(0);
  const int64_t pairs = mirrored ? count * (count + 1) / 2 : count * others.size(0);
  Tensor table = at::zeros({count, others.size(0)}, samples.options());
  const int64_t chunk_size = std::min(pairs_in_a_chunk(samples, others), pairs);
  if (part * chunk_size >= pairs) return table;
  const CloudBatch x{others.contiguous(), {}}, y{samples.contiguous(), {}};

  dispatch(samples, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    using Backend = std::decay_t<decltype(backend)>;
    // Sized like one chunk, since the nearest-neighbour search picks its method by the batch size.
    const auto solve = prepare_distance(
        distance, backend, x.view<T>().select(nullptr, static_cast<int>(chunk_size)),
        y.view<T>().select(nullptr, static_cast<int>(chunk_size)), squared, tolerance);

    for (int64_t first = part * chunk_size; first < pairs; first += chunk_size * parts) {
      check_interrupt();
      const int64_t end = std::min(first + chunk_size, pairs);
      const Tensor numbers = at::arange(first, end, table.options().dtype(at::kLong));
      const Tensor rows = numbers.remainder(count);
      Tensor columns = numbers.div(count, "floor");
      if (mirrored) columns = columns.add_(rows).remainder_(count);

      const Tensor of_x = columns.to(at::kInt), of_y = rows.to(at::kInt);
      const Tensor distances = at::empty(numbers.sizes(), table.options());
      const auto size = static_cast<int>(numbers.numel());
      with_own_scratch<Backend>(table.device(), [&](const Backend& chunk) {
        solve(chunk, x.view<T>().select(of_x.const_data_ptr<int>(), size),
              y.view<T>().select(of_y.const_data_ptr<int>(), size),
              distances.mutable_data_ptr<T>());
      });
      table.index_put_({rows, columns}, distances);
      if (mirrored) table.index_put_({columns, rows}, distances);
    }
  });
  return table;
}

TORCH_LIBRARY_FRAGMENT(pointops, library) {
  define_op<pairwise>(library,
                      "pairwise(Tensor samples, Tensor? references, str distance, bool squared, "
                      "float tolerance, int part, int parts) -> Tensor");
}

}  // namespace
}  // namespace pointops
