// The backward pass of the pooled norm. A slot's gradient is its channel's correction, plus the
// group's gradient if the slot held the extreme. A thread owns a pack of channels of one row.

#include "core/divider.h"
#include "ops/norm/pool.h"
#include "ops/norm/tiling.cuh"

namespace pointops::norm {
namespace {

constexpr int kRowThreads = 128;

template <typename F, int kPack>
struct RowPlace {
  using A = Accumulator<F>;
  int row, column, columns;

  __device__ explicit RowPlace(const PoolBackward<F>& job) : columns(job.groups.channels / kPack) {
    row = static_cast<int>(static_cast<uint64_t>(thread_index()) / static_cast<unsigned>(columns));
    column = static_cast<int>(thread_index() - int64_t{row} * columns);
  }

  // The pack's part of an array with a value for each channel.
  template <typename T>
  __device__ Pack<T, kPack> part_of(const void* values) const {
    return static_cast<const Pack<T, kPack>*>(values)[column];
  }

  __device__ int64_t offset_of(int other) const {
    return other < 0 ? -1 : int64_t{other} * columns + column;
  }

  // The gradient that goes to the extreme of this row's group.
  __device__ void find_prize(const PoolBackward<F>& job, A (&prize)[kPack]) const {
    const auto grad = FlatPack<F, kPack>::load(job.grad, offset_of(row));
    const auto extreme = FlatPack<F, kPack>::load(job.extremes.values, offset_of(row));
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const Line<A> line = job.transform.line(column * kPack + i);
      prize[i] = line.scale * job.transform.gate(line(extreme[i]), grad[i]);
    }
  }
};

template <typename F, int kPack>
__global__ void __launch_bounds__(kRowThreads, 4) spread_over_slots(const PoolBackward<F> job) {
  using Values = FlatPack<F, kPack>;
  constexpr int kLoads = 8;
  const Groups<F>& groups = job.groups;
  wait_and_hold_next_grid();
  const RowPlace<F, kPack> place(job);
  if (place.row >= groups.groups) return;
  const auto winners =
      FlatPack<uint8_t, kPack>::load(job.extremes.slots, place.offset_of(place.row));
  Accumulator<F> prize[kPack];
  place.find_prize(job, prize);
  const auto mean = place.template part_of<Accumulator<F>>(job.transform.mean.values);
  const auto corrections = place.template part_of<Correction<Accumulator<F>>>(job.corrections);
  const int start = place.row * groups.slots;
  for (int first = 0; first < groups.slots; first += kLoads) {
    bool is_used[kLoads];
    Values x[kLoads];
#pragma unroll
    for (int k = 0; k < kLoads; ++k) {
      is_used[k] = first + k < groups.slots &&
                   (groups.mask == nullptr || groups.mask[start + first + k] != 0);
    }
#pragma unroll
    for (int k = 0; k < kLoads; ++k) {
      x[k] = Values::load(groups.x, place.offset_of(is_used[k] ? start + first + k : -1));
    }
#pragma unroll
    for (int k = 0; k < kLoads; ++k) {
      if (first + k >= groups.slots) break;
      Values grad;
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        grad.set(i, corrections.values[i](x[k][i] - mean.values[i]) +
                        (winners.values[i] == first + k ? prize[i] : 0));
      }
      (is_used[k] ? grad : Values{}).store(job.grad_x, place.offset_of(start + first + k));
    }
  }
}

// The gradient of each point's own row, which needs only the mean of its edges.
template <typename F, int kPack>
__global__ void spread_to_own(const PoolBackward<F> job, F* prizes) {
  using A = Accumulator<F>;
  wait_and_hold_next_grid();
  const RowPlace<F, kPack> place(job);
  if (place.row >= job.groups.groups) return;
  const A count = job.extremes.counts[place.row];
  const auto edge = FlatPack<A, kPack>::load(job.extremes.means, place.offset_of(place.row));
  const auto mean = place.template part_of<Accumulator<F>>(job.transform.mean.values);
  const auto corrections = place.template part_of<Correction<Accumulator<F>>>(job.corrections);
  A prize[kPack];
  place.find_prize(job, prize);
  FlatPack<F, kPack> grad, saved;
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    const A correction = corrections.values[i](edge[i] - mean.values[i]);
    grad.set(i, count == 0 ? 0 : prize[i] + count * correction);
    saved.set(i, prize[i]);
  }
  grad.store(job.grad_x, place.offset_of(2 * place.row));
  saved.store(prizes, place.offset_of(place.row));
}

// The gradient of each point's shared row, summed over the edges that end there.
template <typename F, int kPack>
__global__ void __launch_bounds__(kRowThreads, kPack > 4 ? 4 : 6)
    spread_to_shared(const PoolBackward<F> job, const F* prizes, const Transposed incoming,
                     const Divider point_of_edge) {
  using A = Accumulator<F>;
  using Values = FlatPack<F, kPack>;
  constexpr int kLoads = 4;
  const Groups<F>& groups = job.groups;
  wait_and_hold_next_grid();
  const RowPlace<F, kPack> place(job);
  if (place.row >= groups.groups) return;
  const int begin = incoming.offsets[place.row];
  const int end = incoming.offsets[place.row + 1];
  const Values shared = Values::load(groups.x, place.offset_of(2 * place.row + 1));
  auto shift = place.template part_of<A>(job.transform.mean.values);
#pragma unroll
  for (int i = 0; i < kPack; ++i) shift.values[i] -= shared[i];

  int edges[kLoads];
  const auto read_edges = [&](int first) {
#pragma unroll
    for (int k = 0; k < kLoads; ++k) edges[k] = first + k < end ? incoming.slots[first + k] : 0;
  };
  read_edges(begin);
  A centred[kPack] = {}, won[kPack] = {};
  for (int first = begin; first < end; first += kLoads) {
    int points[kLoads];
    uint8_t slots[kLoads];
    FlatPack<uint8_t, kPack> winners[kLoads];
    Values own[kLoads], prize[kLoads];
#pragma unroll
    for (int k = 0; k < kLoads; ++k) {
      points[k] = point_of_edge.quotient(edges[k]);
      slots[k] = edges[k] - points[k] * groups.slots;
      winners[k] = FlatPack<uint8_t, kPack>::load(job.extremes.slots, place.offset_of(points[k]));
      own[k] = Values::load(groups.x, place.offset_of(2 * points[k]));
      prize[k] = Values::load(prizes, place.offset_of(points[k]));
    }
    read_edges(first + kLoads);
#pragma unroll
    for (int k = 0; k < kLoads; ++k) {
      if (first + k >= end) break;
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        centred[i] += own[k][i] - shift.values[i];
        if (winners[k].values[i] == slots[k]) won[i] += prize[k][i];
      }
    }
  }

  const auto corrections = place.template part_of<Correction<A>>(job.corrections);
  Values grad;
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    const auto [offset, slope] = corrections.values[i];
    grad.set(i, won[i] + (end - begin) * offset + slope * centred[i]);
  }
  (begin < end ? grad : Values{}).store(job.grad_x, place.offset_of(2 * place.row + 1));
}

}  // namespace

template <typename F>
void spread_gradient(const Cuda& cuda, const PoolBackward<F>& job) {
  const Groups<F>& groups = job.groups;
  with_pack<F>(groups.pooled_shape(), [&](auto pack) {
    const int64_t packs = int64_t{groups.groups} * groups.channels / pack();
    const Grid grid = Grid{ceil_div(packs, kRowThreads), kRowThreads}.dependent();
    if (!groups.is_graph()) return launch(cuda, spread_over_slots<F, pack()>, grid, job);

    F* prizes = cuda.scratch.take<F>(packs * pack());
    launch(cuda, spread_to_own<F, pack()>, grid, job, prizes);
    const Transposed incoming = transpose(cuda, groups.table(), job.is_deterministic);
    launch(cuda, spread_to_shared<F, pack()>, grid, job, prizes, incoming, Divider(groups.slots));
  });
}

#define INSTANTIATE(F) template void spread_gradient(const Cuda&, const PoolBackward<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::norm
