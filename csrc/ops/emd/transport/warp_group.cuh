// A group on CUDA. transport.h lists what a group does.
#pragma once

#include "ops/emd/transport/search.cuh"

namespace pointops::transport {

struct Warp {
  __device__ static int size() { return kWarpSize; }
  __device__ static int lane() { return lane_index(); }
  __device__ static void sync() { __syncwarp(); }

  template <typename T>
  __device__ static T min(T value) {
    return warp_min(value);
  }
  template <typename T>
  __device__ static T max(T value) {
    return warp_max(value);
  }
  template <typename T>
  __device__ static T sum(T value) {
    return warp_sum(value);
  }
  template <typename T>
  __device__ static Scanned<T> scan(T value) {
    const T through = warp_inclusive_scan(value);
    return {through - value, shuffle(through, kWarpSize - 1)};
  }

  // A bitonic sort in the form whose comparisons all point one way, which takes any count.
  __device__ static void sort(int* values, int count) {
    for (int run = 1; run < count; run *= 2) {
      for (int stride = run; stride > 0; stride /= 2) {
        for (int i = lane(); i < count; i += kWarpSize) {
          const int partner = i ^ (stride == run ? 2 * run - 1 : stride);
          if (partner < i || partner >= count) continue;
          const int one = values[i];
          const int other = values[partner];
          values[i] = smaller(one, other);
          values[partner] = larger(one, other);
        }
        sync();
      }
    }
  }

  __device__ static double search(const Sites& sites, const Query& query) {
    return SiteSearch(sites, query).run();
  }
};

}  // namespace pointops::transport
