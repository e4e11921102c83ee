// Exact k nearest neighbours in feature space, by filtering and refining.
//
// The tensor cores estimate all squared distances, with an error that has a bound. A block owns 128
// queries, and takes three steps:
//   1. It deals the targets into 128 groups, and finds each group's least estimate. At least k
//      targets lie within the k-th least of those, and usually only a few more.
//   2. It estimates again, and shortlists each target that the error could bring within that reach.
//   3. A warp measures a query's shortlist as every other search would, and keeps the best k.
// A shortlist overflows where many targets are about equally far, or the clouds lie far from the
// origin or beyond the range of float16. Such a query is left to brute force.

#include "spatial/search/half_estimates.cuh"
#include "spatial/search/shortlist.h"
#include "spatial/search/top_k.cuh"

namespace pointops::half_products {
namespace {

using Entry = uint16_t;
constexpr int kMaxTargets = 1 << 16;

using StagedRows = SwizzledRows<kWarpSize>;

struct Shared {
  // Each query's groups in step 1, as the upper bits of their estimates, and then its shortlist.
  alignas(16) Entry entries[kTile][kTile];
  int counts[kTile];
  float limits[kTile];

  // The slabs follow. In step 3 they become each warp's `StagedRows`.
  __device__ Slab* slabs() { return reinterpret_cast<Slab*>(this + 1); }
  static size_t bytes(int dims) {
    return sizeof(Shared) +
           larger(slab_count(dims) * sizeof(Slab), kThreads / kWarpSize * sizeof(StagedRows));
  }
};

// An estimate's bits after the sign, rounded up to an Entry. These sort as the estimates do.
constexpr int kDroppedBits = 15;
__device__ Entry entry_of(float estimate) {
  return ceil_shift(__float_as_int(estimate > 0 ? estimate : 0), kDroppedBits);
}

// Step 1. `norms` are those of the block's `count` queries.
__device__ void find_limits(const Matrix& targets, const float* target_norms, const float* norms,
                            int count, int k, Shared& shared) {
  Products least;
#pragma unroll
  for (int n = 0; n < kOwnQueries * kOwnTargets; ++n) {
    least[n / kOwnTargets][n % kOwnTargets] = kInfinity<float>;
  }
  for_each_tile(targets, target_norms, shared.slabs(), [&](const Products& scores, int /*first*/) {
#pragma unroll
    for (int i = 0; i < kOwnQueries; ++i) {
#pragma unroll
      for (int j = 0; j < kOwnTargets; ++j) least[i][j] = fminf(least[i][j], scores[i][j]);
    }
  });
#pragma unroll
  for (int i = 0; i < kOwnQueries; ++i) {
    const float norm = norms[min(own_query(i), count - 1)];
#pragma unroll
    for (int j = 0; j < kOwnTargets; ++j) {
      shared.entries[own_query(i)][own_target(j)] = entry_of(norm + least[i][j]);
    }
  }
  __syncthreads();

  // A few lanes share a query's groups, and find the k-th least bit by bit.
  constexpr int kLanes = kThreads / kTile;
  const int query = threadIdx.x / kLanes;
  int own[kTile / kLanes];
#pragma unroll
  for (int i = 0; i < kTile / kLanes; ++i) {
    own[i] = shared.entries[query][(threadIdx.x * 2 % kTile + i / 2 * 2 * kLanes + i % 2) % kTile];
  }
  int kth = 0;
  POINTOPS_NO_UNROLL
  for (int bit = 1 << 15; bit > 0; bit /= 2) {
    int below = 0;
#pragma unroll
    for (const int entry : own) below += entry < kth + bit;
    if (warp_reduce<1, kLanes>(below, Plus{}) < k) kth += bit;
  }
  if (threadIdx.x % kLanes == 0) {
    const float norm = norms[min(query, count - 1)];
    const float reach = __int_as_float(kth << kDroppedBits);
    shared.limits[query] = largest_estimate(reach, norm, targets.dims) - norm;
  }
  __syncthreads();
}

// Step 2. An estimate of NaN bounded nothing in step 1, and is always shortlisted.
__device__ void fill_shortlists(const Matrix& targets, const float* target_norms, int count,
                                Shared& shared) {
  // A mask has a bit for each of a lane's products, query by query.
  const auto mask_of = [](int i) { return ((1U << kOwnTargets) - 1) << i * kOwnTargets; };
  unsigned has_room = 0;
  float limits[kOwnQueries];
#pragma unroll
  for (int i = 0; i < kOwnQueries; ++i) {
    limits[i] = shared.limits[own_query(i)];
    if (own_query(i) < count) has_room |= mask_of(i);
  }
  for_each_tile(targets, target_norms, shared.slabs(), [&](const Products& scores, int first) {
    unsigned is_near = 0;
#pragma unroll
    for (int bit = 0; bit < kOwnQueries * kOwnTargets; ++bit) {
      const int i = bit / kOwnTargets;
      if (!(scores[i][bit % kOwnTargets] > limits[i])) is_near |= 1U << bit;
    }
    while ((is_near &= has_room) != 0) {
      const unsigned bit = pop_lane(is_near);
      const int query = own_query(bit / kOwnTargets);
      const int target = first + own_target(bit % kOwnTargets);
      if (target >= targets.length) continue;
      const int place = atomicAdd(&shared.counts[query], 1);
      if (place < kTile) {
        shared.entries[query][place] = target;
      } else {
        has_room &= ~mask_of(bit / kOwnTargets);
      }
    }
  });
  __syncthreads();
}

// The distance from a query to each lane's target. A lane must add its axes in order, so the warp
// loads whole cache lines of the targets and passes them through shared memory.
__device__ float measure(const Matrix& queries, int query, const Matrix& targets, int target,
                         StagedRows& staged) {
  constexpr int kVectors = StagedRows::kVectors;
  const int vector = lane_index() % kVectors;
  const auto row = [](int i) { return lane_index() / kVectors * kVectors + i; };
  int rows[kVectors];
#pragma unroll
  for (int i = 0; i < kVectors; ++i) rows[i] = shuffle(target, row(i));
  float sum = 0;
  POINTOPS_NO_UNROLL
  for (int axis = 0; axis < targets.dims; axis += 4 * kVectors) {
    float4 loaded[kVectors], from[kVectors];
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      loaded[i] = targets.load(rows[i], axis + 4 * vector);
      from[i] = queries.load(query, axis + 4 * i);
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kVectors; ++i) staged.at(row(i), vector) = loaded[i];
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const float4 to = staged.at(lane_index(), i);
      sum = add_axis(add_axis(sum, from[i].x - to.x), from[i].y - to.y);
      sum = add_axis(add_axis(sum, from[i].z - to.z), from[i].w - to.w);
    }
  }
  return sum;
}

template <int kPerLane>
__global__ void __launch_bounds__(kThreads)
    top_k_by_shortlist(const __grid_constant__ TopKSearch<float> search, const Both<float*> norms,
                       bool* is_left) {
  extern __shared__ Shared memory[];
  Shared& shared = memory[0];
  wait_for_prior_grid();
  const Direction<float>& direction = search.direction;
  const auto [pair, first] = direction.queries.tile(blockIdx.x, kTileBits);
  const Matrix queries = matrix_of(direction.queries, pair);
  const Matrix targets = matrix_of(direction.targets, pair);
  const int64_t first_slot = direction.queries.slot(pair, first);
  const float* target_norms = norms[1] + direction.targets.slot(pair, 0);

  if (threadIdx.x < kTile) shared.counts[threadIdx.x] = 0;
  __syncthreads();
  if (const int count = queries.length - first; count > 0) {
    load_queries(queries, first, shared.slabs());
    find_limits(targets, target_norms, norms[0] + first_slot, count, search.k, shared);
    fill_shortlists(targets, target_norms, count, shared);
  }

  // Step 3.
  StagedRows& staged = reinterpret_cast<StagedRows*>(shared.slabs())[warp_index()];
  const int extent = min(direction.queries.extent(pair) - first, kTile);
  for (int query = uniform_warp_index(); query < extent; query += kThreads / kWarpSize) {
    const int count = shared.counts[query];
    const bool overflows = count > kTile;
    const bool is_nan = first + query < queries.length && isnan(norms[0][first_slot + query]);
    if (lane_index() == 0) is_left[first_slot + query] = overflows || is_nan;
    if (overflows || is_nan) continue;
    TopK<float, Order::kByDistance, kPerLane> top_k;
    top_k.begin_pass(search, 0);
    for (int place = lane_index(); place - lane_index() < count; place += kWarpSize) {
      const int target = place < count ? shared.entries[query][place] : kNotFound;
      const float distance = measure(queries, first + query, targets, target, staged);
      // An infinite distance counts only if it comes from an overflow.
      const bool is_valid =
          place < count && (distance < kInfinity<float> ||
                            is_finite(direction.targets.point(pair, target), targets.dims));
      top_k.offer(search, 0, is_valid ? distance : kNaN<float>, target);
    }
    top_k.store(search, 0, pair, first + query,
                search.needs_neighbor && direction.is_searched(pair, first + query));
  }
}

bool has_aligned_rows(const Clouds<float>& clouds) {
  return clouds.dims % 4 == 0 && reinterpret_cast<uintptr_t>(clouds.points) % sizeof(float4) == 0;
}

// It takes a few dozen blocks, with several tiles of targets each, to beat brute force.
bool shortlists_pay(const TopKSearch<float>& search) {
  const Clouds<float>& queries = search.direction.queries;
  const Clouds<float>& targets = search.direction.targets;
  return queries.dims > kMaxBvhDims && queries.slots() >= 4096 && queries.capacity >= kTile / 2 &&
         targets.capacity >= 4 * kTile;
}

}  // namespace

const bool* find_top_k(const Cuda& cuda, const TopKSearch<float>& search) {
  const Clouds<float>& queries = search.direction.queries;
  const Clouds<float>& targets = search.direction.targets;
  if (search.norm != Norm::kSquared || search.order != Order::kByDistance ||
      search.k > 2 * kWarpSize || targets.capacity > kMaxTargets || !has_aligned_rows(queries) ||
      !has_aligned_rows(targets) || !shortlists_pay(search) || running_architecture() < 80) {
    return nullptr;
  }
  const auto kernel = search.k <= kWarpSize ? top_k_by_shortlist<1> : top_k_by_shortlist<2>;
  const size_t bytes = Shared::bytes(queries.dims);
  if (bytes > static_cast<size_t>(max_dynamic_shared_bytes(kernel))) return nullptr;

  float* query_norms = rounded_norms(cuda, queries);
  const bool is_same = are_same(queries, targets) && queries.batch_indices == targets.batch_indices;
  const Both<float*> norms{query_norms, is_same ? query_norms : rounded_norms(cuda, targets)};
  bool* is_left = cuda.scratch.take<bool>(queries.slots());
  launch(cuda, kernel, Grid{queries.tiles(kTileBits), kThreads, 1, bytes}.dependent(), search,
         norms, is_left);
  return is_left;
}

}  // namespace pointops::half_products
