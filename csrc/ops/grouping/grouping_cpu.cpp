// Each row of a result is written by one thread, which adds its terms in a fixed order. So results
// do not depend on the number of threads.

#include "ops/grouping/grouping.h"
#include "ops/grouping/ranges_cpu.h"

#define POINTOPS_KERNELS "ops/grouping/grouping_simd.h"
#include "core/for_each_isa.h"

namespace pointops::grouping {
namespace {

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
void dot_products(Cpu /*cpu*/, const Layout& layout, const DotProducts<F>& job) {
  for_each_range_of_queries(layout, [&](int cloud, int begin, int end) {
    POINTOPS_CURRENT_ISA(multiply_rows(layout, job, cloud, begin, end));
  });
}

#define INSTANTIATE_GATHER(F) template void gather(Cpu, const Layout&, const Gather<F>&);
POINTOPS_FOR_EACH_ELEMENT_SIZE(INSTANTIATE_GATHER)

#define INSTANTIATE(F)                                                  \
  template void interpolate(Cpu, const Layout&, const Interpolate<F>&); \
  template void dot_products(Cpu, const Layout&, const DotProducts<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::grouping
