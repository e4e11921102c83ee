// The voxel query on CUDA. A block takes 32 queries. Its first warp sets up their traversals, a
// lane for each. Then a whole warp runs each query, and tests 32 points at a time against the
// radius. A ballot compacts the hits, which keeps them in scan order.

#include "core/launch.cuh"
#include "ops/voxel/query/window_traversal.cuh"

namespace pointops::voxel {
namespace {

template <typename Grid, typename T>
struct QuerySetup {
  WindowTraversal<Grid> traversal;
  T centre[3];
};

// One warp's collector for one query. It writes that row of `idx` and `count`.
template <typename Grid, typename T>
class Collector {
 public:
  __device__ Collector(const Grid& grid, const Query<T>& query, const QuerySetup<Grid, T>& setup,
                       int row)
      : grid_(grid),
        query_(query),
        setup_(setup),
        row_(row),
        idx_(query.idx + int64_t{row} * query.nsample) {}

  __device__ void collect_first() {
    for_each_hit([&](unsigned hits, int point, T /*squared*/) {
      if (count_ == 0) first_ = shuffle(point, lowest_bit(hits));
      const int slot = count_ + rank_among(hits);
      if ((hits >> lane_index() & 1) && slot < query_.nsample) idx_[slot] = point;
      count_ = min(count_ + __popc(hits), query_.nsample);
      return count_ < query_.nsample;
    });
  }

  // Top-k selection by insertion into a sorted list, with one entry in each lane. For more than 32
  // samples it traverses the window again, and takes only hits that sort after the last one
  // written.
  __device__ void collect_nearest() {
    Hit last{-1, 0, 0};
    while (count_ < query_.nsample && last.point >= 0) {
      Hit own{kInfinity<T>, 0, -1};
      int seen = 0;
      const int wanted = min(kWarpSize, query_.nsample - count_);
      for_each_hit([&](unsigned hits, int point, T squared) {
        const int order = seen + rank_among(hits);
        seen += __popc(hits);
        const bool is_new =
            squared > last.squared || (squared == last.squared && order > last.order);
        const T worst = shuffle(own.squared, wanted - 1);
        for (hits &= ballot(is_new && squared < worst); hits != 0;) {
          insert(own, Hit{squared, order, point}.shuffled(pop_lane(hits)));
        }
        return true;
      });
      const bool keeps = own.point >= 0 && lane_index() < wanted;
      if (keeps) idx_[count_ + lane_index()] = own.point;
      if (count_ == 0) first_ = shuffle(own.point, 0);
      count_ += __popc(ballot(keeps));
      last = own.shuffled(wanted - 1);
    }
  }

  // Unused slots repeat the first hit.
  __device__ void finish() const {
    for (int i = count_ + lane_index(); i < query_.nsample; i += kWarpSize) idx_[i] = first_;
    if (lane_index() == 0) query_.count[row_] = count_;
  }

 private:
  struct Hit {
    T squared;
    int order;  // Its rank among the hits in scan order, which breaks ties.
    int point;

    __device__ Hit shuffled(int lane) const {
      return {shuffle(squared, lane), shuffle(order, lane), shuffle(point, lane)};
    }
  };

  // Inserts into the sorted list: farther entries move up a lane. `hit` is later in scan order than
  // all of them, so it goes after those at the same distance.
  __device__ static void insert(Hit& own, const Hit& hit) {
    const Hit before = own.shuffled(max(lane_index() - 1, 0));
    if (own.squared > hit.squared)
      own = lane_index() > 0 && before.squared > hit.squared ? before : hit;
  }

  // Calls `visit(ballot of the hits, point, squared distance)` until it returns false.
  template <typename Visit>
  __device__ void for_each_hit(Visit visit) const {
    setup_.traversal.for_each_point(grid_, query_.points, [&](int point) {
      const T squared =
          point < 0 ? kNaN<T> : distance(setup_.centre, query_.xyz + int64_t{point} * 3, 3);
      const unsigned hits = ballot(squared <= query_.squared_radius);
      return hits == 0 || visit(hits, point, squared);
    });
  }

  const Grid& grid_;
  const Query<T>& query_;
  const QuerySetup<Grid, T> setup_;
  const int row_;
  int64_t* const idx_;
  int count_ = 0;
  int first_ = -1;
};

template <typename Grid, typename T, bool kNearest>
__global__ void __launch_bounds__(kQueryWarps* kWarpSize)
    run_queries(const __grid_constant__ Grid grid, const __grid_constant__ Query<T> query) {
  __shared__ QuerySetup<Grid, T> setups[kWarpSize];
  wait_for_prior_grid();
  const int first = blockIdx.x * kWarpSize;
  const int count = min(kWarpSize, query.queries - first);
  if (threadIdx.x < count) {
    const int64_t row = first + threadIdx.x;
    const T* centre = query.new_xyz + row * 3;
    setups[threadIdx.x] = {WindowTraversal<Grid>::of(grid, query.window(row, grid.shape)),
                           {centre[0], centre[1], centre[2]}};
  }
  __syncthreads();
  for (int i = uniform_warp_index(); i < count; i += kQueryWarps) {
    Collector<Grid, T> collector(grid, query, setups[i], first + i);
    kNearest ? collector.collect_nearest() : collector.collect_first();
    collector.finish();
  }
}

}  // namespace

template <typename Grid, typename T>
void query(const Cuda& cuda, const Grid& grid, const Query<T>& query) {
  launch(cuda, query.nearest ? run_queries<Grid, T, true> : run_queries<Grid, T, false>,
         pointops::Grid{ceil_div(query.queries, kWarpSize), kQueryWarps * kWarpSize}.dependent(),
         grid, query);
}

template void query(const Cuda&, const SparseGrid&, const Query<float>&);
template void query(const Cuda&, const SparseGrid&, const Query<double>&);
template void query(const Cuda&, const SortedGrid&, const Query<float>&);
template void query(const Cuda&, const SortedGrid&, const Query<double>&);
template void query(const Cuda&, const DenseGrid&, const Query<float>&);
template void query(const Cuda&, const DenseGrid&, const Query<double>&);

}  // namespace pointops::voxel
