// Threads take whole pairs if there are enough, and otherwise share the bidders of each pair.

#include <vector>

#include "ops/emd/msn/msn.h"

#define POINTOPS_KERNELS "ops/emd/msn/msn_simd.h"
#include "core/for_each_isa.h"

namespace pointops::msn {
namespace {

template <typename T>
void run_pair(const Auction<T>& auction, int64_t pair) {
  constexpr int kWidestVector = 16;
  const int size = auction.size;
  const T* x = auction.x + pair * size * 3;
  const T* y = auction.y + pair * size * 3;
  int64_t* assignment = auction.assignment + pair * size;
  const int64_t stride = round_up(size, kWidestVector);
  std::vector<T> objects(4 * stride, kNaN<T>);
  T* prices = objects.data() + 3 * stride;
  for (int64_t i = 0; i < int64_t{3} * size; ++i) objects[i % 3 * stride + i / 3] = y[i];
  std::fill_n(prices, size, 0);

  std::vector<int> owners(size, kNobody);
  std::vector<int> winners(size, kNobody);
  std::vector<Choice<T>> choices(size);
  std::vector<int> bidders;
  // As on CUDA, bids are compared in float32.
  const auto bid_of = [&](int bidder) {
    return static_cast<float>(choices[bidder].bid(auction.epsilon));
  };
  for (int iteration = 0; iteration < auction.iterations; ++iteration) {
    bidders.clear();
    for (int i = 0; i < size; ++i) {
      const bool can_bid = iteration == 0 || choices[i].object != kNobody;
      if (assignment[i] == kNobody && can_bid) bidders.push_back(i);
    }
    if (bidders.empty()) return;
    parallel_for(static_cast<int64_t>(bidders.size()), size, [&](int64_t i) {
      const int64_t bidder = bidders[i];
      choices[bidder] = POINTOPS_CURRENT_ISA(choose(x + 3 * bidder, objects.data(), stride));
    });
    for (const int bidder : bidders) {
      const int object = choices[bidder].object;
      if (iteration == auction.iterations - 1) {
        assignment[bidder] = object;
      } else if (object != kNobody &&
                 (winners[object] == kNobody || bid_of(bidder) > bid_of(winners[object]))) {
        winners[object] = bidder;
      }
    }
    for (const int bidder : bidders) {
      const int object = choices[bidder].object;
      if (object == kNobody || winners[object] != bidder) continue;
      if (owners[object] != kNobody) assignment[owners[object]] = kNobody;
      assignment[bidder] = object;
      owners[object] = std::exchange(winners[object], kNobody);
      prices[object] += choices[bidder].bid(auction.epsilon);
    }
  }
}

}  // namespace

template <typename T>
void run_auction(Cpu /*cpu*/, const Auction<T>& auction) {
  parallel_for_outer(auction.pairs, int64_t{auction.size} * auction.size,
                     [&](int64_t pair) { run_pair(auction, pair); });
}

template void run_auction(Cpu, const Auction<float>&);
template void run_auction(Cpu, const Auction<double>&);

}  // namespace pointops::msn
