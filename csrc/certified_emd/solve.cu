// A block is the team for one pair, from start to finish, and a warp makes a scan. The market lies
// in shared memory if it fits.

#include "certified_emd/pair.h"
#include "certified_emd/scan.cuh"
#include "common/launch.cuh"

namespace pointops::certified {
namespace {

class Block {
 public:
  __device__ Block() {
    if (threadIdx.x == 0) pushed(0) = 0;
    __syncthreads();
  }

  template <typename Body>
  __device__ int each(int count, Body body) {
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += blockDim.x) body(i);
    return end_step();
  }

  template <typename Body>
  __device__ int each_scan(int count, Body body) {
    // The shuffle shows the compiler that the warp stays together.
#pragma unroll 1
    for (int i = from_lane(warp_index(), 0); i < count; i += warp_count()) body(i);
    return end_step();
  }

  template <typename Term>
  __device__ static double sum(int count, Term term) {
    double total = 0;
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += blockDim.x) total += term(i);
    return block_sum(total);
  }

  template <typename R, int kDims>
  __device__ static Choice<R> choose(const Market<R, kDims>& market, int bidder, Taste<R> taste) {
    return Scan<R, kDims>(market, bidder).choose(taste);
  }

  template <typename R, int kDims, typename Visit>
  __device__ static void within(const Market<R, kDims>& market, int bidder, R limit, Visit visit) {
    Scan<R, kDims>(market, bidder).within(limit, visit);
  }

  __device__ static bool leads() { return lane_index() == 0; }

  __device__ void push(int* list, int item) { list[atomicAdd(&pushed(turn_), 1)] = item; }

  __device__ static void claim(uint32_t* word, uint32_t value) { atomicMax(word, value); }

  __device__ static bool collect(uint32_t* word, uint32_t value) {
    return atomicCAS(word, value, 0) == value;
  }

 private:
  // Three counters take turns, so that one barrier lets a step's be read and the next one cleared.
  __device__ static int& pushed(int turn) {
    __shared__ int counters[3];
    return counters[turn];
  }

  __device__ int end_step() {
    const int ended = turn_;
    turn_ = ended == 2 ? 0 : ended + 1;
    if (threadIdx.x == 0) pushed(turn_) = 0;
    __syncthreads();
    return pushed(ended);
  }

  int turn_ = 0;
};

template <typename T, typename R, int kDims, bool kInShared>
__global__ void __launch_bounds__(1024, 1)
    solve_pair(const __grid_constant__ Problem<T> problem, char* memory, int64_t bytes_per_pair) {
  extern __shared__ __align__(16) char shared[];
  if (!std::is_same_v<T, R> && !problem.needs_retry(blockIdx.x)) return;
  Block team;
  Pair<Block, T>(team, problem, blockIdx.x)
      .template solve<R, kDims>(kInShared ? shared : memory + blockIdx.x * bytes_per_pair);
}

// Few points keep a warp busy: each of them scans.
template <typename T>
Grid block_each(const Clouds<T>& clouds, size_t shared_bytes = 0) {
  return {clouds.count, threads_for(int64_t{4} * clouds.capacity), 1, shared_bytes};
}

template <typename R, int kDims, typename T>
void solve_in_global_memory(const Cuda& cuda, const Problem<T>& problem) {
  const Clouds<T>& x = problem.x.clouds;
  const int64_t bytes = Market<R, kDims>::bytes(x.capacity, x.dims);
  launch(cuda, solve_pair<T, R, kDims, false>, block_each(x), problem,
         cuda.scratch.take<char>(x.count * bytes), bytes);
}

template <int kDims>
void solve_with_float_prices(const Cuda& cuda, const Problem<float>& problem) {
  const Clouds<float>& x = problem.x.clouds;
  const int64_t bytes = Market<float, kDims>::bytes(x.capacity, x.dims);
  const auto kernel = solve_pair<float, float, kDims, true>;
  if (bytes > most_dynamic_shared_bytes(kernel))
    return solve_in_global_memory<float, kDims>(cuda, problem);
  launch(cuda, kernel, block_each(x, bytes), problem, nullptr, 0);
}

}  // namespace

template <typename T>
void solve(const Cuda& cuda, const Problem<T>& problem) {
  if constexpr (std::is_same_v<T, float>) {
    with_constant<3, 4, kAnyDims>(larger(problem.x.clouds.dims, 3), [&](auto dims) {
      solve_with_float_prices<decltype(dims)::value>(cuda, problem);
    });
  }
  solve_in_global_memory<double, kAnyDims>(cuda, problem);
}

template void solve(const Cuda&, const Problem<float>&);
template void solve(const Cuda&, const Problem<double>&);

}  // namespace pointops::certified
