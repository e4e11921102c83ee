// How the CPU kernels are spread over threads. An IoU task owns some rows.

#include <optional>
#include <vector>

#include "ops/boxes/kept_tree_cpu.h"

#define POINTOPS_KERNELS "ops/boxes/boxes_simd.h"
#include "core/for_each_isa.h"

namespace pointops::boxes {
namespace {

constexpr int kCostToPrepare = 200;

// Calls `body(columns, begin, end)` in parallel, for ranges that cover the rows of all scenes.
template <typename T, typename Body>
void for_each_row_range(Cpu cpu, const Pairs<T>& pairs, Body body) {
  constexpr int kRowsPerTask = 64;
  const BoxList<T> columns(pairs.all_columns(), cpu.scratch);
  parallel_for(pairs.all_columns(), kCostToPrepare,
               [&](int64_t column) { columns.set(column, pairs.prepared(pairs.b, column)); });
  const auto rows = static_cast<int>(pairs.all_rows());
  const int64_t cost = int64_t{kRowsPerTask} * (pairs.columns + kCostToPrepare);
  parallel_for(ceil_div(rows, kRowsPerTask), cost, [&](int64_t task) {
    const int begin = static_cast<int>(task) * kRowsPerTask;
    body(columns, begin, std::min(begin + kRowsPerTask, rows));
  });
}

// Each chunk of candidates is compared in parallel with the boxes kept from earlier chunks, and
// then in order with those kept from its own. The kept boxes are in a plain list while they are
// few, and after that in a tree.
template <typename T>
void suppress_in_scene(const Nms<T>& nms, int scene) {
  constexpr int kChunkSize = 256;
  constexpr int kMaxListed = 4096;
  Scratch scratch;
  const int capacity = std::min(nms.max_keep, nms.count);
  const KeptList<T> list(std::min(capacity, kMaxListed + kChunkSize), scratch);
  std::vector<Detection<T>> listed;
  std::optional<KeptTree<T>> tree;
  auto* chunk = scratch.take<Detection<T>>(std::min(kChunkSize, nms.count));

  const auto stays = [&](const Detection<T>& candidate, int first_listed, bool searches_tree) {
    const auto suppress = [&](const KeptList<T>& kept, int begin, int end) {
      return POINTOPS_CURRENT_ISA(
          is_suppressed(candidate, kept.boxes, kept.labels, begin, end, nms.threshold));
    };
    if (candidate.index < 0) return false;
    return searches_tree ? !tree->any_near(Bounds<T>::of(candidate.footprint), suppress)
                         : !suppress(list, first_listed, static_cast<int>(listed.size()));
  };

  int count = 0;
  for (int start = 0; start < nms.count && count < capacity; start += kChunkSize) {
    if (count > kMaxListed) {
      if (!tree) tree.emplace(nms, scene, scratch);
      for (const Detection<T>& kept : listed) tree->insert(kept);
      listed.clear();
    }
    const int size = std::min(kChunkSize, nms.count - start);
    parallel_for(size, kCostToPrepare + std::min(count, kMaxListed), [&](int64_t i) {
      chunk[i] = nms.detection(scene, nms.order[int64_t{scene} * nms.count + start + i]);
      if (!stays(chunk[i], 0, tree.has_value())) chunk[i].index = -1;
    });
    const auto earlier = static_cast<int>(listed.size());
    for (int i = 0; i < size && count < capacity; ++i) {
      if (!stays(chunk[i], earlier, false)) continue;
      list.set(static_cast<int>(listed.size()), chunk[i]);
      listed.push_back(chunk[i]);
      nms.keep[int64_t{scene} * nms.max_keep + count++] = chunk[i].index;
    }
  }
  nms.counts[scene] = count;
}

}  // namespace

template <typename T>
void write_ious(Cpu cpu, const Pairs<T>& pairs, T* ious) {
  for_each_row_range(cpu, pairs, [&](const BoxList<T>& columns, int begin, int end) {
    POINTOPS_CURRENT_ISA(write_rows(pairs, columns, begin, end, ious));
  });
}

template <typename T>
void iou_backward(Cpu cpu, const IouBackward<T>& args) {
  for_each_row_range(cpu, args.pairs, [&](const BoxList<T>& columns, int begin, int end) {
    POINTOPS_CURRENT_ISA(write_gradients(args, columns, begin, end));
  });
}

template <typename T>
void suppress(Cpu /*cpu*/, const Nms<T>& nms) {
  parallel_for_outer(nms.scenes, int64_t{nms.count} * kCostToPrepare,
                     [&](int64_t scene) { suppress_in_scene(nms, static_cast<int>(scene)); });
}

template void write_ious(Cpu, const Pairs<float>&, float*);
template void write_ious(Cpu, const Pairs<double>&, double*);
template void iou_backward(Cpu, const IouBackward<float>&);
template void iou_backward(Cpu, const IouBackward<double>&);
template void suppress(Cpu, const Nms<float>&);
template void suppress(Cpu, const Nms<double>&);

}  // namespace pointops::boxes
