// Sorts the picks of the rounds into the order of one-at-a-time sampling.
//
// This is a merge sort by ranking: a thread finds its pick's place among eight sorted runs by
// binary searches. Only the GPU knows how many picks there are, and CUB's segmented sorts would
// either wait for that number or give a whole cloud one block.

#include "ops/sampling/sampling.cuh"

namespace pointops::sampling {
namespace {

constexpr int kTileBits = 8;
constexpr int kRunsAtOnceBits = 3;
constexpr int kRunsAtOnce = 1 << kRunsAtOnceBits;

// Merges runs of 2^run_bits picks. The pass that leaves a cloud one run stores the results.
template <typename T>
__global__ void merge_runs(const __grid_constant__ Sampling<T> sampling, const int* pick_counts,
                           const Rank<T>* from, Rank<T>* to, int run_bits) {
  wait_for_prior_grid();
  const CloudTile tile = sampling.clouds.tile(blockIdx.x, kTileBits);
  const unsigned count = pick_counts[tile.cloud];
  const unsigned position = tile.first + threadIdx.x;
  const unsigned run_size = 1U << run_bits;
  if (position >= count || (run_bits > 0 && count <= run_size)) return;

  const unsigned first = position >> run_bits >> kRunsAtOnceBits << kRunsAtOnceBits << run_bits;
  const int64_t first_slot = sampling.clouds.slot(tile.cloud, 0);
  const Rank<T>* runs = from + first_slot + first;
  const unsigned size = smaller<int64_t>(count - first, int64_t{kRunsAtOnce} << run_bits);
  const Rank<T> own = runs[position - first];

  // The eight searches advance together, so that their loads overlap.
  unsigned above[kRunsAtOnce] = {};
  const auto advance = [&](unsigned step) {
#pragma unroll
    for (int run = 0; run < kRunsAtOnce; ++run) {
      const uint64_t probe = (uint64_t{unsigned(run)} << run_bits) + above[run] + step - 1;
      if ((probe < size ? runs[probe] : Rank<T>::last()).is_above(own)) above[run] += step;
    }
  };
  for (unsigned step = run_size / 2; step > 0; step /= 2) advance(step);
  advance(1);
  int place = first;
#pragma unroll
  for (const unsigned in_run : above) place += in_run;

  if (size < count) {
    to[first_slot + place] = own;
  } else if (place + 1 < sampling.count(tile.cloud)) {
    sampling.store(tile.cloud, place + 1, own.index, own.distance);
  }
}

}  // namespace

template <typename T>
void store_by_rank(const Cuda& cuda, const Sampling<T>& sampling, Rank<T>* picks,
                   const int* pick_counts) {
  const Clouds<T>& clouds = sampling.clouds;
  Rank<T>* spare = cuda.scratch.take<Rank<T>>(clouds.slots());
  const Grid grid{clouds.tiles(kTileBits), 1 << kTileBits};
  for (int bits = 0; bits < ceil_log2(clouds.capacity); bits += kRunsAtOnceBits) {
    launch(cuda, merge_runs<T>, grid.dependent(), sampling, pick_counts, picks, spare, bits);
    std::swap(picks, spare);
  }
}

template void store_by_rank(const Cuda&, const Sampling<float>&, Rank<float>*, const int*);
template void store_by_rank(const Cuda&, const Sampling<double>&, Rank<double>*, const int*);

}  // namespace pointops::sampling
