#include "ops/pairwise/pairwise.h"

#include <ATen/ops/empty.h>

#include "ops/chamfer/chamfer.h"
#include "ops/emd/emd.h"
#include "torch/dispatch.h"

namespace pointops {
namespace {

// Chunks hold about this many coordinates, which bounds their working memory.
constexpr int64_t kCpuChunk = 1 << 19;
constexpr int64_t kCudaChunk = 12 << 20;

// Scores one chunk of pairs. `x` and `y` are selections (`Clouds::select`) from the two sets that
// the scorer was made for, which it has already sorted or indexed.
template <typename Backend, typename T>
using Scorer = std::function<void(const Backend&, const Clouds<T>& x, const Clouds<T>& y, T*)>;

template <typename T>
NearestSearch<T> both_ways(const Clouds<T>& x, const Clouds<T>& y, T* from_x, T* from_y) {
  return {
      {{x, y, {from_x, nullptr, nullptr}}, {y, x, {from_y, nullptr, nullptr}}}, 2, Norm::kSquared};
}

template <typename Backend, typename T>
Scorer<Backend, T> chamfer_scorer(const Backend& backend, const Both<Clouds<T>>& all,
                                  bool squared) {
  const auto searcher = prepare_nearest(backend, both_ways<T>(all[0], all[1], nullptr, nullptr));
  return [=](const Backend& chunk_backend, const Clouds<T>& x, const Clouds<T>& y, T* scores) {
    Scratch& scratch = chunk_backend.scratch;
    const auto search = both_ways(x, y, scratch.take<T>(x.slots()), scratch.take<T>(y.slots()));
    searcher(chunk_backend, search);
    chamfer::average<T>(chunk_backend,
                        {{search.directions[0], search.directions[1]}, squared, scores});
  };
}

template <typename Backend, typename T>
Scorer<Backend, T> scorer_for(const std::string& distance, const Backend& backend,
                              const Both<Clouds<T>>& all, bool squared, double tolerance) {
  if (distance == "chamfer") return chamfer_scorer(backend, all, squared);
  if (distance == "approx_emd") return emd::prepare_approx(backend, all[0], all[1], squared);
  TORCH_CHECK_VALUE(distance == "certified_emd",
                    "distance must be 'chamfer', 'approx_emd' or 'certified_emd', got '", distance,
                    "'");
  return emd::prepare_certified(backend, all[0], all[1], squared, tolerance);
}

}  // namespace

PairScorer::PairScorer(const at::Tensor& references, const at::Tensor& samples,
                       const std::string& distance, bool squared, double tolerance) {
  check_tolerance(tolerance);
  check_floating({{"samples", samples}, {"references", references}});
  check_shape({"samples", samples}, "(S, N, D)", {kAnySize, kAnySize, kAnySize});
  const int64_t dims = samples.size(2);
  check_shape({"references", references}, "(R, M, D)", {kAnySize, kAnySize, dims});
  TORCH_CHECK_VALUE(dims > 0, "samples must have D >= 1, got ", describe(samples.sizes()));
  warn_if_transposed({"samples", samples}, {"references", references});
  check_counts(references, samples, references.size(0) + samples.size(0));

  sets_ = {{references.contiguous(), {}}, {samples.contiguous(), {}}};
  const auto chunk = static_cast<int>(std::min(chunk_size(), sets_.x.count() * sets_.y.count()));
  dispatch(samples, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    // Sized like one chunk, since the nearest-neighbour search picks its method by the batch size.
    const Both<Clouds<T>> typical{sets_.x.view<T>().select(nullptr, chunk),
                                  sets_.y.view<T>().select(nullptr, chunk)};
    scorer_ = scorer_for(distance, backend, typical, squared, tolerance);
    prepared_ = std::move(backend.scratch);
  });
}

int64_t PairScorer::chunk_size() const {
  const at::Tensor& points = sets_.x.points;
  const int64_t per_pair = (sets_.x.capacity() + sets_.y.capacity() + 64) * points.size(2);
  return 1 + (points.is_cpu() ? kCpuChunk : kCudaChunk) / per_pair;
}

at::Tensor PairScorer::score(const at::Tensor& references, const at::Tensor& samples) const {
  const at::Tensor scores = at::empty(references.sizes(), sets_.x.points.options());
  dispatch(scores, [&](const auto& backend, auto zero) {
    using T = decltype(zero);
    const auto count = static_cast<int>(scores.numel());
    std::any_cast<const Scorer<std::decay_t<decltype(backend)>, T>&>(scorer_)(
        backend, sets_.x.view<T>().select(references.const_data_ptr<int>(), count),
        sets_.y.view<T>().select(samples.const_data_ptr<int>(), count),
        scores.mutable_data_ptr<T>());
  });
  return scores;
}

}  // namespace pointops
