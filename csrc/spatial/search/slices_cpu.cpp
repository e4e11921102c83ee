#include "spatial/search/slices_cpu.h"

#include "spatial/order/kd_order_cpu.h"
#include "spatial/search/select_cpu.h"

namespace pointops {
namespace {

// Up to kLeafSize queries of one pair, and some of its targets.
struct Task {
  int pair;
  int first_query;
  int queries;  // Not counting padding.
  int first_target;
  int targets;
};

// A packet's tasks are consecutive, and the first of them starts at target 0.
template <typename T>
std::vector<Task> plan(const TopKSearch<T>& search) {
  const auto& [queries, targets, results] = search.direction;
  // A slice must be worth a task, and long beside its list.
  constexpr int kLeastCoordinates = 1 << 13;
  const int64_t least = std::max<int64_t>(kLeastCoordinates / targets.dims, int64_t{16} * search.k);
  const int threads = thread_count();
  if (threads == 1 || targets.capacity < 2 * least) return {};

  double work = 0;  // In distances from a packet to a target.
  int longest = 0;
  for (int pair = 0; pair < queries.count; ++pair) {
    work += 1.0 * leaf_count(queries.length(pair)) * targets.length(pair);
    if (queries.length(pair) > 0) longest = std::max(longest, targets.length(pair));
  }
  if (longest <= work / threads || longest < 2 * least) return {};
  const int64_t slice = std::max(least, static_cast<int64_t>(work / threads / 2));

  std::vector<Task> tasks;
  for (int pair = 0; pair < queries.count; ++pair) {
    const int64_t length = targets.length(pair);
    for (int first = 0; first < queries.extent(pair); first += kLeafSize) {
      const int count = std::clamp(queries.length(pair) - first, 0, kLeafSize);
      const int64_t slices = count == 0 ? 1 : std::max<int64_t>((length + slice / 2) / slice, 1);
      for (int64_t i = 0; i < slices; ++i) {
        const auto begin = static_cast<int>(length * i / slices);
        tasks.push_back(
            {pair, first, count, begin, static_cast<int>(length * (i + 1) / slices) - begin});
      }
    }
  }
  return tasks;
}

// Writes the results of one slot. `found` holds the best of every slice.
template <typename T>
void store_best(const TopKSearch<T>& search, int pair, int query,
                std::vector<Candidate<T>>& found) {
  const Direction<T>& direction = search.direction;
  with_constant<Order::kByDistance, Order::kByIndex>(
      search.order, [&](auto order) { sort_best<decltype(order)::value>(found, search.k); });
  const int64_t slot = direction.queries.slot(pair, query);
  if (search.counts != nullptr) search.counts[slot] = static_cast<int64_t>(found.size());
  const bool is_nan = direction.is_searched(pair, query) &&
                      (search.needs_neighbor ||
                       !is_finite(direction.queries.point(pair, query), direction.queries.dims));
  found.resize(search.k, Candidate<T>::none());
  for (int entry = 0; entry < search.k; ++entry) {
    direction.results.store(slot * search.k + entry, found[entry],
                            direction.targets.first_index(pair), is_nan);
  }
}

}  // namespace

template <typename T>
bool search_in_slices(Cpu cpu, const TopKSearch<T>& search) {
  const std::vector<Task> tasks = plan(search);
  if (tasks.empty()) return false;
  const Clouds<T>& queries = search.direction.queries;
  const Clouds<T>& targets = search.direction.targets;
  const auto count = static_cast<int64_t>(tasks.size());
  const int64_t per_task = int64_t{std::min(kLeafSize, queries.capacity)} * search.k;
  T* distances = cpu.scratch.take<T>(count * per_task);
  auto* indices = cpu.scratch.take<int64_t>(count * per_task);

  parallel_for(count, int64_t{targets.capacity} * targets.dims / count + 1, [&](int64_t number) {
    const Task& task = tasks[number];
    TopKSearch<T> part = search;
    part.direction = {
        {queries.point(task.pair, task.first_query), nullptr, 1, task.queries, queries.dims},
        {targets.point(task.pair, task.first_target), nullptr, 1, task.targets, targets.dims},
        {distances + number * per_task, indices + number * per_task, nullptr}};
    part.counts = nullptr;
    top_k_by_brute_force(part);
  });

  parallel_for(count, per_task * thread_count(), [&](int64_t first) {
    const Task& task = tasks[first];
    if (task.first_target > 0) return;
    std::vector<Candidate<T>> found;
    for (int lane = 0; lane < std::min(kLeafSize, queries.extent(task.pair) - task.first_query);
         ++lane) {
      found.clear();
      for (int64_t number = first; lane < task.queries && number < count; ++number) {
        const int first_target = tasks[number].first_target;
        if (number > first && first_target == 0) break;
        const int64_t row = number * per_task + int64_t{lane} * search.k;
        for (int64_t entry = row; entry < row + search.k && indices[entry] >= 0; ++entry) {
          found.push_back({distances[entry], first_target + static_cast<int>(indices[entry])});
        }
      }
      store_best(search, task.pair, task.first_query + lane, found);
    }
  });
  return true;
}

template bool search_in_slices(Cpu, const TopKSearch<float>&);
template bool search_in_slices(Cpu, const TopKSearch<double>&);

}  // namespace pointops
