// Sparse convolution on the CPU. A task owns a block of rows, or a share of the pairs. Neither
// depends on the number of threads, and so the results do not.

#include <numeric>

#include "core/interrupt.h"
#include "ops/voxel/convolution/convolution.h"

namespace pointops::sparse {
namespace {

constexpr int kBlockRows = 192;  // Their sums stay in the cache while each weight serves many rows.
constexpr int kBlockPairs = 96;

// The pairs of some consecutive rows, by offset.
template <typename T>
struct RowBlock {
  int first, rows;
  std::vector<int> starts;  // (volume + 1,)
  std::vector<const T*> sources;
  std::vector<int> targets;  // Rows within the block.

  // `summed` is null unless the source rows of a cell count as their sum.
  RowBlock(const Product<T>& job, const T* summed, int number)
      : first(number * kBlockRows), rows(smaller(kBlockRows, job.table.rows - first)), starts{0} {
    const DuplicateRule& rule = job.duplicates;
    const bool skips = rule.skips_later && *rule.lists.any != 0;
    const int64_t stride = int64_t{job.weight.groups} * job.weight.ins;
    const int volume = job.table.volume;
    sources.resize(int64_t{rows} * volume);
    targets.resize(sources.size());
    int count = 0;
    for (int offset = 0; offset < volume; ++offset) {
      const bool is_centre = offset == rule.centre;
      const T* from = summed == nullptr || is_centre ? job.source : summed;
      for (int row = first; row < first + rows; ++row) {
        if (skips && !is_centre && rule.lists.first[row] != row) continue;
        const int source = job.table.entries[row * volume + offset];
        sources[count] = from + larger(source, 0) * stride;
        targets[count] = row - first;
        count += source >= 0 ? 1 : 0;
      }
      starts.push_back(count);
    }
  }
};

}  // namespace
}  // namespace pointops::sparse

#define POINTOPS_KERNELS "ops/voxel/convolution/convolution_simd.h"
#include "core/for_each_isa.h"

namespace pointops::sparse {
namespace {

template <typename T>
const T* summed_cells(Cpu cpu, const Product<T>& job) {
  const auto& lists = job.duplicates.lists;
  if (!job.duplicates.sums_sources || *lists.any == 0) return nullptr;
  const int64_t width = int64_t{job.weight.groups} * job.weight.ins;
  T* summed = cpu.scratch.take<T>(job.source_rows * width);
  parallel_for(job.source_rows, width, [&](int64_t first) {
    if (lists.first[first] != first) return;
    std::fill_n(summed + first * width, width, 0);
    for (int64_t row = first; row >= 0; row = lists.next[row]) {
      for (int64_t c = 0; c < width; ++c) summed[first * width + c] += job.source[row * width + c];
    }
  });
  return summed;
}

// To (groups, panels, volume, ins, width).
template <typename T>
const T* packed_weights(Cpu cpu, const Weight<T>& weight, int width) {
  const int panels = ceil_div(weight.outs, width);
  const int64_t size = int64_t{weight.ins} * width;
  const int64_t count = int64_t{weight.groups} * panels * weight.volume;
  T* packed = cpu.scratch.take<T>(count * size);
  parallel_for(count, size, [&](int64_t task) {
    const int offset = static_cast<int>(task % weight.volume);
    const int first_out = static_cast<int>(task / weight.volume % panels) * width;
    const int group = static_cast<int>(task / weight.volume / panels);
    T* to = packed + task * size;
    for (int in = 0; in < weight.ins; ++in) {
      for (int c = 0; c < width; ++c) *to++ = weight.at(group, first_out + c, offset, in);
    }
  });
  return packed;
}

}  // namespace

void make_plan(Cpu /*cpu*/, const Table& table, const Plan<int>& plan, bool /*is_back*/) {
  std::iota(plan.order, plan.order + table.rows, 0);
  if (plan.pairs == nullptr) return;
  // A counting sort by offset, in which each task has counters of its own.
  const int rows = larger(ceil_div(table.rows, 64), 1024);
  const int64_t tasks = ceil_div(table.rows, rows);
  std::vector<int> positions(tasks * table.volume + 1);
  const auto for_each_pair = [&](auto visit) {
    parallel_for(tasks, int64_t{rows} * table.volume, [&](int64_t task) {
      const int begin = static_cast<int>(task) * rows;
      for (int offset = 0; offset < table.volume; ++offset) {
        int position = positions[offset * tasks + task];
        for (int row = begin; row < smaller(begin + rows, table.rows); ++row) {
          visit(position, Pair{row, table.entries[row * table.volume + offset]});
        }
        positions[offset * tasks + task] = position;
      }
    });
  };
  for_each_pair([](int& count, Pair pair) { count += pair.source >= 0 ? 1 : 0; });
  std::exclusive_scan(positions.begin(), positions.end(), positions.begin(), 0);
  for (int offset = 0; offset <= table.volume; ++offset)
    plan.starts[offset] = positions[offset * tasks];
  for_each_pair([&](int& position, Pair pair) {
    if (pair.source >= 0) plan.pairs[position++] = pair;
  });
}

template <typename T>
void multiply(Cpu cpu, const Product<T>& job) {
  const Weight<T>& weight = job.weight;
  const T* summed = summed_cells(cpu, job);
  const T* packed =
      weight.is_depthwise()
          ? packed_weights(cpu, weight.depthwise_as_outs(), weight.groups)
          : packed_weights(cpu, weight, POINTOPS_CURRENT_ISA(panel_width<T>(weight.outs)));
  const int64_t cost = int64_t{kBlockRows} * weight.volume *
                       (weight.groups * int64_t{weight.outs} * weight.ins / 16 + 1);
  parallel_for(ceil_div(job.table.rows, kBlockRows), cost, [&](int64_t number) {
    const RowBlock<T> block(job, summed, static_cast<int>(number));
    if (weight.is_depthwise()) return POINTOPS_CURRENT_ISA(multiply_depthwise(job, block, packed));
    POINTOPS_CURRENT_ISA(multiply_rows(job, block, packed));
  });
}

template <typename T>
void weight_gradient(Cpu cpu, const WeightGradient<T>& job) {
  const bool is_depthwise = job.result.is_depthwise();
  const Weight<T> result = is_depthwise ? job.result.depthwise_as_outs().transposed() : job.result;
  const int ins = round_up(result.ins, POINTOPS_CURRENT_ISA(panel_width<T>(result.ins)));
  const int64_t size = int64_t{result.outs} * ins;  // Of a group's sums in one slot.
  const int pairs = job.plan.starts[result.volume];
  const Shares shares{job.plan.starts, result.volume, std::clamp(pairs / 1024, 1, 64)};
  T* partial = cpu.scratch.take<T>(shares.slots() * size * result.groups);
  const auto sums_of = [&](int64_t slot, int group) {
    return partial + (slot * result.groups + group) * size;
  };

  parallel_for(int64_t{shares.count} * result.groups, shares.size() * size, [&](int64_t task) {
    const int group = static_cast<int>(task % result.groups);
    std::vector<T> buffer(is_depthwise ? ins : int64_t{kBlockPairs} * result.outs);
    shares.for_each_part(static_cast<int>(task / result.groups), [&](int slot, int begin, int end) {
      T* sums = sums_of(slot, group);
      std::fill_n(sums, size, 0);
      constexpr int kBetweenChecks = 64 * kBlockPairs;
      for (; begin < end; begin += kBetweenChecks) {
        check_interrupt();
        const int stop = smaller(begin + kBetweenChecks, end);
        is_depthwise
            ? POINTOPS_CURRENT_ISA(sum_pairs_depthwise(job, begin, stop, buffer.data(), sums))
            : POINTOPS_CURRENT_ISA(sum_pairs(job, group, begin, stop, buffer.data(), sums));
      }
    });
  });
  parallel_for(int64_t{result.volume} * result.groups, 4 * size, [&](int64_t task) {
    const int offset = static_cast<int>(task / result.groups);
    const int group = static_cast<int>(task % result.groups);
    const auto [begin, end] = shares.slots_of(offset);
    std::vector<T> total(size);
    for (int slot = begin; slot < end; ++slot) {
      std::transform(total.begin(), total.end(), sums_of(slot, group), total.begin(),
                     std::plus<>());
    }
    for (int out = 0; out < result.outs; ++out) {
      for (int in = 0; in < result.ins; ++in) {
        result.parameter.set(result.index(group, out, offset, in), total[int64_t{out} * ins + in]);
      }
    }
  });
}

#define INSTANTIATE(T)                            \
  template void multiply(Cpu, const Product<T>&); \
  template void weight_gradient(Cpu, const WeightGradient<T>&);
INSTANTIATE(float) INSTANTIATE(double)

}  // namespace pointops::sparse
