// Each row of a result is written by one thread, which adds its terms in a fixed order. So results
// do not depend on the number of threads.

#include <numeric>

#include "ops/grouping/grouping.h"

#define POINTOPS_KERNELS "ops/grouping/grouping_simd.h"
#include "core/for_each_isa.h"

namespace pointops::grouping {
namespace {

// Calls `body(cloud, begin, end)` for ranges of each cloud's items, counted over the whole batch.
template <typename Body>
void for_each_range(int clouds, int items_per_cloud, int64_t cost_per_item, Body body) {
  constexpr int64_t kCostPerRange = 1 << 14;
  const int size =
      static_cast<int>(std::clamp<int64_t>(kCostPerRange / cost_per_item, 1, items_per_cloud));
  const int64_t ranges = ceil_div(items_per_cloud, size);
  parallel_for(clouds * ranges, size * cost_per_item, [&](int64_t task) {
    const int cloud = static_cast<int>(task / ranges);
    const int begin = cloud * items_per_cloud + static_cast<int>(task % ranges) * size;
    body(cloud, begin, std::min(begin + size, (cloud + 1) * items_per_cloud));
  });
}

template <typename Body>
void for_each_range_of_queries(const Layout& layout, Body body) {
  for_each_range(layout.clouds, layout.queries() / layout.clouds,
                 int64_t{layout.slots_per_query} * layout.channels, body);
}

// `kChannels` is 0 if the number is not known at compile time.
template <int kChannels, typename F>
void copy_rows(const Layout layout, const Gather<F> job, int cloud, int begin, int end) {
  const int64_t channels = kChannels > 0 ? kChannels : layout.channels;
  const F* features = job.features + channels * cloud * layout.rows_per_cloud;
  for (int slot = begin; slot < end; ++slot) {
    void* to = job.grouped + slot * channels;
    const int64_t row = layout.idx[slot];
    if (row < 0) {
      std::memset(to, 0, channels * sizeof(F));
    } else {
      std::memcpy(to, features + row * channels, channels * sizeof(F));
    }
  }
}

// A stable counting sort of one cloud's slots. `offsets` has room for two more than its rows.
void sort_slots(const Layout layout, int cloud, int* offsets, int* slots) {
  const int begin = cloud * layout.slots_per_cloud;
  const int end = begin + layout.slots_per_cloud;
  // Counts go two places up, so that after the scan offsets[r + 1] is where row r begins. Placing
  // the row's slots then moves it on to where row r + 1 does.
  int* offsets_end = offsets + layout.rows_per_cloud + 2;
  std::fill(offsets, offsets_end, 0);
  for (int slot = begin; slot < end; ++slot) {
    if (const int64_t row = layout.idx[slot]; row >= 0) ++offsets[row + 2];
  }
  std::partial_sum(offsets, offsets_end, offsets);
  for (int slot = begin; slot < end; ++slot) {
    if (const int64_t row = layout.idx[slot]; row >= 0) slots[offsets[row + 1]++] = slot;
  }
}

}  // namespace

template <typename F>
void gather(Cpu /*cpu*/, const Layout& layout, const Gather<F>& job) {
  for_each_range_of_queries(layout, [&](int cloud, int begin, int end) {
    with_constant<1, 2, 3, 4, 6, 0>(layout.channels, [&](auto channels) {
      copy_rows<channels()>(layout, job, cloud, begin, end);
    });
  });
}

template <typename F>
void interpolate(Cpu /*cpu*/, const Layout& layout, const Interpolate<F>& job) {
  for_each_range_of_queries(layout, [&](int cloud, int begin, int end) {
    POINTOPS_CURRENT_ISA(interpolate_queries(layout, job, cloud, begin, end));
  });
}

template <typename F>
void scatter(Cpu cpu, const Layout& layout, const Scatter<F>& job) {
  const int64_t offsets_per_cloud = layout.rows_per_cloud + 2;
  const int64_t slots_per_cloud = layout.slots_per_cloud;
  int* offsets = cpu.scratch.take<int>(layout.clouds * offsets_per_cloud);
  int* slots = cpu.scratch.take<int>(layout.slots());
  parallel_for(layout.clouds, offsets_per_cloud + slots_per_cloud, [&](int64_t cloud) {
    sort_slots(layout, static_cast<int>(cloud), offsets + cloud * offsets_per_cloud,
               slots + cloud * slots_per_cloud);
  });
  const int64_t cost = (slots_per_cloud / layout.rows_per_cloud + 1) * layout.channels;
  for_each_range(layout.clouds, layout.rows_per_cloud, cost, [&](int cloud, int begin, int end) {
    POINTOPS_CURRENT_ISA(sum_rows(layout, job, offsets + cloud * offsets_per_cloud,
                                  slots + cloud * slots_per_cloud, cloud, begin, end));
  });
}

template <typename F>
void dot_products(Cpu /*cpu*/, const Layout& layout, const DotProducts<F>& job) {
  for_each_range_of_queries(layout, [&](int cloud, int begin, int end) {
    POINTOPS_CURRENT_ISA(multiply_rows(layout, job, cloud, begin, end));
  });
}

#define INSTANTIATE(F)                                                  \
  template void gather(Cpu, const Layout&, const Gather<F>&);           \
  template void interpolate(Cpu, const Layout&, const Interpolate<F>&); \
  template void scatter(Cpu, const Layout&, const Scatter<F>&);         \
  template void dot_products(Cpu, const Layout&, const DotProducts<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::grouping
