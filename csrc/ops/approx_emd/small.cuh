// The solver for a few small pairs, where a launch for each pass would take longer than its work.
//
// One kernel fills a table of squared distances for each side. A second takes all rounds, and turns
// the tables into each source's pull, from which a third sums the gradients.
#pragma once

#include "core/cluster.cuh"
#include "ops/approx_emd/pass.cuh"

namespace pointops::emd::small {

constexpr int kPerLane = 8;
constexpr int kMaxPoints = kPerLane * kWarpSize;

template <typename T>
struct Work {
  Problem<T> problem;
  Both<Columns<T>> columns;
  Both<T*> tables;  // (B, N, M) and (B, M, N).

  __device__ const Clouds<T>& clouds(int side) const { return problem.sides[side].clouds; }
  __device__ const T* axes(int side, int pair) const {
    return columns[side].of_pair(clouds(side), pair);
  }

  __device__ T* row(int side, int pair, int index) const {
    return tables[side] + clouds(side).slot(pair, index) * clouds(1 - side).capacity;
  }
};

// A thread takes one entry, and its twin in the other table.
template <typename T>
__global__ void measure(const __grid_constant__ Work<T> work) {
  wait_for_prior_grid();
  const int rows = work.clouds(kX).capacity;
  const int columns = work.clouds(kY).capacity;
  const int entry = thread_index();
  if (entry >= work.clouds(kX).count * rows * columns) return;
  const int pair = entry / columns / rows;
  const int row = entry / columns % rows;
  const int column = entry % columns;
  const T* x = work.axes(kX, pair) + row;
  const T* y = work.axes(kY, pair) + column;
  T sum = 0;
#pragma unroll 16
  for (int axis = 0; axis < work.clouds(kX).dims; ++axis, x += rows, y += columns) {
    sum = add_axis(sum, *x - *y);
  }
  work.row(kX, pair, row)[column] = work.row(kY, pair, column)[row] = sum;
}

// A block's copy of what is known of one side's points.
template <typename T>
struct Ledger {
  Holding<T> holdings[kMaxPoints];
  T potentials[kMaxPoints][kRounds];
};

// A warp's point of one side, with its row of the table in registers.
template <typename T, int kSide>
class Owner {
 public:
  __device__ Owner(const Work<T>& work, int pair, Ledger<T>* ledgers)
      : work_(work),
        pair_(pair),
        index_(rank_in_cluster() * warp_count() + warp_index()),
        length_(work.clouds(kSide).length(pair)),
        source_count_(index_ < length_ ? work.clouds(1 - kSide).length(pair) : 0),
        own_(ledgers[kSide]),
        sources_(ledgers[1 - kSide]) {
    for_each_source(
        [&](int s, int source) { squared_[s] = work.row(kSide, pair, index_)[source]; });
    const T mass = work.problem.starting_mass(length_, work.clouds(1 - kSide).length(pair));
    for (int i = threadIdx.x; i < length_; i += blockDim.x) own_.holdings[i] = {mass, 0};
  }

  __device__ void run_pass(const Pass<T>& pass, int cluster) const {
    Sums<T, 1> sums{};
    for_each_source([&](int s, int source) {
      const Holding<T> holding = sources_.holdings[source];
      sums.template add<Cost::kNone, kSide>(pass, squared_[s], holding.potential, holding.mass);
    });
    const Holding<T> before = index_ < length_ ? own_.holdings[index_] : Holding<T>{};
    sums.add_lanes(1, kWarpSize);
    __syncwarp();
    if (index_ < length_ && lane_index() < cluster) {
      Ledger<T>& copy = *map_shared(lane_index(), &own_);
      const Holding<T> after = sums.template settle<kSide>(before);
      copy.holdings[index_] = after;
      copy.potentials[index_][pass.round] = after.potential;
    }
    cluster > 1 ? cluster_sync() : __syncthreads();
  }

  __device__ void write_potentials(T scale) const {
    if (index_ >= length_ || lane_index() >= kRounds) return;
    work_.problem.sides[kSide].potentials_of(pair_, lane_index())[index_] =
        isnan(scale) ? scale : own_.potentials[index_][lane_index()];
  }

  // Returns this lane's share of the point's cost.
  __device__ T write_pulls(T scale) const {
    const Cost kind = work_.problem.cost;
    T cost = 0;
    for_each_source([&](int s, int source) {
      const T moved =
          match_entry(own_.potentials[index_], sources_.potentials[source], squared_[s]);
      const T pull = kind == Cost::kSquared ? moved : pull_of<Cost::kEuclidean>(moved, squared_[s]);
      work_.row(kSide, pair_, index_)[source] = pull * scale * gradient_factor<T>(kind);
      cost += pull * squared_[s];
    });
    return cost;
  }

 private:
  template <typename Body>
  __device__ void for_each_source(Body body) const {
#pragma unroll
    for (int s = 0; s < kPerLane; ++s) {
      if (s * kWarpSize + lane_index() >= source_count_) break;
      body(s, s * kWarpSize + lane_index());
    }
  }

  const Work<T>& work_;
  const int pair_;
  const int index_;
  const int length_;
  const int source_count_;  // Zero for a warp that has no point.
  Ledger<T>& own_;
  const Ledger<T>& sources_;
  T squared_[kPerLane];
};

// A cluster takes a pair.
template <typename T>
__global__ void __launch_bounds__(1024, 1)
    run_rounds(const __grid_constant__ Work<T> work, int cluster) {
  extern __shared__ __align__(16) char shared[];
  __shared__ double cost_of_block[kLargestCluster];
  wait_for_prior_grid();
  const int pair = blockIdx.x / cluster;
  const Owner<T, kX> x(work, pair, reinterpret_cast<Ledger<T>*>(shared));
  const Owner<T, kY> y(work, pair, reinterpret_cast<Ledger<T>*>(shared));
  const bool finite = work.columns[kX].is_finite(work.clouds(kX), pair) &
                      work.columns[kY].is_finite(work.clouds(kY), pair);
  const T scale = work.problem.loss_scale(pair, finite);

  cluster_sync();
#pragma unroll 1
  for (int round = 0; round < kRounds; ++round) {
    x.run_pass(Pass<T>::over_x(round, kMaxPoints), cluster);
    y.run_pass(Pass<T>::over_y(round, kMaxPoints), cluster);
  }
  if (work.problem.cost == Cost::kNone) {
    x.write_potentials(scale);
    y.write_potentials(scale);
    return;
  }
  x.write_pulls(scale);
  const double cost = block_sum<double>(y.write_pulls(scale));
  if (threadIdx.x == 0) *map_shared(0, cost_of_block + rank_in_cluster()) = cost;
  cluster_sync();
  if (rank_in_cluster() > 0 || warp_index() > 0) return;
  const double total = warp_sum(lane_index() < cluster ? cost_of_block[lane_index()] : 0);
  if (lane_index() == 0) work.problem.losses[pair] = total * scale;
}

// A warp takes one axis of one point.
template <typename T>
__global__ void sum_pulls(const __grid_constant__ Work<T> work) {
  wait_for_prior_grid();
  const int side = blockIdx.y;
  const Clouds<T>& own = work.clouds(side);
  const Clouds<T>& others = work.clouds(1 - side);
  const int value = thread_index() / kWarpSize;
  if (value >= own.slots() * own.dims) return;
  const int axis = value % own.dims;
  const int index = value / own.dims % own.capacity;
  const int pair = value / own.dims / own.capacity;
  const int sources = index < own.length(pair) ? others.length(pair) : 0;
  const T at = own.point(pair, index)[axis];
  const T* along = work.axes(1 - side, pair) + axis * others.capacity;
  const T* pulls = work.row(side, pair, index);
  T sum = 0;
#pragma unroll
  for (int source = 0; source < kMaxPoints; source += kWarpSize) {
    const int i = source + lane_index();
    if (i < sources) sum += pulls[i] * (at - along[i]);
  }
  sum = warp_sum(sum);
  if (lane_index() == 0) work.problem.sides[side].grads[value] = sum;
}

template <typename T>
bool suits(const Problem<T>& problem) {
  constexpr int kMostWarps = 4096;
  constexpr int kMostCoordinates = 1 << 17;
  const Clouds<T>& x = problem.sides[kX].clouds;
  const int64_t points = std::max({x.capacity, problem.sides[kY].clouds.capacity, 1});
  return points <= (runs_hopper_code() ? kMaxPoints : kWarpSize) &&
         x.count * points <= kMostWarps && x.count * points * x.dims <= kMostCoordinates;
}

template <typename T>
void solve(const Cuda& cuda, const Problem<T>& problem, const Both<Columns<T>>& columns) {
  static_assert(kMaxPoints <= kLargestCluster * kWarpSize && kMaxPoints <= kTooFewToSort);
  const Clouds<T>& x = problem.sides[kX].clouds;
  const int points = std::max({x.capacity, problem.sides[kY].clouds.capacity, 1});
  const int64_t entries = x.slots() * problem.sides[kY].clouds.capacity;
  const Work<T> work{
      problem, columns, {cuda.scratch.take<T>(entries), cuda.scratch.take<T>(entries)}};
  const int cluster = ceil_div(points, kWarpSize);
  const Grid clusters{x.count * cluster, ceil_div(points, cluster) * kWarpSize, 1,
                      2 * sizeof(Ledger<T>), cluster};
  launch(cuda, measure<T>, thread_per_item(entries).dependent(), work);
  launch(cuda, run_rounds<T>, clusters.dependent(), work, cluster);
  if (!problem.with_grads()) return;
  launch(cuda, sum_pulls<T>, thread_per_item(x.count * points * x.dims * kWarpSize, 2).dependent(),
         work);
}

}  // namespace pointops::emd::small
