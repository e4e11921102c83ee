// The product of wide layers on Hopper. Each multiprocessor keeps one block, which takes tile after
// tile. A step of its pipeline is one piece of one offset: the producers gather that piece of the
// tile's source rows, and the copy engine brings its weights. The tile's rows are cut into slabs of
// 64, and a slab sits out the offsets that only the others have. The producers start on the next
// tile while the consumers finish and store this one.

#include "ops/voxel/convolution/slab_tile.cuh"

namespace pointops::sparse {
namespace {

// Stores this lane's part of a row, which is one half of its sums.
template <typename T, typename Result, typename F>
__device__ void store_row(const PaddedProduct<F>& job, const Tiling& tiling, const Task& task,
                          const WarpgroupSums<typename T::Math, T::kChannels>& sums, int half,
                          Result* row) {
  const int first_out = task.channel_tile % tiling.tiles_per_group * T::kChannels;
#pragma unroll
  for (int own = 0; own < T::kChannels / 4; own += kVector<F>) {
    const int out = own / 8 * 32 + 8 * lane_in_group() + own % 8;
    Pack<float, kVector<F>> values = {};
    if (tiling.bias != nullptr && task.split == 0) {
      values = load_pack<kVector<F>>(tiling.bias + task.channel_tile * T::kChannels + out);
    }
#pragma unroll
    for (int c = 0; c < kVector<F>; ++c) values.values[c] += sums.at(half, (own + c) / 2, c % 2);
    if (first_out + out < job.outs) {
      store_pack(row + task.group * job.outs + first_out + out, values.template to<Result>());
    }
  }
}

// Consumer c has every other slab from c, so that both get a share of each offset.
template <typename T, typename F>
__device__ void consume(const PaddedProduct<F>& job, const Tiling& tiling,
                        typename T::Shared& shared, int consumer) {
  using Sums = WarpgroupSums<typename T::Math, T::kChannels>;
  wait_and_hold_next_grid();
  for (unsigned number = 0;;) {
    Step step = shared.steps[shared.pipeline.wait_for_operands(number)];
    if (step.task < 0) return;
    const Task task(tiling, step.task, T::kRows);
    int rows[T::kOwnSlabs][2];
#pragma unroll
    for (int i = 0; i < 2 * T::kOwnSlabs; ++i) {
      const int slab = i / 2 * kConsumers + consumer;
      rows[i / 2][i % 2] = row_at(job, task.first_row + slab * kSlabRows + Sums::row(i % 2));
    }
    Sums sums[T::kOwnSlabs];
    do {
      const int stage = shared.pipeline.wait_for_operands(number++);
      const auto& operands = shared.pipeline.stages[stage];
      step = shared.steps[stage];
      const unsigned slabs = shuffle(unsigned(step.slabs), 0);
#pragma unroll
      for (int i = 0; i < T::kOwnSlabs; ++i) {
        const int slab = i * kConsumers + consumer;
        if (slabs >> slab & 1) sums[i].add_product(operands.sources[slab], operands.weights);
      }
      shared.pipeline.release(stage);
    } while (!step.is_last);

    const int64_t width = job.weight.groups * job.outs;
#pragma unroll
    for (int i = 0; i < 2 * T::kOwnSlabs; ++i) {
      const int row = rows[i / 2][i % 2];
      if (row < 0) continue;
      if (tiling.splits == 1) {
        store_row<T>(job, tiling, task, sums[i / 2], i % 2, job.result + row * width);
      } else {
        float* partial = tiling.partial_sums + (int64_t{task.split} * job.table.rows + row) * width;
        store_row<T>(job, tiling, task, sums[i / 2], i % 2, partial);
      }
    }
  }
}

template <typename T>
__global__ void __launch_bounds__(kConsumerThreads + T::kRows, 1)
    multiply_slabs(const __grid_constant__ PaddedProduct<typename T::F> job,
                   const __grid_constant__ Tiling tiling) {
  extern __shared__ Panel<8> panels[];
  auto& shared = *reinterpret_cast<typename T::Shared*>(panels);
  shared.pipeline.init(T::kRows + 1);  // The leader also arrives with the weights.
  take_roles<T::kRows>([&](int consumer) { consume<T>(job, tiling, shared, consumer); },
                       [&](int warp) { Producer<T>(job, tiling, shared, warp).run(); });
}

template <typename T, typename F>
void run(const Cuda& cuda, const PaddedProduct<F>& job) {
  static_assert(sizeof(typename T::Shared) <= kSharedBytes);
  multiply_in_tiles<T>(cuda, job, {T::kRows, 1, 5, true}, [&](const Tiling& tiling) {
    const int64_t blocks =
        smaller<int64_t>(tiling.tiles * tiling.splits, multiprocessor_count(cuda));
    const Grid grid{blocks, kConsumerThreads + T::kRows, 1, sizeof(typename T::Shared)};
    launch(cuda, multiply_slabs<T>, grid.dependent(), job, tiling);
  });
}

}  // namespace

template <typename Math, typename F>
void multiply_on_hopper(const Cuda& cuda, const PaddedProduct<F>& job) {
  if (job.outs <= 64 || std::is_same_v<Math, float>) return run<SlabTile<Math, 64, 2>>(cuda, job);
  if constexpr (!std::is_same_v<Math, float>) {
    const int padded = round_up(job.outs, 128);
    if (round_up(job.outs, 96) < padded) return run<SlabTile<Math, 96, 2>>(cuda, job);
    if constexpr (sizeof(F) == 2) {
      if (padded % 256 == 0) return run<SlabTile<Math, 256, 1>>(cuda, job);
    }
    run<SlabTile<Math, 128, 2>>(cuda, job);
  }
}

#define INSTANTIATE(Math) \
  template void multiply_on_hopper<Math>(const Cuda&, const PaddedProduct<Stored<Math>>&);
INSTANTIATE(c10::Half) INSTANTIATE(c10::BFloat16) INSTANTIATE(Tf32) INSTANTIATE(float)

}  // namespace pointops::sparse
