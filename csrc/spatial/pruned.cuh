// Nearest neighbours by walking a tree, in 2 to 4 dimensions.
//
// A warp owns one leaf of the queries' tree, a lane one query. The lanes walk the targets' tree
// together, near nodes first, and enter a node only if it could improve some lane's answer. While
// the warp chooses among a family of nodes, each lane also looks after one of those.
#pragma once

#include "spatial/tree.cuh"

namespace pointops::pruned {

constexpr int kWarps = 4;

// Up to this many queries, it is quicker for the whole warp to serve them one at a time.
constexpr int kFewQueries = 6;

template <typename T, int kDims, Norm kNorm>
class Walk {
  using Point = TreePoint<T, kDims>;
  using Node = TreeNode<T, kDims>;

  static constexpr int kVisited = std::numeric_limits<int>::max();

  struct Family {
    int first;    // The node of lane 0.
    bool wanted;  // Whether this lane's query has an interest in the family.
    T gap;        // From this lane's node to the box around the queries.
    int rank;     // That node's place in the order of visits, with the lane in the low bits.
  };

 public:
  __device__ Walk(const Trees<T, kDims>& targets, int cloud, const Point& query,
                  const Aabb<T, kDims>& query_box, Point* staged)
      : targets_(targets), cloud_(cloud), query_(query), query_box_(query_box), staged_(staged) {}

  __device__ Candidate<T> run() {
    Family above[TreeShape::kMaxLevels];
    int level = targets_.shape.top;
    Family family = open(level, 0, query_.usable());
    while (true) {
      const int child = take_next(family);
      if (child < 0) {
        if (level == targets_.shape.top) return best_;
        family = above[++level];
        continue;
      }
      const int node = family.first + child;
      const bool wanted = could_improve(targets_.nodes(cloud_, level)[node]) && family.wanted;
      const unsigned wanting = ballot(wanted);
      if (wanting == 0) continue;
      if (level == 0) {
        scan_leaf(node, wanting);
      } else {
        above[level--] = family;
        family = open(level, node, wanted);
      }
    }
  }

 private:
  __device__ void query_of(int lane, T (&point)[kDims]) const {
#pragma unroll
    for (int axis = 0; axis < kDims; ++axis) point[axis] = shuffle(query_.at[axis], lane);
  }

  // The farthest that any interested query still has to look.
  __device__ T radius(bool wanted) const { return warp_max_distance(wanted ? best_.distance : 0); }

  // Ranks the children of `parent` by their distance from the query that has the most to gain.
  __device__ Family open(int level, int parent, bool wanted) const {
    const int first = parent * kWarpSize;
    const int child = first + lane_index();
    const Node node =
        child < targets_.shape.width[level] ? targets_.nodes(cloud_, level)[child] : Node::empty();

    const T farthest = radius(wanted);
    const unsigned worst = ballot(wanted && best_.distance == farthest);
    const unsigned upper_half = worst >> 16 << 16;  // Mid-leaf, a query is near all the others.
    T focus[kDims];
    query_of(lowest_bit(upper_half != 0 ? upper_half : worst), focus);
    const float away = node.box.template distance_to<kNorm>(focus);
    const int rank = __float_as_int(away) & -kWarpSize | lane_index();
    const bool worthwhile = worst != 0 && node.lowest_index != kNotFound;
    return {first, wanted, node.box.template distance_to<kNorm>(query_box_),
            worthwhile ? rank : kVisited};
  }

  // The lane of the next node within reach, or -1.
  __device__ int take_next(Family& family) const {
    const int rank = warp_min(family.gap <= radius(family.wanted) ? family.rank : kVisited);
    if (rank == kVisited) return -1;
    if (family.rank == rank) family.rank = kVisited;
    return rank & (kWarpSize - 1);
  }

  __device__ bool could_improve(const Node node) const {
    return Candidate<T>{node.box.template distance_to<kNorm>(query_.at), node.lowest_index}.beats(
        best_);
  }

  __device__ void scan_leaf(int leaf, unsigned wanting) {
    const Point own = targets_.points(cloud_)[leaf * kWarpSize + lane_index()];
    if (__popc(wanting) <= kFewQueries) return scan_for_each(own, wanting);
    __syncwarp();
    staged_[lane_index()] = own;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kWarpSize; ++i) {
      const Point target = staged_[i];
      best_.keep_better({distance<kNorm>(query_.at, target.at, kDims), target.index});
    }
  }

  // Each lane measures from its own target to one query at a time.
  __device__ void scan_for_each(const Point& target, unsigned wanting) {
    auto found = Candidate<T>::none();
    while (wanting != 0) {
      const int lane = pop_lane(wanting);
      T query[kDims];
      query_of(lane, query);
      const T away = distance<kNorm>(query, target.at, kDims);
      const T least = warp_min_distance(away);
      const int index = warp_min(away == least ? target.index : kNotFound);
      if (lane == lane_index()) found = {least, index};
    }
    best_.keep_better(found);
  }

  const Trees<T, kDims>& targets_;
  const int cloud_;
  const Point query_;
  const Aabb<T, kDims> query_box_;
  Point* const staged_;
  Candidate<T> best_ = Candidate<T>::none();
};

template <typename T, int kDims, Norm kNorm>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    search_leaf(const __grid_constant__ NearestSearch<T> search,
                const __grid_constant__ Both<Trees<T, kDims>> forest, int tiles) {
  __shared__ TreePoint<T, kDims> staged[kWarps][kWarpSize];
  wait_for_prior_grid();
  const Trees<T, kDims>& queries = forest[blockIdx.y];
  const int pair = blockIdx.x / tiles;
  const int leaf = blockIdx.x % tiles * kWarps + uniform_warp_index();
  if (leaf >= queries.shape.width[0]) return;

  const Direction<T>& direction = search.directions[blockIdx.y];
  const int cloud = direction.queries.stored_index(pair);
  const auto query = queries.points(cloud)[leaf * kWarpSize + lane_index()];
  Walk<T, kDims, kNorm> walk(forest[1 - blockIdx.y], direction.targets.stored_index(pair), query,
                             queries.nodes(cloud, 0)[leaf].box, staged[warp_index()]);
  const Candidate<T> best = walk.run();
  if (query.index < direction.queries.capacity) direction.store_nearest(pair, query.index, best);
}

template <typename T, int kDims, Norm kNorm>
NearestSearcher<Cuda, T> prepare(const Cuda& cuda, const NearestSearch<T>& search) {
  const Direction<T>& forth = search.directions[0];
  const auto forest = build_trees<T, kDims>(cuda, forth.queries.stored(), forth.targets.stored());
  return [forest](const Cuda& later, const NearestSearch<T>& picked) {
    const int64_t pairs = picked.directions[0].queries.count;
    const int tiles = ceil_div(picked.largest_query(), kWarps * kWarpSize);
    launch(later, search_leaf<T, kDims, kNorm>,
           Grid{pairs * tiles, kWarps * kWarpSize, picked.direction_count}.dependent(), picked,
           forest, tiles);
  };
}

}  // namespace pointops::pruned
