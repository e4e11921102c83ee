#include "ops/emd/emd.h"

#include "ops/emd/approx/approx.h"
#include "ops/emd/certified.h"

namespace pointops::emd {

template <typename Backend, typename T>
PairDistances<Backend, T> prepare_approx(const Backend& backend, const Clouds<T>& all_x,
                                         const Clouds<T>& all_y, bool squared) {
  const auto solver = prepare(backend, all_x.stored(), all_y.stored());
  return [=](const Backend& chunk, const Clouds<T>& x, const Clouds<T>& y, T* distances) {
    solver(chunk, {{{x, nullptr, nullptr}, {y, nullptr, nullptr}},
                   find_sharpness(chunk, x, y),
                   cost_of(squared),
                   distances});
  };
}

template <typename Backend, typename T>
PairDistances<Backend, T> prepare_certified(const Backend& backend, const Clouds<T>& all_x,
                                            const Clouds<T>& all_y, bool squared,
                                            double tolerance) {
  for (const int points : {all_x.capacity, all_y.capacity}) {
    transport::check_size(points, all_x.dims);
  }
  const auto orders = certified_orders(backend, all_x.stored(), all_y.stored());
  return [=](const Backend& chunk, const Clouds<T>& x, const Clouds<T>& y, T* distances) {
    Scratch& scratch = chunk.scratch;
    solve_certified<T>(chunk,
                       {{x, orders[0]},
                        {y, orders[1]},
                        squared,
                        tolerance,
                        distances,
                        scratch.take<T>(x.count),
                        scratch.take<bool>(x.count)},
                       /*proven_only=*/true);
  };
}

#define POINTOPS_INSTANTIATE_EMD(Backend, T)                                             \
  template PairDistances<Backend, T> prepare_approx(const Backend&, const Clouds<T>&,    \
                                                    const Clouds<T>&, bool);             \
  template PairDistances<Backend, T> prepare_certified(const Backend&, const Clouds<T>&, \
                                                       const Clouds<T>&, bool, double);
POINTOPS_INSTANTIATE_EMD(Cpu, float)
POINTOPS_INSTANTIATE_EMD(Cpu, double)
#ifdef POINTOPS_WITH_CUDA
POINTOPS_INSTANTIATE_EMD(Cuda, float)
POINTOPS_INSTANTIATE_EMD(Cuda, double)
#endif

}  // namespace pointops::emd
