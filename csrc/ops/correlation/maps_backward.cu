// The gradients of both feature maps, without materialising the gradient of the volume.
//
// A thread block (see tile.cuh) first applies the adjoint of the interpolation, which gives the
// gradient G[pixel, cell] of each window cell, in shared memory. Two matrix products remain:
//
//   grad_first[pixel] += sum over cells of G[pixel, cell] * second[cell]
//   grad_second[cell] += sum over pixels of G[pixel, cell] * first[pixel]
//
// A warp computes both in one loop over the cells of its patch's rectangles. A lane keeps a few
// channels of the 16 pixels, and their gradients, in registers. Both sums end in atomic adds, so
// the last bits vary from run to run.

#include "ops/correlation/tile.cuh"

namespace pointops::correlation {
namespace {

template <typename F, int kCount>
struct alignas(kCount * sizeof(F)) Vector {
  F at[kCount];
};

template <typename A, int kCount>
__device__ void atomic_add(A* sums, const Vector<A, kCount>& values) {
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
  const F* sample_grads =
      grad + lookup.sample_offset(tile.pair, tile.level_number, tile.first_i, tile.first_j,
                                  tile.pixel(tile.thread_pixel()));
  const auto grad_of = [&](int i, int j) {
    const bool exists = i >= 0 && j >= 0 && i < tile.columns - 1 && j < tile.rows - 1;
    return exists ? static_cast<A>(sample_grads[(i * lookup.side() + j) * lookup.pixels()]) : 0;
  };
  for (int i = threadIdx.x / kTilePixels; i < tile.columns; i += kThreadsPerPixel) {
    A column[kSubwindowSide + 1];
#pragma unroll
    for (int j = 0; j <= kSubwindowSide; ++j)
      column[j] = tile.origin.cell_grad(i, j, grad_of) * scale;
#pragma unroll
    for (int j = 0; j <= kSubwindowSide; ++j) {
      if (j < tile.rows) tile.window(tile.thread_pixel())[j * tile.columns + i] = column[j];
    }
  }
}

// One warp's two products, for as many channels as its lanes hold at once.
template <typename F>
class PatchGrads {
  using A = Accumulator<F>;
  static constexpr int kBlockChannels = Maps<F>::kBlockChannels;
  static constexpr int kLoadsInFlight = 4;  // Cells that a lane loads before it uses any.

 public:
  static constexpr int kChannels = sizeof(float4) / sizeof(A);  // For each lane.

  // Half as many in float64, which keeps a block within Turing's 64 KB of shared memory.
  static constexpr int kStagedCells = kWarpSize * sizeof(float) / sizeof(A);

  // In shared memory: G for the patch's pixels and some cells, and those cells' indices in the
  // level.
  struct Staged {
    Vector<A, kChannels> weights[kPatchPixels / kChannels][kStagedCells];
    int cells[kStagedCells];
  };

  // Lanes past the last channel repeat the first, and write nothing.
  __device__ PatchGrads(const Tile<A>& tile, const Maps<F>& maps, const MapGrads<F>& grads,
                        int channel, Staged& staged)
      : tile_(tile),
        maps_(maps),
        grads_(grads),
        staged_(staged),
        writes_(channel < maps.channel_blocks * kBlockChannels) {
    if (!writes_) channel = 0;
    first_ = maps.first_offset(tile.pair) +
             channel / kBlockChannels * maps.pixels * kBlockChannels + channel % kBlockChannels;
    second_ = maps.second_offset(tile.pair) +
              (channel / kBlockChannels * maps.cells + tile.level.start) * kBlockChannels +
              channel % kBlockChannels;
#pragma unroll
    for (int p = 0; p < kPatchPixels; ++p)
      pixels_[p] = widened(read(maps.first + offset_of_pixel(p)));
  }

  __device__ void add(const CellRect& rect) {
    for (int first = 0; first < rect.count; first += kStagedCells) {
      __syncwarp();
      if (lane_index() < kStagedCells) stage(rect, rect.cell(first + lane_index()));
      __syncwarp();
      const int count = smaller(kStagedCells, rect.count - first);
      for (int i = 0; i < count; i += kLoadsInFlight) {
        Vector<F, kChannels> cells[kLoadsInFlight];
#pragma unroll
        for (int c = 0; c < kLoadsInFlight; ++c)
          cells[c] = read(maps_.second + offset_of_cell(i + c));
#pragma unroll
        for (int c = 0; c < kLoadsInFlight; ++c) {
          if (i + c < count) add_cell(i + c, widened(cells[c]));
        }
      }
    }
  }

  __device__ void finish() const {
#pragma unroll
    for (int p = 0; p < kPatchPixels; ++p) {
      if (writes_ && tile_.exists(tile_.from_patch(p)))
        atomic_add(grads_.first + offset_of_pixel(p), sums_[p]);
    }
  }

 private:
  __device__ int64_t offset_of_pixel(int p) const {
    return first_ + int64_t{tile_.pixel(tile_.from_patch(p))} * kBlockChannels;
  }
  __device__ int64_t offset_of_cell(int i) const {
    return second_ + int64_t{staged_.cells[i]} * kBlockChannels;
  }

  __device__ static Vector<F, kChannels> read(const F* from) {
    return *reinterpret_cast<const Vector<F, kChannels>*>(from);
  }

  __device__ static Vector<A, kChannels> widened(Vector<F, kChannels> values) {
    Vector<A, kChannels> wide;
#pragma unroll
    for (int k = 0; k < kChannels; ++k) wide.at[k] = values.at[k];
    return wide;
  }

  // Rectangles may overlap, so a pixel counts only in the one that it belongs to.
  __device__ void stage(const CellRect& rect, int2 cell) {
    staged_.cells[lane_index()] = cell.y * tile_.level.width + cell.x;
#pragma unroll
    for (int p = 0; p < kPatchPixels; ++p) {
      const int tile_pixel = tile_.from_patch(p);
      const auto located = tile_.locate(cell, tile_.corner(tile_pixel));
      staged_.weights[p / kChannels][lane_index()].at[p % kChannels] =
          located.inside && (rect.pixels >> p & 1) ? tile_.window(tile_pixel)[located.index] : 0;
    }
  }

  __device__ void add_cell(int i, Vector<A, kChannels> cell) {
    Vector<A, kChannels> sum = {};
#pragma unroll
    for (int group = 0; group < kPatchPixels / kChannels; ++group) {
      const Vector<A, kChannels> weights = staged_.weights[group][i];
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
    if (writes_) atomic_add(grads_.second + offset_of_cell(i), sum);
  }

  const Tile<A>& tile_;
  const Maps<F>& maps_;
  const MapGrads<F>& grads_;
  Staged& staged_;
  const bool writes_;
  int64_t first_, second_;  // The offsets of this lane's channels in either map.
  Vector<A, kChannels> pixels_[kPatchPixels];
  Vector<A, kChannels> sums_[kPatchPixels] = {};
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
  for (int first = 0; first < maps.channel_blocks * Maps<F>::kBlockChannels;
       first += kWarpSize * Patch::kChannels) {
    Patch patch(tile, maps, grads, first + lane_index() * Patch::kChannels, staged[warp_index()]);
    tile.for_each_rect([&](const CellRect& rect) { patch.add(rect); });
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
