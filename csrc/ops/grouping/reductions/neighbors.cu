// Reductions over each query's neighbours, and the gradient of an extreme.

#include "ops/grouping/reductions/reducers.cuh"

namespace pointops::grouping {
namespace {

// A team owns a query.
template <typename F, int kWidth, typename Reducer>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    reduce_queries(const Layout layout, const RowReader reader, const F* features,
                   const Reducer reducer, int queries) {
  constexpr int kAtOnce = kWidth == 8 ? 4 : 8;
  const auto [query, column] = Place<kWidth>(layout.channels);
  if (query >= queries) return;
  const int end = (query + 1) * layout.slots_per_query;
  auto states = identities<kWidth, Reducer>();
  POINTOPS_NO_UNROLL
  for (int first = query * layout.slots_per_query; first < end; first += kAtOnce) {
    int slots[kAtOnce];
    list_slots(first, end, slots);
    int rows[kAtOnce];
    reader.read(slots, rows);
    Pack<F, kWidth> packs[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) packs[i] = column.load(features, rows[i]);
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (rows[i] < 0) continue;
#pragma unroll
      for (int c = 0; c < kWidth; ++c) {
        states.values[c] =
            Reducer::combine(states.values[c], reducer.term(packs[i].values[c], first + i));
      }
    }
  }
  reducer.finish(column, query, states);
}

// A thread owns a slot.
__global__ void list_terms(const Layout layout, const RowReader reader, int* slots, int* queries,
                           int* rows) {
  if (thread_index() >= layout.slots()) return;
  const int slot = static_cast<int>(thread_index());
  int row[1];
  reader.read({slot}, row);
  slots[slot] = row[0] < 0 ? -1 : slot;
  queries[slot] = slot / layout.slots_per_query;
  rows[slot] = row[0];
}

constexpr int kQueriesPerThread = 4;

// A thread owns one channel of a few queries, so that a warp's atomics share cache lines.
template <typename F>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    add_atomically(const Layout layout, const RowReader reader, const AddToWinners<F> job,
                   int queries) {
  const auto [team, column] = Place<1>(layout.channels);
  int slots[kQueriesPerThread];
  F grads[kQueriesPerThread];
#pragma unroll
  for (int i = 0; i < kQueriesPerThread; ++i) {
    const int query = item_of<kQueriesPerThread>(team, i);
    const uint64_t offset = column.offset_of(smaller(query, queries - 1));
    const int slot = job.winners[offset];
    grads[i] = job.grad[offset];
    slots[i] = query < queries && is_below(slot, layout.slots()) ? slot : -1;
  }
  int rows[kQueriesPerThread];
  reader.read(slots, rows);
#pragma unroll
  for (int i = 0; i < kQueriesPerThread; ++i) {
    if (rows[i] < 0) continue;
    atomicAdd(job.grad_features + column.offset_of(rows[i]), static_cast<Accumulator<F>>(grads[i]));
  }
}

// A slot's term is its query's gradient, in the channels that the slot won.
template <typename F, int kWidth>
struct WonChannels {
  static constexpr int kAtOnce = kWidth == 8 ? 2 : 4;
  using State = typename Sums<Accumulator<F>>::State;
  struct Loaded {
    Pack<F, kWidth> grad;
    Pack<int, kWidth> winners;
  };

  AddToWinners<F> job;
  Divider slots_per_query;

  __device__ Loaded load(Column<kWidth> column, int slot, int /*group*/) const {
    const int query = slot < 0 ? -1 : slots_per_query.quotient(slot);
    return {column.load(job.grad, query), column.load(job.winners, query)};
  }

  __device__ State state(const Loaded& loaded, int channel, int slot) const {
    const auto grad = static_cast<Accumulator<F>>(loaded.grad.values[channel]);
    return {loaded.winners.values[channel] == slot ? grad : 0, 0};
  }
};

}  // namespace

template <typename F>
void reduce_neighbors(const Cuda& cuda, const Layout& layout, const F* features,
                      const Reduced<F>& reduced) {
  if (layout.slots_per_query > kTermsPerPartialSum) {  // Too many for one team.
    int* slots = cuda.scratch.take<int>(layout.slots());
    int* queries = cuda.scratch.take<int>(layout.slots());
    int* rows = cuda.scratch.take<int>(layout.slots());
    launch(cuda, list_terms, thread_per_item(layout.slots()), layout, RowReader(layout), slots,
           queries, rows);
    return reduce<F>(cuda, {layout.queries(), layout.slots(), nullptr, slots, queries},
                     {features, layout.channels, rows}, reduced);
  }
  with_reduced_width<F>(layout.channels, [&](auto width) {
    with_reducer(reduced, [&](auto reducer) {
      constexpr int kWidth = decltype(width)::value;
      launch(cuda, reduce_queries<F, kWidth, decltype(reducer)>,
             grid_of_teams(layout.queries(), layout.channels / kWidth), layout, RowReader(layout),
             features, reducer, layout.queries());
    });
  });
}

template <typename F>
void add_to_winners(const Cuda& cuda, const Layout& layout, const AddToWinners<F>& job) {
  using A = Accumulator<F>;
  if (job.is_deterministic) {
    return with_reduced_width<F>(layout.channels, [&](auto width) {
      constexpr int kWidth = decltype(width)::value;
      reduce_in_tiles<kWidth>(cuda, groups_by_row(cuda, layout), layout.channels,
                              WonChannels<F, kWidth>{job, Divider(layout.slots_per_query)},
                              Sums<A>{job.grad_features});
    });
  }
  const size_t bytes = sizeof(A) * layout.rows() * layout.channels;
  check_cuda(cudaMemsetAsync(job.grad_features, 0, bytes, cuda.stream));
  launch(cuda, add_atomically<F>,
         grid_of_teams(teams_for<kQueriesPerThread>(layout.queries()), layout.channels), layout,
         RowReader(layout), job, layout.queries());
}

#define INSTANTIATE(F) \
  template void reduce_neighbors(const Cuda&, const Layout&, const F*, const Reduced<F>&);
POINTOPS_FOR_EACH_REDUCED_TYPE(INSTANTIATE)

#define INSTANTIATE_BACKWARD(F) \
  template void add_to_winners(const Cuda&, const Layout&, const AddToWinners<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE_BACKWARD)

}  // namespace pointops::grouping
