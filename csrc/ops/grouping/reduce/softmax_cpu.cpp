// The rows are copied into the order of their groups, where reductions alternate with passes over
// that copy.

#include <vector>

#include "ops/grouping/ranges_cpu.h"
#include "ops/grouping/reduce/softmax.h"

#define POINTOPS_KERNELS "ops/grouping/reduce/softmax_simd.h"
#include "core/for_each_isa.h"

namespace pointops::grouping {
namespace {

// The positions that have a group, and where each finds its values.
struct Listing {
  int positions;
  int64_t channels;
  const int* rows;
  const int* group_at;

  // Calls `body(of_position, of_row, of_group)` with the offsets of each channel of the positions
  // of a range, and then `after(begin, end)` with the offsets of the whole range.
  template <typename Body, typename After>
  void for_each(Body body, After after) const {
    if (positions == 0) return;
    for_each_range(1, positions, channels, [&](int /*cloud*/, int begin, int end) {
      for (int64_t position = begin; position < end; ++position) {
        const int64_t row = rows[position] * channels;
        const int64_t group = group_at[position] * channels;
        for (int64_t c = 0; c < channels; ++c) body(position * channels + c, row + c, group + c);
      }
      after(begin * channels, end * channels);
    });
  }

  template <typename Body>
  void for_each(Body body) const {
    for_each(body, [](int64_t /*begin*/, int64_t /*end*/) {});
  }

  // Zeroes the rows of no group.
  template <typename F>
  void clear_rest(int total, F* matrix) const {
    for (int position = positions; position < total; ++position) {
      std::fill_n(matrix + rows[position] * channels, channels, F{});
    }
  }
};

template <typename F>
void list_rows(const Groups& groups, const Softmax<F>& job) {
  int* rows = job.record.rows;
  std::vector<bool> is_listed(groups.positions);
  int position = 0;
  for (int group = 0; group < groups.count; ++group) {
    for (; position < groups.offsets[group + 1]; ++position) {
      rows[position] = groups.slots == nullptr ? position : groups.slots[position];
      job.record.group_at[position] = group;
      is_listed[rows[position]] = true;
    }
  }
  for (int row = 0; position < groups.positions; ++row) {
    if (is_listed[row]) continue;
    rows[position] = row;
    job.record.group_at[position++] = -1;
  }
}

}  // namespace

template <typename F>
void softmax(Cpu cpu, const Groups& groups, const Softmax<F>& job) {
  using A = Accumulator<F>;
  const auto record = job.record;
  list_rows(groups, job);
  const Listing listing{groups.offsets[groups.count], job.channels, record.rows, record.group_at};
  const Groups in_order{groups.count, listing.positions, groups.offsets, nullptr, nullptr};
  A* values = cpu.scratch.take<A>(listing.positions * listing.channels);
  int* winners = cpu.scratch.take<int>(groups.count * listing.channels);

  listing.for_each(
      [=](int64_t i, int64_t row, int64_t /*group*/) { values[i] = job.features[row]; });
  reduce<A>(cpu, in_order, {values, job.channels}, {Reduction::kMax, record.maxima, winners});
  listing.for_each(
      [=](int64_t i, int64_t /*row*/, int64_t group) { values[i] -= record.maxima[group]; },
      [=](int64_t begin, int64_t end) {
        POINTOPS_CURRENT_ISA(exponentiate(values + begin, end - begin));
      });
  reduce<A>(cpu, in_order, {values, job.channels}, {Reduction::kSum, record.sums});
  listing.for_each([=](int64_t i, int64_t row, int64_t group) {
    job.shares[row] = static_cast<F>(values[i] / record.sums[group]);
  });
  listing.clear_rest(groups.positions, job.shares);
}

template <typename F>
void softmax_backward(Cpu cpu, const SoftmaxBackward<F>& job) {
  using A = Accumulator<F>;
  const auto record = job.record;
  const int* rest = std::find(record.group_at, record.group_at + job.total, -1);
  const Listing listing{static_cast<int>(rest - record.group_at), job.channels, record.rows,
                        record.group_at};
  A* powers = cpu.scratch.take<A>(listing.positions * listing.channels);
  A* weighted = cpu.scratch.take<A>(listing.positions * listing.channels);
  A* weighted_sums = cpu.scratch.take<A>(job.groups * listing.channels);

  listing.for_each(
      [=](int64_t i, int64_t row, int64_t group) {
        powers[i] = static_cast<A>(job.features[row]) - record.maxima[group];
        weighted[i] = job.grad[row];
      },
      [=](int64_t begin, int64_t end) {
        POINTOPS_CURRENT_ISA(exponentiate(powers + begin, end - begin));
        for (int64_t i = begin; i < end; ++i) weighted[i] *= powers[i];
      });
  const IndexTable table{{record.group_at, false}, 1, job.groups, job.total};
  reduce<A>(cpu, groups_by_row(cpu, table, /*is_stable=*/true), {weighted, job.channels},
            {Reduction::kSum, weighted_sums});
  listing.for_each([=](int64_t i, int64_t row, int64_t group) {
    const A scale = 1 / record.sums[group];
    job.grad_features[row] =
        static_cast<F>((weighted[i] - powers[i] * weighted_sums[group] * scale) * scale);
  });
  listing.clear_rest(job.total, job.grad_features);
}

#define INSTANTIATE(F)                                          \
  template void softmax(Cpu, const Groups&, const Softmax<F>&); \
  template void softmax_backward(Cpu, const SoftmaxBackward<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::grouping
