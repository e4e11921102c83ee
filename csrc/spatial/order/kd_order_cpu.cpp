#include "spatial/order/kd_order_cpu.h"

#include <algorithm>
#include <array>

#include "core/backend.h"

namespace pointops {

// A run of whole leaves that is yet to be sorted. It is laid out as one long leaf: a row for each
// axis and one of indices. Each split moves it between the cloud's leaves and a scratch buffer.
template <typename T>
struct Segment {
  T* rows;
  T* spare;          // The same run in the other buffer.
  bool is_in_place;  // Whether `rows` is the cloud's leaves.
  int leaves;
  int dims;

  POINTOPS_INLINE int64_t points() const { return int64_t{leaves} * kLeafSize; }

  // The left half gets the largest power of two that is less than `leaves`. So every aligned run of
  // 2^n leaves is one cell of the k-d tree.
  POINTOPS_INLINE std::array<Segment, 2> halves() const {
    const int left = 1 << (31 - __builtin_clz(leaves - 1));
    const int64_t offset = left * Leaf<T>::size(dims);
    return {{{spare, rows, !is_in_place, left, dims},
             {spare + offset, rows + offset, !is_in_place, leaves - left, dims}}};
  }
};

}  // namespace pointops

#define POINTOPS_KERNELS "spatial/order/kd_order_simd.h"
#include "core/for_each_isa.h"

namespace pointops {
namespace {

constexpr int64_t kSplitCost = 4;  // For each point, as `parallel_for` counts.
constexpr int64_t kSortCost = 50;

template <typename T>
Segment<T> whole_segment(const CloudToSort<T>& cloud, int dims, Scratch& scratch) {
  const int leaves = leaf_count(cloud.length);
  T* spare = leaves > 1 ? scratch.take<T>(leaves * Leaf<T>::size(dims)) : nullptr;
  return {cloud.leaves, spare, true, leaves, dims};
}

template <typename T>
void transpose_in_parallel(const CloudToSort<T>& cloud, const Segment<T>& segment) {
  constexpr int kPointsPerTask = 1 << 12;
  parallel_for(ceil_div(segment.points(), kPointsPerTask), kPointsPerTask * kSplitCost,
               [&](int64_t task) {
                 const int64_t begin = task * kPointsPerTask;
                 const int64_t end = std::min(begin + kPointsPerTask, segment.points());
                 POINTOPS_CURRENT_ISA(transpose(cloud, segment.dims, begin, end));
               });
}

// Splits level by level until no segment has more than `limit` points.
template <typename T>
std::vector<Segment<T>> split_in_parallel(std::vector<Segment<T>> large, int64_t limit) {
  std::vector<Segment<T>> small;
  while (!large.empty()) {
    parallel_for(static_cast<int64_t>(large.size()), limit * kSortCost,
                 [&](int64_t task) { POINTOPS_CURRENT_ISA(split(large[task])); });
    for (const Segment<T>& segment : std::exchange(large, {})) {
      for (const Segment<T>& half : segment.halves()) {
        (half.points() > limit ? large : small).push_back(half);
      }
    }
  }
  return small;
}

}  // namespace

template <typename T>
void kd_sort(const std::vector<CloudToSort<T>>& clouds, int dims) {
  constexpr int64_t kLeastPointsPerTask = 1 << 11;
  constexpr int64_t kTasksPerThread = 2;
  int64_t total = 0;
  for (const CloudToSort<T>& cloud : clouds) total += cloud.length;
  if (total == 0) return;
  const int64_t limit = std::max(kLeastPointsPerTask, total / (kTasksPerThread * thread_count()));

  Scratch scratch;
  std::vector<Segment<T>> large;
  for (const CloudToSort<T>& cloud : clouds) {
    if (cloud.length <= limit) continue;
    large.push_back(whole_segment(cloud, dims, scratch));
    transpose_in_parallel(cloud, large.back());
  }
  const std::vector<Segment<T>> segments = split_in_parallel(std::move(large), limit);

  // A task is one of those segments, or a small cloud from start to finish.
  const auto segment_count = static_cast<int64_t>(segments.size());
  const int64_t tasks = segment_count + static_cast<int64_t>(clouds.size());
  const int64_t cost = kSortCost * (segments.empty() ? total / tasks + kLeafSize : limit);
  parallel_for(tasks, cost, [&](int64_t task) {
    if (task < segment_count) return POINTOPS_CURRENT_ISA(sort_segment(segments[task]));
    const CloudToSort<T>& cloud = clouds[task - segment_count];
    if (cloud.length == 0 || cloud.length > limit) return;
    Scratch own_scratch;
    const Segment<T> segment = whole_segment(cloud, dims, own_scratch);
    POINTOPS_CURRENT_ISA(transpose(cloud, dims, 0, segment.points()));
    POINTOPS_CURRENT_ISA(sort_segment(segment));
  });
}

template void kd_sort(const std::vector<CloudToSort<float>>&, int);
template void kd_sort(const std::vector<CloudToSort<double>>&, int);

}  // namespace pointops
