// The kernels of pointnet2.h.

#include "core/launch.cuh"
#include "ops/norm/mlp/pointnet2.h"

namespace pointops::norm {
namespace {

// A thread owns a slot.
__global__ void fill_slots(const Balls job, int count) {
  if (thread_index() >= count) return;
  const int slot = static_cast<int>(thread_index()), ball = slot / job.slots;
  const int point = static_cast<int>(
      job.idx[slot] >= 0 ? job.idx[slot] : larger<int64_t>(job.idx[ball * job.slots], 0));
  const float* xyz = job.xyz + (int64_t{ball / job.centres} * job.points + point) * 3;
  const float* middle = job.middle + int64_t{ball} * 3;
  const float3 offset{xyz[0] - middle[0], xyz[1] - middle[1], xyz[2] - middle[2]};
  job.filled[slot] = point;
  reinterpret_cast<float3*>(job.offsets)[slot] = offset;
}

// A thread owns a query.
__global__ void weigh_queries(int64_t queries, float3* distances, longlong3* idx, float least_sum) {
  constexpr float kNearest = 1e-8F;  // What PointNet++ adds to a distance.
  const int64_t query = thread_index();
  if (query >= queries) return;
  const auto closeness = [](float squared, long long point) {
    return point < 0 ? 0 : 1 / (sqrtf(squared) + kNearest);
  };
  const auto [i, j, k] = idx[query];
  const float3 squares = distances[query];
  const float a = closeness(squares.x, i), b = closeness(squares.y, j), c = closeness(squares.z, k);
  const float sum = a + b + c < least_sum ? least_sum : a + b + c;
  distances[query] = {a / sum, b / sum, c / sum};
  idx[query] = {larger(i, 0LL), larger(j, 0LL), larger(k, 0LL)};
}

constexpr int kSide = 64;
constexpr int kTileThreads = 256;

// A block owns a square tile of one matrix.
template <typename T>
__global__ void transpose_tiles(const Transposition job, unsigned across, unsigned down) {
  constexpr int kLanes = kTileThreads / kSide;
  __shared__ T tile[kSide][kSide + 4 / sizeof(T)];
  const int64_t matrix = blockIdx.x / across / down;
  const int64_t top = int64_t{blockIdx.x / across % down} * kSide,
                left = int64_t{blockIdx.x % across} * kSide;
  const int fast = threadIdx.x % kSide, lane = threadIdx.x / kSide;
  const T* source =
      static_cast<const T*>(job.source) + matrix * job.source_stride + top * job.columns + left;
  T* result = static_cast<T*>(job.result) + matrix * job.result_stride + left * job.rows + top;
  T values[kSide / kLanes];
#pragma unroll
  for (int i = 0; i < kSide / kLanes; ++i) {
    const int row = lane + i * kLanes;
    values[i] =
        top + row < job.rows && left + fast < job.columns ? source[row * job.columns + fast] : 0;
  }
#pragma unroll
  for (int i = 0; i < kSide / kLanes; ++i) tile[lane + i * kLanes][fast] = values[i];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kSide / kLanes; ++i) {
    const int column = lane + i * kLanes;
    if (left + column < job.columns && top + fast < job.rows)
      result[column * job.rows + fast] = tile[fast][column];
  }
}

}  // namespace

void fill_balls(const Cuda& cuda, const Balls& job) {
  const int count = job.clouds * job.centres * job.slots;
  launch(cuda, fill_slots, thread_per_item(count), job, count);
}

void weigh_three(const Cuda& cuda, int64_t queries, float* distances, int64_t* idx,
                 float least_sum) {
  launch(cuda, weigh_queries, thread_per_item(queries), queries,
         reinterpret_cast<float3*>(distances), reinterpret_cast<longlong3*>(idx), least_sum);
}

void transpose_matrices(const Cuda& cuda, const Transposition& job) {
  const int64_t across = ceil_div(job.columns, kSide), down = ceil_div(job.rows, kSide);
  launch(cuda, job.element_bytes == 2 ? transpose_tiles<uint16_t> : transpose_tiles<uint32_t>,
         Grid{job.matrices * across * down, kTileThreads}, job, static_cast<unsigned>(across),
         static_cast<unsigned>(down));
}

}  // namespace pointops::norm
