// Top-k searches by brute force.
//
// A warp owns a few queries and keeps their lists in registers. Its lanes share out each tile of
// targets, and offer them 32 at a time. Where queries are few, a block sees only the slice of the
// targets that blockIdx.y names. After a search by shortlists, only the tiles with a query that it
// has left are searched.

#include "spatial/search/shortlist.h"
#include "spatial/search/slices.cuh"

namespace pointops::brute_force {
namespace {

template <typename Tiles>
constexpr int kQueryBits = bits_for(Tiles::kOverWarps);

template <typename T, Norm kNorm, Order kOrder, int kPerLane, typename Tiles>
__global__ void __launch_bounds__(kThreads, sizeof(T) == sizeof(float) ? 2 : 1)
    top_k_of_tile(const __grid_constant__ TopKSearch<T> search,
                  const __grid_constant__ Slices<T> slices, const bool* is_left) {
  using List = TopK<T, kOrder, kPerLane>;
  wait_for_prior_grid();
  const Direction<T>& direction = search.direction;
  const int dims = direction.queries.dims;
  const CloudTile tile = direction.queries.tile(blockIdx.x, kQueryBits<Tiles>);
  const int pair = tile.cloud;
  if (is_left != nullptr) {
    const int query = tile.first + threadIdx.x;
    const bool exists = threadIdx.x < Tiles::kOverWarps && query < direction.queries.extent(pair);
    if (!__syncthreads_or(exists && is_left[direction.queries.slot(pair, query)])) return;
  }
  const int slice = blockIdx.y;
  const int length = direction.targets.length(pair);
  const int slice_count = slices.count_for(length);
  if (slice >= slice_count) return;
  const Cursor<T> queries{direction.queries.point(pair, 0), direction.queries.length(pair),
                          tile.first, 0};
  // The first slices get one tile more than the others.
  const int tiles = ceil_div(length, Tiles::kOverLanes);
  const auto start_of = [&](int number) {
    return min(
        (tiles / slice_count * number + min(number, tiles % slice_count)) * Tiles::kOverLanes,
        length);
  };
  const Cursor<T> targets{direction.targets.point(pair, 0), start_of(slice + 1), start_of(slice),
                          Tiles::kOverLanes};

  List lists[Tiles::kPerWarp];
  int first_entry = 0;
  const auto collect = [&](const auto& distances, int first_target, int /*query*/) {
#pragma unroll
    for (int q = 0; q < Tiles::kPerWarp; ++q) {
      T own[Tiles::kPerLane];
#pragma unroll
      for (int t = 0; t < Tiles::kPerLane; ++t) own[t] = distances[t][q];
      // Each lane offers its nearest target first, so the list soon rejects all the others.
      while (true) {
        T least = own[0];
#pragma unroll
        for (const T distance : own) least = min(least, distance);
        if (ballot(lists[q].admits(search, least, first_target)) == 0) break;
        int nearest = 0;
#pragma unroll
        for (int t = Tiles::kPerLane - 1; t >= 0; --t) nearest = own[t] == least ? t : nearest;
#pragma unroll
        for (int t = 0; t < Tiles::kPerLane; ++t) own[t] = t == nearest ? kNaN<T> : own[t];
        lists[q].offer(search, first_entry, least, first_target + nearest * kWarpSize);
      }
    }
  };

  do {
#pragma unroll
    for (List& list : lists) list.begin_pass(search, first_entry);
    if (first_entry < targets.length) for_each_tile<kNorm, Tiles>(targets, queries, dims, collect);
#pragma unroll
    for (int q = 0; q < Tiles::kPerWarp; ++q) {
      const int query = tile.first + uniform_warp_index() * Tiles::kPerWarp + q;
      if (query >= direction.queries.extent(pair)) break;
      if (slices.lists == nullptr) {
        lists[q].store(search, first_entry, pair, query, gets_nan(search, pair, query));
      } else {
        Candidate<T>* own = slices.lists_of(direction.queries.slot(pair, query), search.k) + slice;
        lists[q].store_partial(search, first_entry, own, slice_count);
      }
    }
  } while (List::kHasPasses && (first_entry += List::kCapacity) < search.k);
}

// A slice must be long beside its list, or merging the lists would be most of the work.
template <typename T>
int64_t least_slice_length(const TopKSearch<T>& search) {
  return larger<int64_t>(512, int64_t{8} * search.k);
}

// As many slices as fill the GPU, for tiles of 2^bits queries.
template <typename T, typename Kernel>
Slices<T> slices_for(const Cuda& cuda, Kernel kernel, const TopKSearch<T>& search, int bits) {
  constexpr int kFewTargets = 2048;
  constexpr int kMostBlocks = 1 << 15;
  const Clouds<T>& queries = search.direction.queries;
  const int targets = search.direction.targets.capacity;
  if (targets < kFewTargets) return {};
  // In a packed batch one cloud may have nearly all the work, so its other tiles do not count.
  const int64_t busy =
      queries.is_packed() ? ceil_shift(queries.capacity, bits) : queries.tiles(bits);
  const int64_t resident = cooperative_grid(cuda, kernel, kMostBlocks, kThreads).blocks;
  if (busy >= resident) return {};
  // A few slices would leave much of one wave of blocks idle, so then there are several waves.
  const int waves = busy * 8 <= resident ? 1 : 3;
  const int64_t least = least_slice_length(search);
  const int64_t count =
      std::min({waves * resident / busy, targets / least, kMostBlocks / queries.tiles(bits)});
  if (count < 2) return {};
  return {static_cast<int>(count), static_cast<int>(least),
          cuda.scratch.take<Candidate<T>>(queries.slots() * search.k * count)};
}

// Several queries for each warp make the most of every coordinate that is loaded. That pays only if
// the clouds have so many, and enough blocks remain to fill the GPU.
template <typename T>
bool wide_tiles_pay(const TopKSearch<T>& search) {
  constexpr int kManyQueries = 4096;
  const Clouds<T>& queries = search.direction.queries;
  if (queries.capacity <= kWarps) return false;
  if (queries.slots() >= kManyQueries && queries.dims > kMaxLowDims) return true;
  const int64_t slices = search.direction.targets.capacity / least_slice_length(search);
  return slices >= 4 && queries.slots() * slices >= kManyQueries;
}

}  // namespace

template <typename T>
void find_top_k(const Cuda& cuda, const TopKSearch<T>& search) {
  const Clouds<T>& queries = search.direction.queries;
  const bool* is_left = nullptr;
  if constexpr (std::is_same_v<T, float>) is_left = half_products::find_top_k(cuda, search);
  const auto launch_with = [&](auto tiling) {
    with_top_k_constants(search, [&](auto norm, auto order, auto per_lane) {
      using Tiles = decltype(tiling(per_lane));
      constexpr Order kOrder = decltype(order)::value;
      constexpr int kPerLane = decltype(per_lane)::value;
      const auto kernel = top_k_of_tile<T, decltype(norm)::value, kOrder, kPerLane, Tiles>;
      const Slices<T> slices =
          is_left ? Slices<T>{} : slices_for(cuda, kernel, search, kQueryBits<Tiles>);
      launch(cuda, kernel,
             Grid{queries.tiles(kQueryBits<Tiles>), kThreads, slices.count}.dependent(), search,
             slices, is_left);
      if (slices.lists == nullptr) return;
      launch(cuda, merge_slices<T, kOrder, kPerLane>,
             Grid{queries.tiles(kMergeBits), kWarpSize << kMergeBits}.dependent(), search, slices);
    });
  };
  if constexpr (std::is_same_v<T, float>) {
    if (wide_tiles_pay(search)) {
      if (queries.capacity <= Tiling<8, 4, 16>::kOverWarps) {
        return launch_with([](auto /*per_lane*/) { return Tiling<8, 4, 16>{}; });
      }
      // Longer lists leave registers for fewer queries.
      return launch_with([](auto per_lane) {
        return Tiling<4 * decltype(per_lane)::value, 8 / decltype(per_lane)::value, 16>{};
      });
    }
  }
  launch_with([](auto /*per_lane*/) { return Tiling<4, 1, 16>{}; });
}

template void find_top_k(const Cuda&, const TopKSearch<float>&);
template void find_top_k(const Cuda&, const TopKSearch<double>&);

}  // namespace pointops::brute_force
