// The passes of the approximate matching.
//
// A block owns 32 neighbouring points of one side, a lane for each, and its warps share out the
// other side: the sources. A warp loads 32 sources at a time and queues those within reach of the
// owners' bounding box in shared memory, from where every lane reads them all. No two blocks write
// to the same place, so results repeat exactly.

#include <algorithm>

#include "approx_emd/math.cuh"
#include "approx_emd/state.cuh"
#include "common/box.cuh"

namespace pointops::emd {
namespace {

constexpr int kMaxWarps = 16;
constexpr int kAtOnce = 4;  // Sources in one read of shared memory.

// The axes of the gradient that a sweep gathers. More dimensions take more sweeps.
template <int kDims>
constexpr int kAxesOf = kDims == kAnyDims ? 8 : kDims;

// What an owner sums over the sources.
template <typename T, int kAxes>
struct Sums {
  T weight;  // K * the source's potential.
  T extra;   // For x: the next round's K * the source's mass. For y: the cost.
  T pull[kAxes];
};

// A warp's shared memory: first its queue of sources, in the end its sums.
template <typename T, int kAxes>
union alignas(16) WarpSpace {
  struct {
    T at[kAxes][kWarpSize];
    T potential[kWarpSize];
    T mass[kWarpSize];
    int position[kWarpSize];
  } queue;
  Sums<T, kAxes> sums[kWarpSize];
};

// Some points of one side of one pair: all of x, or those of y that are active.
template <typename T, int kSide>
struct Selection {
  const Points<T>& points;
  int pair;
  const T* coordinates;
  const int* positions;
  int count;

  __device__ Selection(const State<T>& state, int pair, int round)
      : points(state.points[kSide]),
        pair(pair),
        coordinates(points.columns.of_pair(pair)),
        positions(state.active[round % 2].positions + points.slot(pair, 0)),
        count(kSide == kX ? points.lengths[pair] : state.active[round % 2].counts[pair]) {}

  // Past the end it repeats the last point.
  __device__ int position(int i) const {
    return kSide == kX ? min(i, count - 1) : positions[min(i, count - 1)];
  }

  __device__ Holding<T>& holding(int position) const {
    return points.holdings[points.slot(pair, position)];
  }

  __device__ T coordinate(int position, int axis) const {
    return __ldg(coordinates + points.slot(axis, position));
  }
};

template <typename T, int kDims, Cost kCost, int kSide>
class Sweep {
  static constexpr int kAxes = kAxesOf<kDims>;

 public:
  __device__ Sweep(const Pass<T>& pass, const Selection<T, kSide>& owners,
                   const Selection<T, 1 - kSide>& sources, int owner, int first_axis,
                   WarpSpace<T, kAxes>& space)
      : pass_(pass),
        owners_(owners),
        sources_(sources),
        owner_(owner),
        first_axis_(first_axis),
        space_(space) {
    load(owners, owner, own_);
  }

  // The sums over this warp's share of the sources.
  __device__ Sums<T, kAxes> run() {
    const auto box = Box<T, kAxes>::around(own_).merged_over_warp();
    for (int first = warp_index() * kWarpSize; first < sources_.count; first += blockDim.x) {
      const int queued = enqueue(first + lane_index(), box);
      for (int i = 0; i < queued; i += kAtOnce) add_sources(i);
    }
    return sums_;
  }

 private:
  template <typename Points>
  __device__ void load(const Points& points, int position, T (&at)[kAxes]) const {
#pragma unroll
    for (int i = 0; i < kAxes; ++i) {
      const bool exists = kDims != kAnyDims || first_axis_ + i < points.points.dims;
      at[i] = exists ? points.coordinate(position, first_axis_ + i) : 0;
    }
  }

  // Sources out of reach go to the back of the queue with no weight, to fill its last read.
  __device__ int enqueue(int source, const Box<T, kAxes>& box) {
    const int position = sources_.position(source);
    const Holding<T> holding = sources_.holding(position);
    T at[kAxes];
    load(sources_, position, at);
    const bool wanted = source < sources_.count && box.distance_to(at) <= pass_.reach;
    const unsigned lanes = lanes_with(wanted);
    if (lanes == 0) return 0;

    const int place = wanted ? rank_among(lanes) : __popc(lanes) + rank_among(~lanes);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kAxes; ++i) space_.queue.at[i][place] = at[i];
    space_.queue.potential[place] = wanted ? holding.potential : 0;
    if (kSide == kX) space_.queue.mass[place] = wanted ? holding.mass : 0;
    if (kDims == kAnyDims) space_.queue.position[place] = position;
    __syncwarp();
    return __popc(lanes);
  }

  __device__ void add_sources(int first) {
    const auto& queue = space_.queue;
    __builtin_assume(first % kAtOnce == 0);
    T difference[kAtOnce][kAxes];
    T squared[kAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kAxes; ++i) {
#pragma unroll
      for (int s = 0; s < kAtOnce; ++s) {
        difference[s][i] = own_[i] - queue.at[i][first + s];
        squared[s] = add_axis(squared[s], difference[s][i]);
      }
    }
    if (kDims == kAnyDims && owners_.points.dims > kAxes) measure_all_axes(first, squared);

#pragma unroll
    for (int s = 0; s < kAtOnce; ++s) {
      const T k = fast_exp2(pass_.exponent * squared[s]);
      const T weight = (kSide == kX ? fourth_power(k) : k) * queue.potential[first + s];
      sums_.weight += weight;
      if (kSide == kX) sums_.extra += max(k, pass_.least_k) * queue.mass[first + s];
      if (kCost == Cost::kNone) continue;
      const T pull = pull_of<kCost>(weight, squared[s]);
      if (kSide == kY) sums_.extra += pull * squared[s];
#pragma unroll
      for (int i = 0; i < kAxes; ++i) sums_.pull[i] += pull * difference[s][i];
    }
  }

  __device__ void measure_all_axes(int first, T (&squared)[kAtOnce]) const {
#pragma unroll
    for (int s = 0; s < kAtOnce; ++s) squared[s] = 0;
    for (int axis = 0; axis < owners_.points.dims; ++axis) {
      const T own = owners_.coordinate(owner_, axis);
#pragma unroll
      for (int s = 0; s < kAtOnce; ++s) {
        const T other = sources_.coordinate(space_.queue.position[first + s], axis);
        squared[s] = add_axis(squared[s], own - other);
      }
    }
  }

  const Pass<T>& pass_;
  const Selection<T, kSide>& owners_;
  const Selection<T, 1 - kSide>& sources_;
  const int owner_;
  const int first_axis_;
  WarpSpace<T, kAxes>& space_;
  T own_[kAxes];
  Sums<T, kAxes> sums_ = {};
};

// The total over the block's warps, in the first of them.
template <typename T, int kAxes>
__device__ Sums<T, kAxes> add_warps(Sums<T, kAxes> sums, WarpSpace<T, kAxes>* spaces) {
  __syncwarp();
  spaces[warp_index()].sums[lane_index()] = sums;
  __syncthreads();
  for (int warp = 1; warp < warp_count() && warp_index() == 0; ++warp) {
    const Sums<T, kAxes> other = spaces[warp].sums[lane_index()];
    sums.weight += other.weight;
    sums.extra += other.extra;
#pragma unroll
    for (int i = 0; i < kAxes; ++i) sums.pull[i] += other.pull[i];
  }
  return sums;
}

// Lists the points of y that have mass for `round`, in order. Each warp takes one stretch.
template <typename T>
__device__ void list_active(const State<T>& state, int pair, int round) {
  const Selection<T, kY> before(state, pair, round - 1);
  const int stretch = round_up(ceil_div(before.count, warp_count()), kWarpSize);
  const auto for_each_kept = [&](auto keep) {
    int kept = 0;
#pragma unroll 4
    for (int step = lane_index(); step < stretch; step += kWarpSize) {
      const int i = warp_index() * stretch + step;
      const int position = before.position(i);
      const bool has_mass = (before.holding(position).mass > 0) & (i < before.count);
      const unsigned lanes = lanes_with(has_mass);
      if (has_mass) keep(kept + rank_among(lanes), position);
      kept += __popc(lanes);
    }
    return kept;
  };

  const int kept = for_each_kept([](int, int) {});
  const BlockSums sums = block_running_sum(lane_index() == kWarpSize - 1 ? kept : 0);
  const Active& active = state.active[round % 2];
  int* positions = active.positions + before.points.slot(pair, sums.before);
  for_each_kept([&](int rank, int position) { positions[rank] = position; });
  if (threadIdx.x == 0) active.counts[pair] = sums.total;
}

// In a pass over x, one more block for each pair lists the points for the next pass over y.
template <typename T, int kDims, Cost kCost, int kSide>
__global__ void __launch_bounds__(kMaxWarps* kWarpSize)
    run_pass(const __grid_constant__ State<T> state, const __grid_constant__ Pass<T> pass) {
  constexpr int kAxes = kAxesOf<kDims>;
  extern __shared__ __align__(16) char shared[];
  auto* spaces = reinterpret_cast<WarpSpace<T, kAxes>*>(shared);

  const int pairs = state.problem.sides[kX].clouds.count;
  const int pair = blockIdx.x % pairs;
  const int tile = blockIdx.x / pairs - (kSide == kX);
  const int list = kSide == kX ? max(pass.round - 1, 0) : pass.round;
  const Selection<T, kSide> owners(state, pair, list);
  const Selection<T, 1 - kSide> sources(state, pair, list);
  if (!state.has_work(pair) || tile * kWarpSize >= owners.count) return;
  if (tile < 0) {
    if (pass.round > 0 && pass.round < kRounds) list_active(state, pair, pass.round);
    return;
  }

  const int owner = owners.position(tile * kWarpSize + lane_index());
  const bool writes = warp_index() == 0 && tile * kWarpSize + lane_index() < owners.count;
  const Holding<T> before = owners.holding(owner);
  const Points<T>& points = owners.points;
  const int axes = kDims != kAnyDims ? kDims : points.pulls == nullptr ? 1 : points.dims;
  for (int first_axis = 0; first_axis < axes; first_axis += kAxes) {
    if (first_axis > 0) __syncthreads();
    Sweep<T, kDims, kCost, kSide> sweep(pass, owners, sources, owner, first_axis,
                                        spaces[warp_index()]);
    const Sums<T, kAxes> sums = add_warps(sweep.run(), spaces);
    if (!writes) continue;

    const Holding<T> after =
        kSide == kX ? before.offer(sums.weight, sums.extra) : before.accept(sums.weight);
    owners.holding(owner) = after;
    if constexpr (kCost == Cost::kNone) {
      const Side<T>& side = state.problem.sides[kSide];
      if (side.potentials == nullptr) return;
      side.potentials_of(pair, pass.round)[points.given_index(pair, owner)] = after.potential;
    } else {
      // Each sum has this one writer. Atomics only spare it the wait for a read.
      const T potential = kSide == kX ? before.potential : after.potential;
      if (kSide == kY && first_axis == 0) {
        atomicAdd(&state.costs[points.slot(pair, owner)], potential * sums.extra);
      }
#pragma unroll
      for (int i = 0; i < kAxes; ++i) {
        if (first_axis + i >= axes || points.pulls == nullptr) break;
        atomicAdd(&points.pulls[points.slot(pair, first_axis + i, owner)],
                  potential * sums.pull[i]);
      }
    }
  }
}

// Enough warps to fill the GPU, while each has enough sources to pay for its start.
int warps_for(int64_t blocks, int sources, int side, int round) {
  constexpr int kWarpsToFill = 8192;
  constexpr int kFewSources = 64;
  constexpr int kManySources = 1024;
  // About half of the points of y drop out in each round, and their blocks have nothing to do.
  if (side == kY) blocks >>= round;
  int warps = 1;
  while (warps < kMaxWarps &&
         warps * (blocks * warps < kWarpsToFill ? kFewSources : kManySources) < sources) {
    warps *= 2;
  }
  return warps;
}

template <typename T, int kDims, Cost kCost, int kSide>
void launch_pass(const Cuda& cuda, const State<T>& state, const Pass<T>& pass) {
  const Clouds<T>& owners = state.problem.sides[kSide].clouds;
  const int64_t blocks =
      int64_t{owners.count} * (ceil_div(owners.capacity, kWarpSize) + (kSide == kX));
  const int warps = warps_for(blocks, state.points[1 - kSide].capacity, kSide, pass.round);
  launch(cuda, run_pass<T, kDims, kCost, kSide>,
         {blocks, warps * kWarpSize, 1, warps * sizeof(WarpSpace<T, kAxesOf<kDims>>)}, state, pass);
}

template <typename T, int kDims, Cost kCost>
void run_rounds(const Cuda& cuda, const State<T>& state, int points) {
  const bool with_grads = state.problem.with_grads();
  const auto over_x =
      with_grads ? launch_pass<T, kDims, kCost, kX> : launch_pass<T, kDims, Cost::kNone, kX>;
  for (int round = 0; round < kRounds; ++round) {
    over_x(cuda, state, Pass<T>::over_x(round, points));
    launch_pass<T, kDims, kCost, kY>(cuda, state, Pass<T>::over_y(round, points));
  }
  if (with_grads) over_x(cuda, state, Pass<T>::over_x(kRounds, points));
}

template <typename T>
void solve_with(const Cuda& cuda, const Problem<T>& problem, const Both<Columns<T>>& columns) {
  const Clouds<T>& x = problem.sides[kX].clouds;
  const int points = std::max(x.capacity, problem.sides[kY].clouds.capacity);
  const State<T> state = allocate_state(cuda.scratch, problem, columns);
  const Grid each_side{x.count, threads_for(points), 2};
  launch(cuda, start<T>, each_side, state);
  with_dims(x.dims, [&](auto dims) {
    with_cost(problem.cost, [&](auto cost) {
      run_rounds<T, decltype(dims)::value, decltype(cost)::value>(cuda, state, points);
    });
  });
  launch(cuda, finish<T>, each_side, state);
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
