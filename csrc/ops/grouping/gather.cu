// The kernels that go from queries to rows: `gather`, `interpolate` and `dot_products`.

#include "ops/grouping/rows.cuh"

namespace pointops::grouping {
namespace {

// The slots of one query that a thread reads at once.
constexpr int kSlotsAtOnce = 4;

template <int kWidth>
constexpr int kCopiesPerThread = kWidth == 1 ? 8 : 4;

template <typename F, int kWidth>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    copy_rows(const Layout layout, const RowReader reader, const Gather<F> job) {
  constexpr int kCopies = kCopiesPerThread<kWidth>;
  const auto [team, column] = Place<kWidth>(layout.channels);
  int slots[kCopies];
#pragma unroll
  for (int i = 0; i < kCopies; ++i) {
    const int slot = item_of<kCopies>(team, i);
    slots[i] = slot < layout.slots() ? slot : -1;
  }
  int rows[kCopies];
  reader.read(slots, rows);
  Pack<F, kWidth> packs[kCopies];
#pragma unroll
  for (int i = 0; i < kCopies; ++i) packs[i] = column.load(job.features, rows[i]);
#pragma unroll
  for (int i = 0; i < kCopies; ++i) {
    if (slots[i] >= 0) column.store(job.grouped, slots[i], packs[i]);
  }
}

// Adds the weighted rows of `slots` to `sums`, an equal share to each. Slots of -1 add nothing.
template <typename F, int kWidth, int kSlots, int kSums>
__device__ void add_slots(const RowReader& reader, const Interpolate<F>& job, Column<kWidth> column,
                          const int (&slots)[kSlots], Pack<Accumulator<F>, kWidth> (&sums)[kSums]) {
  int rows[kSlots];
  reader.read(slots, rows);
  Accumulator<F> weights[kSlots];
  Pack<F, kWidth> packs[kSlots];
#pragma unroll
  for (int i = 0; i < kSlots; ++i) {
    weights[i] = rows[i] < 0 ? 0 : job.weight[slots[i]];  // An empty slot's may be NaN.
    packs[i] = column.load(job.features, rows[i]);
  }
#pragma unroll
  for (int i = 0; i < kSlots; ++i) sums[i / (kSlots / kSums)].add(packs[i], weights[i]);
}

// The usual three neighbours are too few loads to hide the latency, so a thread takes two queries.
constexpr int kFewSlots = 3;
constexpr int kQueriesPerThread = 2;

template <typename F, int kWidth>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    sum_few_slots(const Layout layout, const RowReader reader, const Interpolate<F> job,
                  int queries) {
  const auto [team, column] = Place<kWidth>(layout.channels);
  int slots[kQueriesPerThread * kFewSlots];
#pragma unroll
  for (int i = 0; i < kQueriesPerThread * kFewSlots; ++i) {
    const int query = item_of<kQueriesPerThread>(team, i / kFewSlots);
    const bool exists = query < queries && i % kFewSlots < layout.slots_per_query;
    slots[i] = exists ? query * layout.slots_per_query + i % kFewSlots : -1;
  }
  Pack<Accumulator<F>, kWidth> sums[kQueriesPerThread] = {};
  add_slots(reader, job, column, slots, sums);
#pragma unroll
  for (int i = 0; i < kQueriesPerThread; ++i) {
    const int query = item_of<kQueriesPerThread>(team, i);
    if (query < queries) column.store(job.interpolated, query, sums[i].template to<F>());
  }
}

template <typename F, int kWidth>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    sum_many_slots(const Layout layout, const RowReader reader, const Interpolate<F> job,
                   int queries) {
  const auto [query, column] = Place<kWidth>(layout.channels);
  if (query >= queries) return;
  const int end = (query + 1) * layout.slots_per_query;
  Pack<double, kWidth> total = {};
  for (int first = query * layout.slots_per_query; first < end;) {
    Pack<Accumulator<F>, kWidth> partial[1] = {};
    for (const int stop = smaller(first + kTermsPerPartialSum, end); first < stop;
         first += kSlotsAtOnce) {
      int slots[kSlotsAtOnce];
      list_slots(first, end, slots);
      add_slots(reader, job, column, slots, partial);
    }
    total.add(partial[0]);
  }
  column.store(job.interpolated, query, total.template to<F>());
}

// A team is a power of two of lanes within one warp, and takes `kSlotsAtOnce` slots of one query.
template <typename F, int kWidth>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    multiply_rows(const Layout layout, const RowReader reader, const DotProducts<F> job,
                  int queries, int teams_per_query, const Divider query_of_team, int lane_bits) {
  using A = Accumulator<F>;
  const int lanes = 1 << lane_bits;
  const int lane = threadIdx.x & (lanes - 1);
  const int team = static_cast<int>(thread_index() >> lane_bits);
  const int query = query_of_team.quotient(team);
  // Teams beyond the last query have no slots, but stay for the shuffles.
  const bool exists = query < queries;
  const int begin = exists ? query * layout.slots_per_query : 0;
  int slots[kSlotsAtOnce];
  list_slots(begin + (team - query * teams_per_query) * kSlotsAtOnce,
             exists ? begin + layout.slots_per_query : 0, slots);
  int rows[kSlotsAtOnce];
  reader.read(slots, rows);

  A sums[kSlotsAtOnce] = {};
  for (Column<kWidth> column{lane, layout.channels / kWidth}; column.pack < column.packs;
       column.pack += lanes) {
    const auto grad = column.load(job.grad, exists ? query : -1);
    Pack<F, kWidth> packs[kSlotsAtOnce];
#pragma unroll
    for (int i = 0; i < kSlotsAtOnce; ++i) packs[i] = column.load(job.features, rows[i]);
#pragma unroll
    for (int i = 0; i < kSlotsAtOnce; ++i) {
#pragma unroll
      for (int c = 0; c < kWidth; ++c) {
        sums[i] += static_cast<A>(grad.values[c]) * static_cast<A>(packs[i].values[c]);
      }
    }
  }
  for (int step = lanes / 2; step > 0; step /= 2) {
#pragma unroll
    for (A& sum : sums) sum += __shfl_xor_sync(kAllLanes, sum, step);
  }
#pragma unroll
  for (int i = 0; i < kSlotsAtOnce; ++i) {
    if (lane == 0 && slots[i] >= 0) job.grad_weight[slots[i]] = rows[i] < 0 ? 0 : sums[i];
  }
}

}  // namespace

template <typename F>
void gather(const Cuda& cuda, const Layout& layout, const Gather<F>& job) {
  with_pack_width<F>(layout.channels, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    const int teams = teams_for<kCopiesPerThread<kWidth>>(layout.slots());
    launch(cuda, copy_rows<F, kWidth>, grid_of_teams(teams, layout.channels / kWidth), layout,
           RowReader(layout), job);
  });
}

template <typename F>
void interpolate(const Cuda& cuda, const Layout& layout, const Interpolate<F>& job) {
  with_pack_width<F>(layout.channels, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    const int queries = layout.queries();
    const bool has_few = layout.slots_per_query <= kFewSlots;
    const int teams = has_few ? teams_for<kQueriesPerThread>(queries) : queries;
    launch(cuda, has_few ? sum_few_slots<F, kWidth> : sum_many_slots<F, kWidth>,
           grid_of_teams(teams, layout.channels / kWidth), layout, RowReader(layout), job, queries);
  });
}

template <typename F>
void dot_products(const Cuda& cuda, const Layout& layout, const DotProducts<F>& job) {
  with_pack_width<F>(layout.channels, [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    constexpr int kPacksPerLane = 4;  // Fewer lanes need fewer shuffles.
    const int lane_bits =
        bits_for(smaller(ceil_div(layout.channels / kWidth, kPacksPerLane), kWarpSize));
    const int teams_per_query = ceil_div(layout.slots_per_query, kSlotsAtOnce);
    launch(cuda, multiply_rows<F, kWidth>,
           grid_of_teams(int64_t{layout.queries()} * teams_per_query, 1 << lane_bits), layout,
           RowReader(layout), job, layout.queries(), teams_per_query, Divider(teams_per_query),
           lane_bits);
  });
}

#define INSTANTIATE_GATHER(F) template void gather(const Cuda&, const Layout&, const Gather<F>&);
POINTOPS_FOR_EACH_ELEMENT_SIZE(INSTANTIATE_GATHER)

#define INSTANTIATE(F)                                                          \
  template void interpolate(const Cuda&, const Layout&, const Interpolate<F>&); \
  template void dot_products(const Cuda&, const Layout&, const DotProducts<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::grouping
