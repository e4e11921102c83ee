// All iterations run in one cooperative launch, which ends early once nobody bids. A warp makes a
// bid, and a thread settles an object.

#include <cooperative_groups.h>

#include "core/launch.cuh"
#include "core/warp.cuh"
#include "ops/emd/msn/msn.h"

namespace pointops::msn {
namespace {

constexpr int kThreads = 256;

template <typename T>
struct alignas(4 * sizeof(T)) Object {
  T at[3];
  T price;
};

// Each array has an entry for every point of one side.
template <typename T>
struct State {
  Auction<T> auction;
  Object<T>* objects;
  int* owners;
  T* bids;  // Of the bidders.

  // For each object: an argmax key, with the highest bid in the upper half and the complement of
  // its bidder in the lower. 0 for no bid.
  unsigned long long* highest;
  int* iterations_with_bids;
};

template <typename T>
__device__ void bid(const State<T>& state, int64_t first, int bidder, int iteration) {
  const Auction<T>& auction = state.auction;
  const T* given = auction.x + (first + bidder) * 3;
  const T point[3] = {given[0], given[1], given[2]};
  Choice<T> choice;
#pragma unroll 8
  for (int i = lane_index(); i < auction.size; i += kWarpSize) {
    const Object<T> object = state.objects[first + i];
    const T squared = distance(point, object.at, 3);
    // Most objects are too far to matter, and are spared the square root. The factor covers
    // rounding.
    const T reach = choice.second * T(1.00001) - object.price;
    if (reach < 0 || !(squared <= reach * reach)) continue;
    choice.merge({sqrt(squared) + object.price, kInfinity<T>, i});
  }
  for (int step = 1; step < kWarpSize; step *= 2) choice.merge(shuffle_xor(choice, step));
  if (lane_index() > 0 || choice.object == kNobody) return;
  if (iteration == auction.iterations - 1) {
    auction.assignment[first + bidder] = choice.object;
    return;
  }
  const T amount = state.bids[first + bidder] = choice.bid(auction.epsilon);
  atomicMax(state.highest + first + choice.object,
            (unsigned long long)__float_as_uint(amount) << 32 | ~unsigned(bidder));
  *state.iterations_with_bids = iteration + 1;
}

template <typename T>
__device__ void settle(const State<T>& state, int slot) {
  const unsigned long long key = state.highest[slot];
  if (key == 0) return;
  const int object = slot % state.auction.size;
  const int winner = slot - object + ~unsigned(key);
  if (state.owners[slot] != kNobody) state.auction.assignment[state.owners[slot]] = kNobody;
  state.auction.assignment[winner] = object;
  state.owners[slot] = winner;
  state.objects[slot].price += state.bids[winner];
  state.highest[slot] = 0;
}

template <typename T>
__global__ void __launch_bounds__(kThreads) iterate(const __grid_constant__ State<T> state) {
  const Auction<T>& auction = state.auction;
  const int slots = auction.pairs * auction.size;
  const int threads = gridDim.x * kThreads;
  for (int slot = thread_index(); slot < slots; slot += threads) {
    const T* at = auction.y + int64_t{slot} * 3;
    state.objects[slot] = {{at[0], at[1], at[2]}, 0};
    state.owners[slot] = kNobody;
    state.highest[slot] = 0;
  }
  if (thread_index() == 0) *state.iterations_with_bids = 0;

  // A block's bidders are consecutive, so they mostly share a pair and find its objects in the
  // cache.
  const int share = ceil_div(slots, gridDim.x);
  const int begin = smaller<int64_t>(int64_t{share} * blockIdx.x, slots);
  const int end = min(begin + share, slots);
  for (int iteration = 0;; ++iteration) {
    cooperative_groups::this_grid().sync();
    // The warps take turns at the unassigned bidders. The last iteration assigns bidders while
    // other warps still count them, so there each warp takes a fixed share of all bidders.
    const bool is_last = iteration == auction.iterations - 1;
    int turn = 0;
    for (int start = begin; start < end; start += kWarpSize) {
      const int own = start + lane_index();
      const bool may_read = own < end && (!is_last || lane_index() % warp_count() == warp_index());
      for (unsigned lanes = ballot(may_read && auction.assignment[own] == kNobody); lanes != 0;) {
        const int slot = start + pop_lane(lanes);
        if (!is_last && turn++ % warp_count() != warp_index()) continue;
        bid(state, slot - slot % auction.size, slot % auction.size, iteration);
      }
    }
    cooperative_groups::this_grid().sync();
    if (*state.iterations_with_bids <= iteration) return;
    for (int slot = thread_index(); slot < slots; slot += threads) settle(state, slot);
  }
}

}  // namespace

template <typename T>
void run_auction(const Cuda& cuda, const Auction<T>& auction) {
  const int slots = auction.pairs * auction.size;
  Scratch& scratch = cuda.scratch;
  const State<T> state{auction,
                       scratch.take<Object<T>>(slots),
                       scratch.take<int>(slots),
                       scratch.take<T>(slots),
                       scratch.take<unsigned long long>(slots),
                       scratch.take<int>(1)};
  launch(cuda, iterate<T>, cooperative_grid(cuda, iterate<T>, ceil_div(slots, kWarpSize), kThreads),
         state);
}

template void run_auction(const Cuda&, const Auction<float>&);
template void run_auction(const Cuda&, const Auction<double>&);

}  // namespace pointops::msn
