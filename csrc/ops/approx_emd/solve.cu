// The passes of the approximate matching. No two blocks write to the same place, so results repeat
// exactly.

#include "ops/approx_emd/narrow.cuh"
#include "ops/approx_emd/small.cuh"
#include "ops/approx_emd/wide.cuh"

namespace pointops::emd {
namespace {

constexpr int kMaxWarps = 16;

template <typename T, int kDims, Cost kCost, int kSide>
using Sweep = std::conditional_t<kDims == kDynamicDims, WideSweep<T, kCost, kSide>,
                                 NarrowSweep<T, kDims, kCost, kSide>>;

// A warp's shared memory: first its sweep's, in the end its sums.
template <typename T, typename Sweep>
union WarpSpace {
  typename Sweep::Space sweep;
  Sums<T, Sweep::kAxes> sums[kWarpSize];
};

// The total over the block's warps, in the first of them.
template <typename T, int kAxes, typename Space>
__device__ Sums<T, kAxes> add_warps(Sums<T, kAxes> sums, Space* spaces) {
  __syncwarp();
  spaces[warp_index()].sums[lane_index()] = sums;
  __syncthreads();
  for (int warp = 1; warp < warp_count() && warp_index() == 0; ++warp) {
    sums.add_each(spaces[warp].sums[lane_index()], [](T value) { return value; });
  }
  return sums;
}

// Each sum has this one writer. Atomics only spare it the wait for a read.
template <int kDims, Cost kCost, int kSide, typename T, int kAxes>
__device__ void record(const State<T>& state, int pair, int round, int owner, Holding<T> before,
                       const Sums<T, kAxes>& sums) {
  const Points<T>& points = state.points[kSide];
  const Side<T>& side = state.problem.sides[kSide];
  const Holding<T> after = sums.template settle<kSide>(before);
  points.holdings[points.slot(pair, owner)] = after;
  if (side.potentials != nullptr) {
    side.potentials_of(pair, round)[points.given_index(pair, owner)] = after.potential;
  }
  if constexpr (kCost != Cost::kNone) {
    const T potential = kSide == kX ? before.potential : after.potential;
    if (kSide == kY) atomicAdd(&state.costs[points.slot(pair, owner)], potential * sums.extra);
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      if (kDims == kDynamicDims || points.pulls == nullptr) break;
      atomicAdd(&points.pulls[points.slot(pair, axis, owner)], potential * sums.pull[axis]);
    }
  }
}

// Tiles shrink while a pair has no more than `few_tiles`, to keep the GPU full as points drop out.
// In a pass over x, one more block for each pair lists the points for the next pass over y.
template <typename T, int kDims, Cost kCost, int kSide>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize,
                                  sizeof(T) == 4 && kDims != kDynamicDims ? 2 : 1)
    run_pass(const __grid_constant__ State<T> state, const __grid_constant__ Pass<T> pass,
             int few_tiles) {
  using OwnSweep = Sweep<T, kDims, kCost, kSide>;
  extern __shared__ __align__(16) char shared[];
  auto* spaces = reinterpret_cast<WarpSpace<T, OwnSweep>*>(shared);
  wait_for_prior_grid();

  // Wide clouds are taken one after the other, to stay in the cache. Of narrow ones, all first
  // tiles start together: late in the rounds they are the only ones with work.
  const int pairs = state.problem.sides[kX].clouds.count;
  const int per_pair = gridDim.x / pairs;
  const int pair = kDims == kDynamicDims ? blockIdx.x / per_pair : blockIdx.x % pairs;
  const int number =
      (kDims == kDynamicDims ? blockIdx.x % per_pair : blockIdx.x / pairs) - (kSide == kX);
  const int list = kSide == kX ? max(pass.round - 1, 0) : pass.round;
  const Selection<T, kSide> owners(state, pair, list);
  const Selection<T, 1 - kSide> sources(state, pair, list);
  int size = OwnSweep::kLargestTile;
  while (size > OwnSweep::kSmallestTile && owners.count <= size / 2 * few_tiles) size /= 2;
  if (!state.has_work(pair) || number * size >= owners.count) return;
  if (number < 0) {
    if (pass.round > 0 && pass.round < kRounds) list_active(state, pair, pass.round);
    return;
  }

  const Tile<T, kSide> tile{pass, owners, sources, number * size, size};
  const int owner = tile.own_position();
  const Holding<T> before = owners.holding(owner);
  const auto sums = add_warps(OwnSweep(tile, spaces[uniform_warp_index()].sweep).run(), spaces);
  if (threadIdx.x < min(size, owners.count - tile.first)) {
    record<kDims, kCost, kSide>(state, pair, pass.round, owner, before, sums);
  }
}

// Enough warps to fill the GPU, while each has enough sources to pay for its start.
int warps_for(int64_t blocks, int sources, int few_sources) {
  constexpr int kWarpsToFill = 8192;
  constexpr int kManySources = 1024;
  int warps = 1;
  while (warps < kMaxWarps &&
         warps * (blocks * warps < kWarpsToFill ? few_sources : kManySources) < sources) {
    warps *= 2;
  }
  return warps;
}

template <typename T, int kDims, Cost kCost, int kSide>
void launch_pass(const Cuda& cuda, const State<T>& state, const Pass<T>& pass) {
  using OwnSweep = Sweep<T, kDims, kCost, kSide>;
  constexpr int kBlocksToFill = 192;
  const Clouds<T>& owners = state.problem.sides[kSide].clouds;
  const int few_tiles =
      min(kBlocksToFill / owners.count, ceil_div(owners.capacity, OwnSweep::kSmallestTile));
  const int tiles = max(few_tiles, ceil_div(owners.capacity, OwnSweep::kLargestTile));
  const int64_t blocks = int64_t{owners.count} * (tiles + (kSide == kX));
  // About half of the points of y drop out in each round, and their blocks have nothing to do.
  const int warps = warps_for(kSide == kY ? blocks >> pass.round : blocks,
                              state.points[1 - kSide].clouds.capacity,
                              max(2 * kWarpSize, OwnSweep::kSourcesPerStep));
  const Grid grid{blocks, warps * kWarpSize, 1, warps * sizeof(WarpSpace<T, OwnSweep>)};
  launch(cuda, run_pass<T, kDims, kCost, kSide>, grid.dependent(), state, pass, few_tiles);
}

template <typename T, int kDims, Cost kCost>
void run_rounds(const Cuda& cuda, const State<T>& state, int points) {
  constexpr Cost kPullCost = kDims == kDynamicDims ? Cost::kNone : kCost;
  const bool with_grads = state.problem.with_grads();
  const auto over_x =
      with_grads ? launch_pass<T, kDims, kPullCost, kX> : launch_pass<T, kDims, Cost::kNone, kX>;
  for (int round = 0; round < kRounds; ++round) {
    over_x(cuda, state, Pass<T>::over_x(round, points));
    launch_pass<T, kDims, kCost, kY>(cuda, state, Pass<T>::over_y(round, points));
  }
  if (!with_grads) return;
  if constexpr (kDims != kDynamicDims) {
    over_x(cuda, state, Pass<T>::over_x(kRounds, points));
  } else if constexpr (kCost != Cost::kNone) {
    const int64_t pairs = state.problem.sides[kX].clouds.count;
    const Grid grid{pairs * ceil_div(points, kWideOwners), kPullWarps * kWarpSize, 2};
    launch(cuda, gather_wide_pulls<T, kCost>, grid.dependent(), state);
  }
}

template <typename T>
void solve_with(const Cuda& cuda, const Problem<T>& problem, const Both<Columns<T>>& columns) {
  const Clouds<T>& x = problem.sides[kX].clouds;
  if (x.count == 0) return;
  if (small::suits(problem)) return small::solve(cuda, problem, columns);
  const int points = std::max(x.capacity, problem.sides[kY].clouds.capacity);
  const State<T> state = allocate_state(cuda.scratch, problem, columns);
  const int threads = threads_for(int64_t{points} * x.dims);
  launch(cuda, start<T>, Grid{x.count, threads, 2}.dependent(), state);
  with_dims(x.dims, [&](auto dims) {
    with_cost(problem.cost, [&](auto cost) {
      run_rounds<T, decltype(dims)::value, decltype(cost)::value>(cuda, state, points);
    });
  });
  const int64_t tiles =
      1 + (problem.with_grads() ? ceil_div(int64_t{points} * x.dims, threads) : 0);
  launch(cuda, finish<T>, Grid{x.count * tiles, threads, 2}.dependent(), state);
}

}  // namespace

template <typename T>
Solver<Cuda, T> prepare(const Cuda& cuda, const Clouds<T>& x, const Clouds<T>& y) {
  return [columns = gather_columns(cuda, x, y)](const Cuda& later, const Problem<T>& problem) {
    solve_with(later, problem, columns);
  };
}

template Solver<Cuda, float> prepare(const Cuda&, const Clouds<float>&, const Clouds<float>&);
template Solver<Cuda, double> prepare(const Cuda&, const Clouds<double>&, const Clouds<double>&);

}  // namespace pointops::emd
