// The approximate matching on CUDA: a launch for each pass, chained by programmatic dependent
// launch. approx.h explains the passes. No two blocks write to the same place, so results
// repeat exactly.

#include "ops/emd/approx/small_pairs.cuh"
#include "ops/emd/approx/sum_dynamic_dims.cuh"
#include "ops/emd/approx/sum_static_dims.cuh"

namespace pointops::emd {
namespace {

constexpr int kMaxWarps = 16;

template <typename T, int kDims, Cost kCost, int kSide>
using WarpSum = std::conditional_t<kDims == kDynamicDims, DynamicDimsSum<T, kCost, kSide>,
                                   StaticDimsSum<T, kDims, kCost, kSide>>;

// A warp's shared memory: working space while it sums, and then its result.
template <typename T, typename WarpSum>
union WarpStorage {
  typename WarpSum::Storage working;
  Sums<T, WarpSum::kGradAxes> sums[kWarpSize];
};

// Sums over the block's warps. Only the first warp gets the total.
template <typename T, int kGradAxes, typename Storage>
__device__ Sums<T, kGradAxes> add_warps(Sums<T, kGradAxes> sums, Storage* storage) {
  __syncwarp();
  storage[warp_index()].sums[lane_index()] = sums;
  __syncthreads();
  for (int warp = 1; warp < warp_count() && warp_index() == 0; ++warp) {
    sums.add_each(storage[warp].sums[lane_index()], [](T value) { return value; });
  }
  return sums;
}

// Updates one target from its sums. Each address has only this writer: the atomics are there
// because, unlike +=, they do not wait for a load.
template <int kDims, Cost kCost, int kSide, typename T, int kGradAxes>
__device__ void write_target(const State<T>& state, int pair, int round, int target,
                             MassAndScaling<T> before, const Sums<T, kGradAxes>& sums) {
  const Points<T>& points = state.points[kSide];
  const Side<T>& side = state.problem.sides[kSide];
  const MassAndScaling<T> after = sums.template update<kSide>(before);
  points.mass_and_scaling[points.slot(pair, target)] = after;
  if (side.scalings != nullptr) {
    side.scalings_of(pair, round)[points.original_index(pair, target)] = after.scaling;
  }
  if constexpr (kCost != Cost::kNone) {
    const T scaling = kSide == kX ? before.scaling : after.scaling;
    if (kSide == kY)
      atomicAdd(&state.costs[points.slot(pair, target)], scaling * sums.mass_or_cost);
#pragma unroll
    for (int axis = 0; axis < kGradAxes; ++axis) {
      if (kDims == kDynamicDims || points.grads == nullptr) break;
      atomicAdd(&points.grads[points.slot(pair, axis, target)], scaling * sums.grad[axis]);
    }
  }
}

// A block takes a tile of targets. As points drop out, tiles shrink by halves to keep the GPU full,
// but never so far that a pair has more than `tiles_to_fill` of them. In an x pass, one extra block
// for each pair lists the active points for the next y pass.
template <typename T, int kDims, Cost kCost, int kSide>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize,
                                  sizeof(T) == 4 && kDims != kDynamicDims ? 2 : 1)
    run_pass(const __grid_constant__ State<T> state, const __grid_constant__ Pass<T> at_unit_size,
             int tiles_to_fill) {
  using Sum = WarpSum<T, kDims, kCost, kSide>;
  extern __shared__ __align__(16) char shared[];
  auto* storage = reinterpret_cast<WarpStorage<T, Sum>*>(shared);

  // With dynamic dimensions, blocks go pair by pair so that a pair's data stays in the cache. With
  // static ones they go tile by tile: in late rounds only each pair's first tiles have work, and
  // those then start together.
  const int pairs = state.problem.sides[kX].clouds.count;
  const int per_pair = gridDim.x / pairs;
  const int pair = kDims == kDynamicDims ? blockIdx.x / per_pair : blockIdx.x % pairs;
  const int tile_index =
      (kDims == kDynamicDims ? blockIdx.x % per_pair : blockIdx.x / pairs) - (kSide == kX);
  // The sharpness was final before `initialize` began, so its load need not wait for the prior
  // pass.
  const T* sharpness = state.problem.sharpness;
  const T factor = sharpness == nullptr ? 1 : __ldcg(sharpness + pair);
  wait_for_prior_grid();
  const Pass<T> pass = at_unit_size.sharpened(factor);
  // An x pass finishes the previous round, and so needs the points of y that were active in it.
  const int list_round = kSide == kX ? max(pass.round - 1, 0) : pass.round;
  const ActivePoints<T, kSide> targets(state, pair, list_round);
  const ActivePoints<T, 1 - kSide> sources(state, pair, list_round);
  int size = Sum::kLargestTile;
  while (size > Sum::kSmallestTile && targets.count <= size / 2 * tiles_to_fill) size /= 2;
  if (!state.has_work(pair) || tile_index * size >= targets.count) return;
  if (tile_index < 0) {
    if (pass.round > 0 && pass.round < kRounds) list_active(state, pair, pass.round);
    return;
  }

  const Tile<T, kSide> tile{pass, targets, sources, tile_index * size, size};
  const int target = tile.target_position();
  const MassAndScaling<T> before = targets.mass_and_scaling(target);
  const auto sums = add_warps(Sum(tile, storage[uniform_warp_index()].working).run(), storage);
  if (threadIdx.x < min(size, targets.count - tile.first)) {
    write_target<kDims, kCost, kSide>(state, pair, pass.round, target, before, sums);
  }
}

// Enough warps to fill the GPU, while each has enough sources to amortise its setup.
int warps_for(int64_t blocks, int sources, int min_sources) {
  constexpr int kWarpsToFill = 8192;
  constexpr int kManySources = 1024;
  int warps = 1;
  while (warps < kMaxWarps &&
         warps * (blocks * warps < kWarpsToFill ? min_sources : kManySources) < sources) {
    warps *= 2;
  }
  return warps;
}

template <typename T, int kDims, Cost kCost, int kSide>
void launch_pass(const Cuda& cuda, const State<T>& state, const Pass<T>& pass) {
  using Sum = WarpSum<T, kDims, kCost, kSide>;
  constexpr int kBlocksToFill = 192;
  const Clouds<T>& targets = state.problem.sides[kSide].clouds;
  const int tiles_to_fill =
      min(kBlocksToFill / targets.count, ceil_div(targets.capacity, Sum::kSmallestTile));
  const int tiles = max(tiles_to_fill, ceil_div(targets.capacity, Sum::kLargestTile));
  const int64_t blocks = int64_t{targets.count} * (tiles + (kSide == kX));
  // About half of the points of y drop out in each round, and their blocks have nothing to do.
  const int warps =
      warps_for(kSide == kY ? blocks >> pass.round : blocks,
                state.points[1 - kSide].clouds.capacity, max(2 * kWarpSize, Sum::kSourcesPerStep));
  const Grid grid{blocks, warps * kWarpSize, 1, warps * sizeof(WarpStorage<T, Sum>)};
  launch(cuda, run_pass<T, kDims, kCost, kSide>, grid.dependent(), state, pass, tiles_to_fill);
}

template <typename T, int kDims, Cost kCost>
void run_rounds(const Cuda& cuda, const State<T>& state, int points) {
  constexpr Cost kXPassCost = kDims == kDynamicDims ? Cost::kNone : kCost;
  const bool with_grads = state.problem.with_grads();
  const auto over_x =
      with_grads ? launch_pass<T, kDims, kXPassCost, kX> : launch_pass<T, kDims, Cost::kNone, kX>;
  for (int round = 0; round < kRounds; ++round) {
    over_x(cuda, state, Pass<T>::over_x(round, points, state.problem.has_last_round));
    launch_pass<T, kDims, kCost, kY>(cuda, state, Pass<T>::over_y(round, points));
  }
  if (!with_grads) return;
  if constexpr (kDims != kDynamicDims) {
    over_x(cuda, state, Pass<T>::over_x(kRounds, points));
  } else if constexpr (kCost != Cost::kNone) {
    const int64_t pairs = state.problem.sides[kX].clouds.count;
    const Grid grid{pairs * ceil_div(points, kTileTargets), kGradientWarps * kWarpSize, 2};
    launch(cuda, sum_dynamic_dims_gradients<T, kCost>, grid.dependent(), state);
  }
}

template <typename T>
void solve_with(const Cuda& cuda, const Problem<T>& problem, const Both<SoaClouds<T>>& soa) {
  const Clouds<T>& x = problem.sides[kX].clouds;
  if (x.count == 0) return;
  if (small::is_suitable(cuda, problem)) return small::solve(cuda, problem, soa);
  const int points = std::max(x.capacity, problem.sides[kY].clouds.capacity);
  const State<T> state = allocate_state(cuda.scratch, problem, soa);
  const int threads = threads_for(int64_t{points} * x.dims);
  launch(cuda, initialize<T>, Grid{x.count, threads, 2}.dependent(), state);
  with_dims(x.dims, [&](auto dims) {
    with_cost(problem.cost, [&](auto cost) {
      run_rounds<T, decltype(dims)::value, decltype(cost)::value>(cuda, state, points);
    });
  });
  const int64_t tiles =
      1 + (problem.with_grads() ? ceil_div(int64_t{points} * x.dims, threads) : 0);
  launch(cuda, finalize<T>, Grid{x.count * tiles, threads, 2}.dependent(), state);
}

}  // namespace

template <typename T>
Solver<Cuda, T> prepare(const Cuda& cuda, const Clouds<T>& x, const Clouds<T>& y) {
  return [soa = to_soa(cuda, x, y)](const Cuda& backend, const Problem<T>& problem) {
    solve_with(backend, problem, soa);
  };
}

template Solver<Cuda, float> prepare(const Cuda&, const Clouds<float>&, const Clouds<float>&);
template Solver<Cuda, double> prepare(const Cuda&, const Clouds<double>&, const Clouds<double>&);

}  // namespace pointops::emd
