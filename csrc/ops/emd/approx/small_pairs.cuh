// The solver for a few small pairs, where a launch for each pass would take longer than its work.
// It has three kernels:
//
//   fill_distances   writes each pair's matrix of squared distances, and its transpose
//   run_rounds       runs all rounds, with a warp for each point and a cluster barrier after each
//                    pass, then overwrites each distance with its weight in the gradient
//   sum_gradients    sums the gradients from those weights
#pragma once

#include "core/cluster.cuh"
#include "ops/emd/approx/pass.cuh"

namespace pointops::emd::small {

constexpr int kPerLane = 8;
constexpr int kMaxPoints = kPerLane * kWarpSize;

template <typename T>
struct Params {
  Problem<T> problem;
  Both<SoaClouds<T>> soa;
  Both<T*> matrices;  // (B, N, M) and (B, M, N).

  __device__ const Clouds<T>& clouds(int side) const { return problem.sides[side].clouds; }
  __device__ const T* coordinates(int side, int pair) const {
    return soa[side].of_pair(clouds(side), pair);
  }

  __device__ T* row(int side, int pair, int index) const {
    return matrices[side] + clouds(side).padded_slot(pair, index) * clouds(1 - side).capacity;
  }
};

// A thread takes one entry of both matrices.
template <typename T>
__global__ void fill_distances(const __grid_constant__ Params<T> params) {
  wait_for_prior_grid();
  const int rows = params.clouds(kX).capacity;
  const int columns = params.clouds(kY).capacity;
  const int entry = thread_index();
  if (entry >= params.clouds(kX).count * rows * columns) return;
  const int pair = entry / columns / rows;
  const int row = entry / columns % rows;
  const int column = entry % columns;
  const T* x = params.coordinates(kX, pair) + row;
  const T* y = params.coordinates(kY, pair) + column;
  T sum = 0;
#pragma unroll 16
  for (int axis = 0; axis < params.clouds(kX).dims; ++axis, x += rows, y += columns) {
    sum = add_axis(sum, *x - *y);
  }
  params.row(kX, pair, row)[column] = params.row(kY, pair, column)[row] = sum;
}

// One side's masses and scalings. Every block of a cluster has a full replica in shared memory.
template <typename T>
struct Replica {
  MassAndScaling<T> mass_and_scaling[kMaxPoints];
  T scalings[kMaxPoints][kRounds];
};

// A warp's target, with its row of the distance matrix in registers.
template <typename T, int kSide>
class Target {
 public:
  __device__ Target(const Params<T>& params, int pair, Replica<T>* replicas)
      : params_(params),
        pair_(pair),
        index_(rank_in_cluster() * warp_count() + warp_index()),
        length_(params.clouds(kSide).length(pair)),
        source_count_(index_ < length_ ? params.clouds(1 - kSide).length(pair) : 0),
        own_(replicas[kSide]),
        sources_(replicas[1 - kSide]) {
    for_each_source(
        [&](int s, int source) { squared_[s] = params.row(kSide, pair, index_)[source]; });
    const T mass = params.problem.starting_mass(length_, params.clouds(1 - kSide).length(pair));
    for (int i = threadIdx.x; i < length_; i += blockDim.x) own_.mass_and_scaling[i] = {mass, 0};
  }

  __device__ void run_pass(const Pass<T>& pass, int cluster) const {
    Sums<T, 1> sums{};
    for_each_source([&](int s, int source) {
      const MassAndScaling<T> current = sources_.mass_and_scaling[source];
      sums.template add<Cost::kNone, kSide>(pass, squared_[s], current.scaling, current.mass);
    });
    const MassAndScaling<T> before =
        index_ < length_ ? own_.mass_and_scaling[index_] : MassAndScaling<T>{};
    sums.add_lanes(1, kWarpSize);
    __syncwarp();
    // Lane i writes the result to block i's replica.
    if (index_ < length_ && lane_index() < cluster) {
      Replica<T>& replica = *map_shared(lane_index(), &own_);
      const MassAndScaling<T> after = sums.template update<kSide>(before);
      replica.mass_and_scaling[index_] = after;
      replica.scalings[index_][pass.round] = after.scaling;
    }
    cluster > 1 ? cluster_sync() : __syncthreads();
  }

  __device__ void write_scalings(T scale) const {
    if (index_ >= length_ || lane_index() >= kRounds) return;
    params_.problem.sides[kSide].scalings_of(pair_, lane_index())[index_] =
        isnan(scale) ? scale : own_.scalings[index_][lane_index()];
  }

  // Returns this lane's share of the point's cost.
  __device__ T write_gradient_weights(T scale, T sharpness) const {
    const Cost kind = params_.problem.cost;
    T cost = 0;
    for_each_source([&](int s, int source) {
      const T moved =
          match_entry(own_.scalings[index_], sources_.scalings[source], sharpness * squared_[s]);
      const T grad_weight =
          kind == Cost::kSquared ? moved : gradient_weight<Cost::kEuclidean>(moved, squared_[s]);
      params_.row(kSide, pair_, index_)[source] = grad_weight * scale * gradient_factor<T>(kind);
      cost += grad_weight * squared_[s];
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

  const Params<T>& params_;
  const int pair_;
  const int index_;
  const int length_;
  const int source_count_;  // Zero for a warp that has no point.
  Replica<T>& own_;
  const Replica<T>& sources_;
  T squared_[kPerLane];
};

// A cluster takes a pair.
template <typename T>
__global__ void __launch_bounds__(1024, 1)
    run_rounds(const __grid_constant__ Params<T> params, int cluster) {
  extern __shared__ __align__(16) char shared[];
  __shared__ double cost_of_block[kLargestCluster];
  wait_for_prior_grid();
  const int pair = blockIdx.x / cluster;
  const Target<T, kX> x(params, pair, reinterpret_cast<Replica<T>*>(shared));
  const Target<T, kY> y(params, pair, reinterpret_cast<Replica<T>*>(shared));
  const bool finite = params.soa[kX].is_finite(params.clouds(kX), pair) &
                      params.soa[kY].is_finite(params.clouds(kY), pair);
  const T scale = params.problem.loss_scale(pair, finite);
  const T sharpness = sharpness_of(params.problem.sharpness, pair);

  cluster_sync();
#pragma unroll 1
  for (int round = 0; round < kRounds; ++round) {
    x.run_pass(
        Pass<T>::over_x(round, kMaxPoints, params.problem.has_last_round).sharpened(sharpness),
        cluster);
    y.run_pass(Pass<T>::over_y(round, kMaxPoints).sharpened(sharpness), cluster);
  }
  if (params.problem.cost == Cost::kNone) {
    x.write_scalings(scale);
    y.write_scalings(scale);
    return;
  }
  x.write_gradient_weights(scale, sharpness);
  const double cost = block_sum<double>(y.write_gradient_weights(scale, sharpness));
  if (threadIdx.x == 0) *map_shared(0, cost_of_block + rank_in_cluster()) = cost;
  cluster_sync();
  if (rank_in_cluster() > 0 || warp_index() > 0) return;
  const double total = warp_sum(lane_index() < cluster ? cost_of_block[lane_index()] : 0);
  if (lane_index() == 0) params.problem.losses[pair] = total * scale;
}

// A warp takes one axis of one point.
template <typename T>
__global__ void sum_gradients(const __grid_constant__ Params<T> params) {
  wait_for_prior_grid();
  const int side = blockIdx.y;
  const Clouds<T>& own = params.clouds(side);
  const Clouds<T>& others = params.clouds(1 - side);
  const int value = thread_index() / kWarpSize;
  if (value >= own.slots() * own.dims) return;
  const int axis = value % own.dims;
  const int index = value / own.dims % own.capacity;
  const int pair = value / own.dims / own.capacity;
  const int sources = index < own.length(pair) ? others.length(pair) : 0;
  const T coordinate = own.point(pair, index)[axis];
  const T* along = params.coordinates(1 - side, pair) + axis * others.capacity;
  const T* grad_weights = params.row(side, pair, index);
  T sum = 0;
#pragma unroll
  for (int source = 0; source < kMaxPoints; source += kWarpSize) {
    const int i = source + lane_index();
    if (i < sources) sum += grad_weights[i] * (coordinate - along[i]);
  }
  sum = warp_sum(sum);
  if (lane_index() == 0) params.problem.sides[side].grads[value] = sum;
}

template <typename T>
bool is_suitable(const Cuda& cuda, const Problem<T>& problem) {
  constexpr int kMaxWarps = 4096;
  constexpr int kMaxCoordinates = 1 << 17;
  const Clouds<T>& x = problem.sides[kX].clouds;
  const int64_t points = std::max({x.capacity, problem.sides[kY].clouds.capacity, 1});
  return points <= smaller(kMaxPoints, max_cluster_size(cuda) * kWarpSize) &&
         x.count * points <= kMaxWarps && x.count * points * x.dims <= kMaxCoordinates;
}

template <typename T>
void solve(const Cuda& cuda, const Problem<T>& problem, const Both<SoaClouds<T>>& soa) {
  static_assert(kMaxPoints <= kLargestCluster * kWarpSize && kMaxPoints <= kTooFewToSort);
  const Clouds<T>& x = problem.sides[kX].clouds;
  const int points = std::max({x.capacity, problem.sides[kY].clouds.capacity, 1});
  const int64_t entries = x.slots() * problem.sides[kY].clouds.capacity;
  const Params<T> params{
      problem, soa, {cuda.scratch.take<T>(entries), cuda.scratch.take<T>(entries)}};
  const int cluster = ceil_div(points, kWarpSize);
  const Grid clusters{x.count * cluster, ceil_div(points, cluster) * kWarpSize, 1,
                      2 * sizeof(Replica<T>), cluster};
  launch(cuda, fill_distances<T>, thread_per_item(entries).dependent(), params);
  launch(cuda, run_rounds<T>, clusters.dependent(), params, cluster);
  if (!problem.with_grads()) return;
  launch(cuda, sum_gradients<T>,
         thread_per_item(x.count * points * x.dims * kWarpSize, 2).dependent(), params);
}

}  // namespace pointops::emd::small
