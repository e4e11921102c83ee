// Farthest-point sampling on the CPU, one pick a step.
//
// A step lowers the points' distances by the last pick, and finds the largest. Small jobs pass over
// all points. Large ones sort the cloud into a BVH, in which every node holds its
// AABB and the best candidate among its points. A pick that is no nearer to a node's box than that
// candidate's distance can lower nothing inside, so a step visits only the few buckets around the
// pick, and refreshes the candidates on its way back to the root.
//
// A pick's own distance falls to 0, so nothing has to mark it while any distance is positive. After
// that no step can change anything, and the remaining points follow in index order.

#include <functional>
#include <vector>

#include "core/interrupt.h"
#include "ops/sampling/buckets_cpu.h"
#include "ops/sampling/sampling.h"

#define POINTOPS_KERNELS "ops/sampling/sampling_simd.h"
#include "core/for_each_isa.h"

namespace pointops {
namespace {

using sampling::Buckets, sampling::BucketTree, sampling::Candidate, sampling::Order;

// The BVH repays its sort only with this many points and picks.
constexpr int kBvhMinPoints = 1024;
constexpr int kBvhMinPicks = 192;

// Beyond this, boxes may prune nothing, and only a step over all points can use several threads.
constexpr int kBvhMaxDims = 16;

// A step over all points is shared among threads in tasks of about this many coordinates.
constexpr int kCoordinatesPerTask = 1 << 17;

bool bvh_pays(int length, int count, int dims) {
  return length >= kBvhMinPoints && count >= kBvhMinPicks && dims <= kBvhMaxDims;
}

// The rough nanoseconds that a cloud takes on one thread, and with all threads to itself.
struct Cost {
  double serial;
  double parallel;
};

template <typename T>
Cost cost_of(const Sampling<T>& sampling, int cloud) {
  constexpr double kSortPerPoint = 40;
  constexpr double kPerBvhStep = 400;
  constexpr double kPerCoordinate = 0.1;
  const int length = sampling.clouds.length(cloud);
  const int count = std::min(sampling.count(cloud), length);
  const double coordinates = 1.0 * length * sampling.clouds.dims;
  const double threads = std::clamp<double>(coordinates / kCoordinatesPerTask, 1, thread_count());
  if (!bvh_pays(length, count, sampling.clouds.dims)) {
    const double steps = kPerCoordinate * coordinates * count;
    return {steps, steps / threads};
  }
  const double sort = kSortPerPoint * length;
  return {sort + kPerBvhStep * count, sort / threads + kPerBvhStep * count};
}

template <typename T>
int first_pick(const Sampling<T>& sampling, int cloud) {
  if (const int start = sampling.start(cloud); start >= 0) return start;
  const Clouds<T>& clouds = sampling.clouds;
  for (int index = 0; index < clouds.length(cloud); ++index) {
    if (is_finite(clouds.point(cloud, index), clouds.dims)) return index;
  }
  return -1;
}

// Appends picks until there are `count`, or every distance is 0. `step(point)` lowers the distances
// by a pick and returns the next candidate.
template <typename T, typename Step>
void pick_while_apart(const Clouds<T>& clouds, int cloud, size_t count,
                      std::vector<Candidate<T>>& picks, Step step) {
  InterruptCounter interrupts;
  while (picks.size() < count) {
    interrupts.step();
    const Candidate<T> next = step(clouds.point(cloud, picks.back().index));
    if (next.distance == 0) return;
    picks.push_back(next);
  }
}

template <int kDims, typename T>
void pick_exhaustively(const Clouds<T>& clouds, int cloud, int count,
                       std::vector<Candidate<T>>& picks) {
  Scratch scratch;
  const Buckets<T> buckets(clouds.point(cloud, 0), clouds.length(cloud), clouds.dims,
                           Order::kAsGiven, scratch);
  const int buckets_per_task = ceil_div(kCoordinatesPerTask / sampling::kBucketSize, buckets.dims);
  std::vector<Candidate<T>> found(ceil_div(buckets.count, buckets_per_task));
  pick_while_apart(clouds, cloud, count, picks, [&](const T* pick) {
    const auto lower = [&](int64_t task) {
      const int begin = static_cast<int>(task) * buckets_per_task;
      const int end = std::min(begin + buckets_per_task, buckets.count);
      return POINTOPS_CURRENT_ISA(lower_all<kDims>(buckets, begin, end, pick));
    };
    if (found.size() == 1) return lower(0);
    parallel_for(static_cast<int64_t>(found.size()), kCoordinatesPerTask,
                 [&](int64_t task) { found[task] = lower(task); });
    return *std::min_element(found.begin(), found.end(), std::mem_fn(&Candidate<T>::outranks));
  });
}

template <int kDims, typename T>
void pick_with_bvh(const Clouds<T>& clouds, int cloud, int count,
                   std::vector<Candidate<T>>& picks) {
  Scratch scratch;
  const BucketTree<T> tree(clouds.point(cloud, 0), clouds.length(cloud), clouds.dims, scratch);
  POINTOPS_CURRENT_ISA(find_candidates(tree));
  pick_while_apart(clouds, cloud, count, picks, [&](const T* pick) {
    return POINTOPS_CURRENT_ISA(lower_nearby<kDims>(tree, tree.bvh.top(), 0, pick));
  });
}

// Appends the finite points that are left, all at distance 0, until there are `count` picks.
template <typename T>
void pick_duplicates(const Clouds<T>& clouds, int cloud, size_t count,
                     std::vector<Candidate<T>>& picks) {
  if (picks.size() == count) return;
  const int length = clouds.length(cloud);
  std::vector<bool> picked(length);
  for (const Candidate<T>& pick : picks) picked[pick.index] = true;
  for (int index = 0; index < length && picks.size() < count; ++index) {
    if (!picked[index] && is_finite(clouds.point(cloud, index), clouds.dims)) {
      picks.push_back({0, index});
    }
  }
}

// Fewer than asked for if the cloud runs out.
template <typename T>
std::vector<Candidate<T>> picks_of(const Sampling<T>& sampling, int cloud) {
  const Clouds<T>& clouds = sampling.clouds;
  const int length = clouds.length(cloud);
  const int count = std::min(sampling.count(cloud), length);
  const int first = count > 0 ? first_pick(sampling, cloud) : -1;
  if (first < 0) return {};

  std::vector<Candidate<T>> picks{{kInfinity<T>, first}};
  picks.reserve(count);
  with_dims(clouds.dims, [&](auto dims) {
    if (bvh_pays(length, count, clouds.dims)) {
      pick_with_bvh<dims>(clouds, cloud, count, picks);
    } else {
      pick_exhaustively<dims>(clouds, cloud, count, picks);
    }
  });
  pick_duplicates(clouds, cloud, count, picks);
  return picks;
}

}  // namespace

template <typename T>
void sample_farthest(Cpu /*cpu*/, const Sampling<T>& sampling) {
  const Clouds<T>& clouds = sampling.clouds;
  const auto sample = [&](int cloud) {
    const std::vector<Candidate<T>> picks = picks_of(sampling, cloud);
    int step = 0;
    for (const auto& [distance, index] : picks) sampling.store(cloud, step++, index, distance);
    while (step < sampling.count(cloud)) sampling.store(cloud, step++, -1, 0);
  };
  double total = 0;
  for (int cloud = 0; cloud < clouds.count; ++cloud) total += cost_of(sampling, cloud).serial;

  // A cloud gets all the threads if its share of the batch's work, times its speed-up with them, is
  // at least 1. The other clouds get one thread each.
  std::vector<int> others;
  int64_t slots = 0;
  for (int cloud = 0; cloud < clouds.count; ++cloud) {
    const Cost cost = cost_of(sampling, cloud);
    if (cost.serial > 0 && cost.serial / total * (cost.serial / cost.parallel) >= 1) {
      sample(cloud);
    } else {
      others.push_back(cloud);
      slots += clouds.extent(cloud);
    }
  }
  const auto count = static_cast<int64_t>(others.size());
  const int64_t mean_length = slots / std::max<int64_t>(count, 1);
  parallel_for(count, (mean_length + sampling::kBucketSize) * sampling.max_count,
               [&](int64_t task) { sample(others[task]); });
}

template void sample_farthest(Cpu, const Sampling<float>&);
template void sample_farthest(Cpu, const Sampling<double>&);

}  // namespace pointops
