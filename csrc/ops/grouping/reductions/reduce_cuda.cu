// `reduce`: the tiles of tiles.cuh, reading rows of a matrix.

#include "ops/grouping/reductions/reducers.cuh"

namespace pointops::grouping {
namespace {

template <typename F, int kWidth, typename Reducer>
struct Rows {
  // More would spill registers. bfloat16 is unpacked as soon as it is loaded, unlike float16.
  static constexpr int kAtOnce = kWidth == 1 || std::is_same_v<F, c10::Half> ? 8 : 4;

  Terms<F> terms;
  Reducer reducer;

  __device__ Pack<F, kWidth> load(Column<kWidth> column, int slot, int /*group*/) const {
    return column.load(terms.values, slot < 0 ? -1 : terms.row_of(slot));
  }
  __device__ auto state(const Pack<F, kWidth>& loaded, int channel, int slot) const {
    return reducer.term(loaded.values[channel], slot);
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
