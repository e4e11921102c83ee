// Reductions alternate with passes over a copy of the rows in the accumulator's type.

#include "ops/grouping/ranges_cpu.h"
#include "ops/grouping/reductions/softmax.h"

#define POINTOPS_KERNELS "ops/grouping/reductions/softmax_simd.h"
#include "core/for_each_isa.h"

namespace pointops::grouping {
namespace {

struct Entries {
  int total;
  int64_t channels;
  const int* index;

  // Calls `body(entry, of_group)` for each channel of the rows that have a group, and zeroes the
  // others in `cleared`. After each range of rows it calls `finish(begin, end)` with its entries.
  template <typename T, typename Body, typename Finish>
  void for_each(T* cleared, Body body, Finish finish) const {
    for_each_range(1, total, channels, [&](int /*cloud*/, int begin, int end) {
      for (int64_t row = begin; row < end; ++row) {
        if (const int64_t group = index[row]; group >= 0) {
          for (int64_t c = 0; c < channels; ++c) body(row * channels + c, group * channels + c);
        } else {
          std::fill_n(cleared + row * channels, channels, T{});
        }
      }
      finish(begin * channels, end * channels);
    });
  }

  template <typename T, typename Body>
  void for_each(T* cleared, Body body) const {
    for_each(cleared, body, [](int64_t /*begin*/, int64_t /*end*/) {});
  }
};

}  // namespace

template <typename F>
void softmax(Cpu cpu, const Groups& groups, const Softmax<F>& job) {
  using A = Accumulator<F>;
  const auto record = job.record;
  const Entries entries{groups.positions, job.channels, record.index};
  for (int row = 0; row < entries.total; ++row)
    record.index[row] = static_cast<int>(job.index[row]);
  std::fill_n(record.slots, entries.total, 0);
  std::fill_n(record.group_at, entries.total, 0);
  A* values = cpu.scratch.take<A>(entries.total * entries.channels);
  int* winners = cpu.scratch.take<int>(groups.count * entries.channels);

  entries.for_each(values, [=](int64_t i, int64_t /*group*/) { values[i] = job.features[i]; });
  reduce<A>(cpu, groups, {values, job.channels}, {Reduction::kMax, record.maxima, winners});
  entries.for_each(
      values, [=](int64_t i, int64_t group) { values[i] -= record.maxima[group]; },
      [=](int64_t begin, int64_t end) {
        POINTOPS_CURRENT_ISA(exponentiate(values + begin, end - begin));
      });
  reduce<A>(cpu, groups, {values, job.channels}, {Reduction::kSum, record.sums});
  entries.for_each(job.shares, [=](int64_t i, int64_t group) {
    job.shares[i] = static_cast<F>(values[i] / record.sums[group]);
  });
}

template <typename F>
void softmax_backward(Cpu cpu, const SoftmaxBackward<F>& job) {
  using A = Accumulator<F>;
  const auto record = job.record;
  const Entries entries{job.total, job.channels, record.index};
  A* powers = cpu.scratch.take<A>(entries.total * entries.channels);
  A* weighted = cpu.scratch.take<A>(entries.total * entries.channels);
  A* weighted_sums = cpu.scratch.take<A>(job.groups * entries.channels);

  entries.for_each(
      powers,
      [=](int64_t i, int64_t group) {
        powers[i] = static_cast<A>(job.features[i]) - record.maxima[group];
      },
      [=](int64_t begin, int64_t end) {
        POINTOPS_CURRENT_ISA(exponentiate(powers + begin, end - begin));
        for (int64_t i = begin; i < end; ++i) weighted[i] = powers[i] * static_cast<A>(job.grad[i]);
      });
  const IndexTable table{{record.index, false}, 1, job.groups, job.total};
  reduce<A>(cpu, groups_by_row(cpu, table), {weighted, job.channels},
            {Reduction::kSum, weighted_sums});
  entries.for_each(job.grad_features, [=](int64_t i, int64_t group) {
    const A centred = static_cast<A>(job.grad[i]) - weighted_sums[group] / record.sums[group];
    job.grad_features[i] = static_cast<F>(powers[i] / record.sums[group] * centred);
  });
}

#define INSTANTIATE(F)                                          \
  template void softmax(Cpu, const Groups&, const Softmax<F>&); \
  template void softmax_backward(Cpu, const SoftmaxBackward<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::grouping
