// A short group belongs to one task. A long one is cut into pieces of a fixed length, which threads
// share and which are then joined in order, so results do not depend on the number of threads.

#include <vector>

#include "core/divider.h"
#include "ops/grouping/ranges_cpu.h"
#include "ops/grouping/reductions/reduce.h"

namespace pointops::grouping {

template <typename F>
struct CpuJob {
  Groups groups;
  Terms<F> terms;
  Mirror<Wide<F>> mirror;
  Divider slots_per_row{1};
  const Wide<F>* weights = nullptr;        // (slots,): only for sums.
  int end = groups.offsets[groups.count];  // Of the last group.

  POINTOPS_INLINE const F* row_of(int slot) const {
    return terms.values + int64_t{slots_per_row.quotient(terms.row_of(slot))} * terms.channels;
  }
};

}  // namespace pointops::grouping

#define POINTOPS_KERNELS "ops/grouping/reductions/reduce_simd.h"
#include "core/for_each_isa.h"

namespace pointops::grouping {
namespace {

struct Piece {
  int group;
  int begin;
  int end;
  int terms = 0;
};

// Joins the pieces from `first` on that belong to its group. Sums are joined in float64.
template <typename F>
void join_pieces(const CpuJob<F>& job, const std::vector<Piece>& pieces, size_t first,
                 const Reduced<Wide<F>>& partials, const Reduced<F>& reduced) {
  using A = Wide<F>;
  using Total = std::conditional_t<std::is_integral_v<F>, F, double>;
  const int64_t channels = job.terms.channels;
  const int group = pieces[first].group;
  const bool finds_extreme = is_extreme(reduced.reduction);
  std::vector<Total> totals(channels);
  int terms = 0;
  for (size_t piece = first; piece < pieces.size() && pieces[piece].group == group; ++piece) {
    for (int64_t c = 0; c < channels; ++c) {
      const A value = partials.values[piece * channels + c];
      if (!finds_extreme) {
        totals[c] = plus<Total>(totals[c], value);
      } else if (terms == 0 ||
                 (pieces[piece].terms > 0 &&
                  exceeds(job.mirror(value), job.mirror(static_cast<A>(totals[c]))))) {
        totals[c] = value;
        if (reduced.record == nullptr) continue;
        reduced.record[group * channels + c] = partials.record[piece * channels + c];
      }
    }
    terms += pieces[piece].terms;
  }
  const bool is_mean = reduced.reduction == Reduction::kMean;
  if (is_mean) reduced.record[group] = terms;
  for (int64_t c = 0; c < channels; ++c) {
    reduced.values[group * channels + c] =
        static_cast<F>(static_cast<A>(totals[c] / (is_mean ? larger(terms, 1) : 1)));
  }
}

template <typename F>
void reduce_long_groups(Cpu cpu, const CpuJob<F>& job, const Reduced<F>& reduced) {
  std::vector<Piece> pieces;
  std::vector<size_t> first_pieces;
  for (int group = 0; group < job.groups.count; ++group) {
    const int end = job.groups.offsets[group + 1];
    if (end - job.groups.offsets[group] <= kTermsPerPartialSum) continue;
    first_pieces.push_back(pieces.size());
    for (int begin = job.groups.offsets[group]; begin < end; begin += kTermsPerPartialSum) {
      pieces.push_back({group, begin, smaller(begin + kTermsPerPartialSum, end)});
    }
  }
  if (pieces.empty()) return;

  const int64_t channels = job.terms.channels;
  const auto count = static_cast<int64_t>(pieces.size());
  const Reduced<Wide<F>> partials{
      is_extreme(reduced.reduction) ? reduced.reduction : Reduction::kSum,
      cpu.scratch.take<Wide<F>>(count * channels), cpu.scratch.take<int>(count * channels)};
  parallel_for(count, kTermsPerPartialSum * channels, [&](int64_t i) {
    Piece& piece = pieces[i];
    piece.terms = POINTOPS_CURRENT_ISA(reduce_one_piece(job, piece.begin, piece.end, partials, i));
  });
  const auto groups = static_cast<int64_t>(first_pieces.size());
  parallel_for(groups, count / groups * channels,
               [&](int64_t i) { join_pieces(job, pieces, first_pieces[i], partials, reduced); });
}

template <typename F>
void reduce_groups(Cpu cpu, const CpuJob<F>& job, const Reduced<F>& reduced) {
  const Groups& groups = job.groups;
  if (groups.count == 0) return;
  const int64_t usual_terms = smaller(groups.positions / groups.count, kTermsPerPartialSum);
  for_each_range(1, groups.count, (usual_terms + 1) * job.terms.channels,
                 [&](int /*cloud*/, int first, int last) {
                   POINTOPS_CURRENT_ISA(reduce_short_groups(job, reduced, first, last));
                 });
  reduce_long_groups(cpu, job, reduced);
}

}  // namespace

template <typename F>
void reduce(Cpu cpu, const Groups& groups, const Terms<F>& terms, const Reduced<F>& reduced) {
  reduce_groups<F>(cpu, {groups, terms, Mirror<Wide<F>>(reduced.reduction)}, reduced);
}

template <typename F>
void add_to_rows(Cpu cpu, const Layout& layout, const AddToRows<F>& job) {
  const CpuJob<F> sums{groups_by_row(cpu, layout),
                       {job.grad, layout.channels},
                       Mirror<Wide<F>>(Reduction::kSum),
                       Divider(layout.slots_per_query),
                       job.weight};
  reduce_groups<F>(cpu, sums, {Reduction::kSum, job.grad_features});
}

template <typename F>
void reduce_neighbors(Cpu cpu, const Layout& layout, const F* features, const Reduced<F>& reduced) {
  int* offsets = cpu.scratch.take<int>(layout.queries() + 1);
  int* slots = cpu.scratch.take<int>(layout.slots());
  int* rows = cpu.scratch.take<int>(layout.slots());
  for_each_range(layout.clouds, layout.slots_per_cloud, 4, [&](int cloud, int begin, int end) {
    for (int slot = begin; slot < end; ++slot) {
      const auto row = static_cast<int>(layout.idx[slot]);
      slots[slot] = row < 0 ? -1 : slot;
      rows[slot] = row < 0 ? 0 : cloud * layout.rows_per_cloud + row;
    }
  });
  for (int query = 0; query <= layout.queries(); ++query) {
    offsets[query] = query * layout.slots_per_query;
  }
  reduce<F>(cpu, {layout.queries(), layout.slots(), offsets, slots, nullptr},
            {features, layout.channels, rows}, reduced);
}

#define INSTANTIATE_BACKWARD(F) template void add_to_rows(Cpu, const Layout&, const AddToRows<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE_BACKWARD)

#define INSTANTIATE(F)                                                          \
  template void reduce(Cpu, const Groups&, const Terms<F>&, const Reduced<F>&); \
  template void reduce_neighbors(Cpu, const Layout&, const F*, const Reduced<F>&);
POINTOPS_FOR_EACH_REDUCED_TYPE(INSTANTIATE)

}  // namespace pointops::grouping
