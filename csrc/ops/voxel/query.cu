// The query. A block's first warp plans 32 queries, a lane for each. Then a whole warp serves each,
// testing 32 points at a time; ballots keep the hits in scan order.

#include "core/launch.cuh"
#include "ops/voxel/scan.cuh"

namespace pointops::voxel {
namespace {

template <typename Grid, typename T>
struct Plan {
  Scan<Grid> scan;
  T centre[3];
};

template <typename Grid, typename T>
class Answer {
 public:
  __device__ Answer(const Grid& grid, const Query<T>& query, const Plan<Grid, T>& plan, int row)
      : grid_(grid),
        query_(query),
        plan_(plan),
        row_(row),
        idx_(query.idx + int64_t{row} * query.nsample) {}

  __device__ void take_first() {
    for_each_hit([&](unsigned hits, int point, T /*away*/) {
      if (count_ == 0) first_ = shuffle(point, lowest_bit(hits));
      const int place = count_ + rank_among(hits);
      if ((hits >> lane_index() & 1) && place < query_.nsample) idx_[place] = point;
      count_ = min(count_ + __popc(hits), query_.nsample);
      return count_ < query_.nsample;
    });
  }

  // Each scan finds the next 32, and keeps them sorted across the lanes.
  __device__ void take_nearest() {
    Hit last{-1, 0, 0};
    while (count_ < query_.nsample && last.point >= 0) {
      Hit own{kInfinity<T>, 0, -1};
      int seen = 0;
      const int wanted = min(kWarpSize, query_.nsample - count_);
      for_each_hit([&](unsigned hits, int point, T away) {
        const int order = seen + rank_among(hits);
        seen += __popc(hits);
        const bool is_new = away > last.away || (away == last.away && order > last.order);
        const T worst = shuffle(own.away, wanted - 1);
        for (hits &= ballot(is_new && away < worst); hits != 0;) {
          insert(own, Hit{away, order, point}.of_lane(pop_lane(hits)));
        }
        return true;
      });
      const bool keeps = own.point >= 0 && lane_index() < wanted;
      if (keeps) idx_[count_ + lane_index()] = own.point;
      if (count_ == 0) first_ = shuffle(own.point, 0);
      count_ += __popc(ballot(keeps));
      last = own.of_lane(wanted - 1);
    }
  }

  __device__ void finish() const {
    for (int i = count_ + lane_index(); i < query_.nsample; i += kWarpSize) idx_[i] = first_;
    if (lane_index() == 0) query_.count[row_] = count_;
  }

 private:
  struct Hit {
    T away;
    int order;  // Among the hits, in scan order.
    int point;

    __device__ Hit of_lane(int lane) const {
      return {shuffle(away, lane), shuffle(order, lane), shuffle(point, lane)};
    }
  };

  // `hit` comes later in the scan than all that the lanes hold, so it goes behind its equals.
  __device__ static void insert(Hit& own, const Hit& hit) {
    const Hit before = own.of_lane(max(lane_index() - 1, 0));
    if (own.away > hit.away) own = lane_index() > 0 && before.away > hit.away ? before : hit;
  }

  // Calls `take(lanes with a hit, point, squared distance)` until it returns false.
  template <typename Take>
  __device__ void for_each_hit(Take take) const {
    plan_.scan.run(grid_, query_.points, [&](int point) {
      const T away =
          point < 0 ? kNaN<T> : distance(plan_.centre, query_.xyz + int64_t{point} * 3, 3);
      const unsigned hits = ballot(away <= query_.squared_radius);
      return hits == 0 || take(hits, point, away);
    });
  }

  const Grid& grid_;
  const Query<T>& query_;
  const Plan<Grid, T> plan_;
  const int row_;
  int64_t* const idx_;
  int count_ = 0;
  int first_ = -1;
};

template <typename Grid, typename T, bool kNearest>
__global__ void __launch_bounds__(kQueryWarps* kWarpSize)
    answer(const __grid_constant__ Grid grid, const __grid_constant__ Query<T> query) {
  __shared__ Plan<Grid, T> plans[kWarpSize];
  wait_for_prior_grid();
  const int first = blockIdx.x * kWarpSize;
  const int count = min(kWarpSize, query.queries - first);
  if (threadIdx.x < count) {
    const int64_t row = first + threadIdx.x;
    const T* centre = query.new_xyz + row * 3;
    plans[threadIdx.x] = {Scan<Grid>::plan(grid, query.window(row, grid.shape)),
                          {centre[0], centre[1], centre[2]}};
  }
  __syncthreads();
  for (int i = uniform_warp_index(); i < count; i += kQueryWarps) {
    Answer<Grid, T> answer(grid, query, plans[i], first + i);
    kNearest ? answer.take_nearest() : answer.take_first();
    answer.finish();
  }
}

}  // namespace

template <typename Grid, typename T>
void query(const Cuda& cuda, const Grid& grid, const Query<T>& query) {
  launch(cuda, query.nearest ? answer<Grid, T, true> : answer<Grid, T, false>,
         pointops::Grid{ceil_div(query.queries, kWarpSize), kQueryWarps * kWarpSize}.dependent(),
         grid, query);
}

template void query(const Cuda&, const SparseGrid&, const Query<float>&);
template void query(const Cuda&, const SparseGrid&, const Query<double>&);
template void query(const Cuda&, const DenseGrid&, const Query<float>&);
template void query(const Cuda&, const DenseGrid&, const Query<double>&);

}  // namespace pointops::voxel
