// `reduce`: the tiles of tiles.cuh, reading rows of a matrix.

#include "ops/grouping/reduce/reducers.cuh"

namespace pointops::grouping {

namespace {

template <typename F, int kWidth, typename Reducer>
struct Rows {
  static constexpr int kAtOnce = 8;
  static constexpr bool kHasWeights = std::is_same_v<Reducer, Sums<F>> && !std::is_integral_v<F>;
  struct Loaded {
    Pack<F, kWidth> pack;
    Wide<F> weight;
  };

  Terms<F> terms;
  Reducer reducer;

  __device__ Loaded load(Column<kWidth> column, int slot, int /*group*/) const {
    const bool is_weighted = kHasWeights && terms.weights != nullptr && slot >= 0;
    return {column.load(terms.values, slot < 0 ? -1 : terms.row_of(slot)),
            is_weighted ? terms.weights[slot] : 1};
  }

  __device__ auto state(const Loaded& loaded, int channel, int slot) const {
    auto state = reducer.term(loaded.pack.values[channel], slot);
    if constexpr (kHasWeights) state.sum *= loaded.weight;
    return state;
  }
};

}  // namespace

template <typename F>
void reduce(const Cuda& cuda, const Groups& groups, const Terms<F>& terms,
            const Reduced<F>& reduced) {
  with_reduced_width<F>(terms.channels, [&](auto width) {
    with_reducer(reduced, [&](auto reducer) {
      constexpr int kWidth = decltype(width)::value;
      reduce_in_tiles<kWidth>(cuda, groups, terms.channels,
                              Rows<F, kWidth, decltype(reducer)>{terms, reducer}, reducer);
    });
  });
}

#define INSTANTIATE(F) \
  template void reduce(const Cuda&, const Groups&, const Terms<F>&, const Reduced<F>&);
POINTOPS_FOR_EACH_REDUCED_TYPE(INSTANTIATE)

}  // namespace pointops::grouping
