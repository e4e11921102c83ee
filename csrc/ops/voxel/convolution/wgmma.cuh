// Hopper's matrix product, in which a warpgroup of four warps reads its operands from shared
// memory. Only files named *_sm90a.cu may include this.
#pragma once

#include "core/mma.cuh"
#include "ops/voxel/convolution/padded.cuh"
#include "ops/voxel/convolution/wgmma_ptx.cuh"

namespace pointops::sparse {

constexpr int kWarpgroupSize = 4 * kWarpSize;
constexpr int kPanelRowBytes = 128;

template <typename F>
constexpr int kPanelChannels = kPanelRowBytes / sizeof(F);

// Shows ordinary writes to shared memory to the tensor cores and the copy engine.
__device__ inline void fence_shared_writes() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// An operand: rows of 128 bytes, whose vectors are swizzled among the banks as `wgmma` expects.
template <int kRows>
struct alignas(1024) Panel {
  uint4 vectors[kRows][8];

  __device__ static int swizzle(int row, int vector) { return vector ^ row % 8; }

  __device__ uint4& at(int row, int vector) { return vectors[row][swizzle(row, vector)]; }
  __device__ uint4 at(int row, int vector) const { return vectors[row][swizzle(row, vector)]; }

  // Names a panel to `wgmma`. One that is transposed goes on in the panels that follow it.
  __device__ uint64_t descriptor() const {
    constexpr uint64_t kSwizzle128Bytes = 1, kToNextEightRows = 64, kToNextPanel = 8 * kRows;
    return kSwizzle128Bytes << 62 | kToNextEightRows << 32 | kToNextPanel << 16 |
           shared_address(this) >> 4;
  }
};

// A warp starts to copy 32 rows of a matrix into the panels' rows from `first_row`. Each quarter
// of the warp names its own in `rows`. Row -1, and the channels from `channels` on, become zeros.
template <int kPanels, int kRows, typename F>
__device__ void gather_rows(Panel<kRows>* panels, int first_row, const F* matrix,
                            unsigned row_bytes, int channels, const Pack<int, 8>& rows) {
  const int vector = lane_index() % 8;
  const int first = lane_index() / 8 * 8;
  const unsigned to = shared_address(&panels->vectors[first_row + first][vector]);
  const char* start = reinterpret_cast<const char*>(matrix + kVector<F> * vector);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const char* from = start + uint64_t{row_bytes} * unsigned(rows.values[i]);
    const unsigned swizzled = (to ^ i * sizeof(uint4)) + i * kPanelRowBytes;
#pragma unroll
    for (int p = 0; p < kPanels; ++p) {
      copy_async(swizzled + p * sizeof(*panels), from + p * kPanelRowBytes,
                 rows.values[i] >= 0 && kVector<F> * (8 * p + vector) < channels);
    }
  }
}

constexpr int kPanelSteps = 4;  // The instructions along a panel's rows.

// A lane's part of 64 x 32 floats, as the operand `a` of mma.cuh for each step.
struct FloatOperand {
  uint32_t words[kPanelSteps][4];
};

// A warpgroup's 64 x kColumns sums. Lane 4 * g + t of warp w has the rows 16 * w + g and eight
// more, and columns 2 * t and 2 * t + 1 of every eight. The products return when they are done;
// meanwhile the tensor cores serve another warpgroup.
template <typename Math, int kColumns>
class WarpgroupSums {
 public:
  __device__ static int row(int half) { return warp_index() % 4 * 16 + half * 8 + lane_group(); }
  __device__ float at(int half, int eight, int i) const { return values[4 * eight + 2 * half + i]; }

  // Adds a times the transpose of b. Floats pass through the registers, to be rounded or split. A
  // lane takes eight consecutive ones, so entry i of b's vector v must be channel 8 * i + v.
  __device__ void add_product(const Panel<64>& a, const Panel<kColumns>* b) {
    if constexpr (sizeof(Stored<Math>) == 2) {
      add_halves<false>(a.descriptor(), b->descriptor());
    } else {
      FloatOperand own;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int half = i % 2;
        const int step = i / 2 * 2;
        const uint4 four = a.at(row(half), 2 * lane_in_group() + i / 2);
        own.words[step][half] = four.x, own.words[step][half + 2] = four.y;
        own.words[step + 1][half] = four.z, own.words[step + 1][half + 2] = four.w;
      }
      add_product(own, b);
    }
  }

  // For TF32, b is rounded already. For full float32 a second panel has its remainders, and the
  // sums are made as in `mma`.
  __device__ void add_product(FloatOperand a, const Panel<kColumns>* b) {
    FloatOperand changed;
#pragma unroll
    for (int i = 0; i < 4 * kPanelSteps; ++i) {
      uint32_t& from = a.words[i / 4][i % 4];
      uint32_t& to = changed.words[i / 4][i % 4];
      to = std::is_same_v<Math, Tf32> ? round_to_tf32(from) : tf32_remainder(from);
      asm volatile("" : "+r"(from), "+r"(to));  // All must be ready before the first product.
    }
    if constexpr (std::is_same_v<Math, Tf32>) {
      begin();
      start_tf32(changed, b[0]);
      finish();
    } else {
      WarpgroupSums terms;
      terms.begin();
      terms.start_tf32(changed, b[0]);
      terms.start_tf32(a, b[1]);
      terms.start_tf32(a, b[0]);
      terms.finish();
#pragma unroll
      for (int i = 0; i < kColumns / 2; ++i) values[i] += terms.values[i];
    }
  }

  // Adds the transpose of a times b, whose panels lie side by side. For halves only.
  __device__ void add_transposed_product(const Panel<64>& a, const Panel<64>* b) {
    add_halves<true>(a.descriptor(), b->descriptor());
  }

 private:
  template <bool kTransposed>
  __device__ void add_halves(uint64_t a, uint64_t b) {
    constexpr int kVectors = kTransposed ? 16 * 8 : 2;  // Of a step.
    begin();
#pragma unroll
    for (int step = 0; step < kPanelSteps; ++step, a += kVectors, b += kVectors) {
      POINTOPS_HALVES(64, "%32, %33, 1, 1, 1, %34, %34")
      POINTOPS_HALVES(96, "%48, %49, 1, 1, 1, %50, %50")
      POINTOPS_HALVES(128, "%64, %65, 1, 1, 1, %66, %66")
      POINTOPS_HALVES(192, "%96, %97, 1, 1, 1, %98, %98")
      POINTOPS_HALVES(256, "%128, %129, 1, 1, 1, %130, %130")
    }
    finish();
  }

  __device__ void start_tf32(const FloatOperand& operand, const Panel<kColumns>& panel) {
#pragma unroll
    for (int step = 0; step < kPanelSteps; ++step) {
      const uint32_t* a = operand.words[step];
      const uint64_t b = panel.descriptor() + 2 * step;
      POINTOPS_TF32(64, "{%32, %33, %34, %35}, %36, 1, 1, 1")
      POINTOPS_TF32(96, "{%48, %49, %50, %51}, %52, 1, 1, 1")
      POINTOPS_TF32(128, "{%64, %65, %66, %67}, %68, 1, 1, 1")
    }
  }

  __device__ void begin() {
    pin_values();
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  }

  __device__ void finish() {
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin_values();
  }

  // Keeps the compiler from moving its own uses of the sums in among the products.
  __device__ void pin_values() {
#pragma unroll
    for (float& value : values) asm volatile("" : "+f"(value)::"memory");
  }

  float values[kColumns / 2] = {};
};

// Stores one half of a lane's sums of the weight's gradient, as row `out` of the block's tile.
template <typename F, int kIns>
__device__ void store_partial_sums(const PaddedPairs<F>& job, const PartialSums<F>& partial,
                                   int slot, TilePlace place, int out,
                                   const WarpgroupSums<F, kIns>& sums, int half) {
  out += place.first_out;
  float* row =
      partial.values + ((int64_t{slot} * job.groups + place.group) * job.outs + out) * job.ins;
#pragma unroll
  for (int eight = 0; eight < kIns / 8; ++eight) {
    const int in = place.first_in + 8 * eight + 2 * lane_in_group();
    if (out >= job.outs || in >= job.ins) break;
    store_pack(row + in, Pack<float, 2>{sums.at(half, eight, 0), sums.at(half, eight, 1)});
  }
}

}  // namespace pointops::sparse
