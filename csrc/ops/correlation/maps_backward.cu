// The gradients of both maps, with no volume.
//
// A block first turns its samples' gradients into those of the windows' cells. Then a lane keeps a
// few channels of its patch's 16 pixels in registers, with their gradients, while the warp goes
// through the cells of each area. A cell's gradient is summed over the patch before its atomic add.

#include "ops/correlation/tile.cuh"

namespace pointops::correlation {
namespace {

template <typename F, int kCount>
struct alignas(kCount * sizeof(F)) Values {
  F at[kCount];
};

template <typename A, int kCount>
__device__ void add_to(A* sums, const Values<A, kCount>& values) {
#if __CUDA_ARCH__ >= 900
  if constexpr (std::is_same_v<A, float>) {
    atomicAdd(reinterpret_cast<float4*>(sums), reinterpret_cast<const float4&>(values));
  } else
#endif
  {
#pragma unroll
    for (int k = 0; k < kCount; ++k) atomicAdd(sums + k, values.at[k]);
  }
}

template <typename F, typename A>
__device__ void write_cell_grads(const Tile<A>& tile, const F* grad, A scale) {
  const Lookup& lookup = tile.lookup;
  const F* own = grad + lookup.sample(tile.pair, tile.level_number, tile.first_i, tile.first_j,
                                      tile.pixel(tile.own()));
  const auto grad_of = [&](int i, int j) {
    const bool exists = i >= 0 && j >= 0 && i < tile.columns - 1 && j < tile.rows - 1;
    return exists ? static_cast<A>(own[(i * lookup.side() + j) * lookup.pixels()]) : 0;
  };
  for (int i = threadIdx.x / kTilePixels; i < tile.columns; i += kThreadsPerPixel) {
    A column[kPartSide + 1];
#pragma unroll
    for (int j = 0; j <= kPartSide; ++j) column[j] = tile.spot.cell_grad(i, j, grad_of) * scale;
#pragma unroll
    for (int j = 0; j <= kPartSide; ++j) {
      if (j < tile.rows) tile.window(tile.own())[j * tile.columns + i] = column[j];
    }
  }
}

template <typename F>
class PatchGrads {
  using A = Accumulator<F>;
  static constexpr int kSlab = Maps<F>::kSlab;
  static constexpr int kCellsAtOnce = 4;  // Reads in flight.

 public:
  static constexpr int kChannels = sizeof(float4) / sizeof(A);  // For each lane.

  // The weight of each pixel on each of 32 cells, and where those are.
  struct Staged {
    Values<A, kChannels> weights[kPatchPixels / kChannels][kWarpSize];
    int cells[kWarpSize];
  };

  // Lanes past the last channel repeat the first, and write nothing.
  __device__ PatchGrads(const Tile<A>& tile, const Maps<F>& maps, const MapGrads<F>& grads,
                        int channel, Staged& staged)
      : tile_(tile),
        maps_(maps),
        grads_(grads),
        staged_(staged),
        writes_(channel < maps.slabs * kSlab) {
    if (!writes_) channel = 0;
    first_ = maps.first_offset(tile.pair) + channel / kSlab * maps.pixels * kSlab + channel % kSlab;
    second_ = maps.second_offset(tile.pair) +
              (channel / kSlab * maps.cells + tile.level.start) * kSlab + channel % kSlab;
#pragma unroll
    for (int p = 0; p < kPatchPixels; ++p)
      pixels_[p] = widened(read(maps.first + offset_of_pixel(p)));
  }

  __device__ void add(const Area& area) {
    for (int first = 0; first < area.count; first += kWarpSize) {
      stage(area, area.cell(first + lane_index()));
      const int count = min(kWarpSize, area.count - first);
      for (int i = 0; i < count; i += kCellsAtOnce) {
        Values<F, kChannels> cells[kCellsAtOnce];
#pragma unroll
        for (int c = 0; c < kCellsAtOnce; ++c)
          cells[c] = read(maps_.second + offset_of_cell(i + c));
#pragma unroll
        for (int c = 0; c < kCellsAtOnce; ++c) {
          if (i + c < count) add_cell(i + c, widened(cells[c]));
        }
      }
    }
  }

  __device__ void finish() const {
#pragma unroll
    for (int p = 0; p < kPatchPixels; ++p) {
      if (writes_ && tile_.exists(tile_.in_patch(p)))
        add_to(grads_.first + offset_of_pixel(p), sums_[p]);
    }
  }

 private:
  __device__ int64_t offset_of_pixel(int p) const {
    return first_ + int64_t{tile_.pixel(tile_.in_patch(p))} * kSlab;
  }
  __device__ int64_t offset_of_cell(int i) const {
    return second_ + int64_t{staged_.cells[i]} * kSlab;
  }

  __device__ static Values<F, kChannels> read(const F* from) {
    return *reinterpret_cast<const Values<F, kChannels>*>(from);
  }

  __device__ static Values<A, kChannels> widened(Values<F, kChannels> values) {
    Values<A, kChannels> wide;
#pragma unroll
    for (int k = 0; k < kChannels; ++k) wide.at[k] = values.at[k];
    return wide;
  }

  __device__ void stage(const Area& area, int2 cell) {
    __syncwarp();
    staged_.cells[lane_index()] = cell.y * tile_.level.width + cell.x;
#pragma unroll
    for (int p = 0; p < kPatchPixels; ++p) {
      const int member = tile_.in_patch(p);
      const auto place = tile_.place(cell, tile_.corner(member));
      staged_.weights[p / kChannels][lane_index()].at[p % kChannels] =
          place.inside && (area.pixels >> p & 1) ? tile_.window(member)[place.index] : 0;
    }
    __syncwarp();
  }

  __device__ void add_cell(int i, Values<A, kChannels> cell) {
    Values<A, kChannels> sum = {};
#pragma unroll
    for (int group = 0; group < kPatchPixels / kChannels; ++group) {
      const Values<A, kChannels> weights = staged_.weights[group][i];
#pragma unroll
      for (int w = 0; w < kChannels; ++w) {
        const int p = group * kChannels + w;
#pragma unroll
        for (int k = 0; k < kChannels; ++k) {
          sum.at[k] += weights.at[w] * pixels_[p].at[k];
          sums_[p].at[k] += weights.at[w] * cell.at[k];
        }
      }
    }
    if (writes_) add_to(grads_.second + offset_of_cell(i), sum);
  }

  const Tile<A>& tile_;
  const Maps<F>& maps_;
  const MapGrads<F>& grads_;
  Staged& staged_;
  const bool writes_;
  int64_t first_, second_;  // This lane's channels in either map.
  Values<A, kChannels> pixels_[kPatchPixels];
  Values<A, kChannels> sums_[kPatchPixels] = {};
};

template <typename F>
__global__ void __launch_bounds__(kThreads)
    add_tile_grads(const __grid_constant__ Lookup lookup, const __grid_constant__ Maps<F> maps,
                   const __grid_constant__ MapGrads<F> grads) {
  using Patch = PatchGrads<F>;
  __shared__ typename Patch::Staged staged[kWarps];
  const Tile<Accumulator<F>> tile(lookup);
  write_cell_grads(tile, grads.grad, maps.scale);
  __syncthreads();
  for (int first = 0; first < maps.slabs * Maps<F>::kSlab; first += kWarpSize * Patch::kChannels) {
    Patch patch(tile, maps, grads, first + lane_index() * Patch::kChannels, staged[warp_index()]);
    tile.for_each_area([&](const Area& area) { patch.add(area); });
    patch.finish();
  }
}

}  // namespace

template <typename F>
void maps_backward(const Cuda& cuda, const Lookup& lookup, const Maps<F>& maps,
                   const MapGrads<F>& grads) {
  launch(cuda, add_tile_grads<F>, Tile<Accumulator<F>>::grid(lookup), lookup, maps, grads);
}

#define INSTANTIATE(F) \
  template void maps_backward(const Cuda&, const Lookup&, const Maps<F>&, const MapGrads<F>&);
POINTOPS_FOR_EACH_FEATURE_TYPE(INSTANTIATE)

}  // namespace pointops::correlation
