// A spatial index of the boxes that NMS has kept, so that a candidate meets only those near it.
//
// It is a BVH whose shape is fixed in advance: all the scene's boxes are sorted along a Hilbert
// curve and dealt into leaves. A box enters its leaf only once it is kept, and the bounds grow with
// it, so suppressed boxes cost a search nothing. Node i has the children 2 i and 2 i + 1.
#pragma once

#include <algorithm>
#include <vector>

#include "ops/boxes/box_list_cpu.h"
#include "spatial/order/hilbert.h"

namespace pointops::boxes {

// Kept boxes with their labels.
template <typename T>
struct KeptList {
  BoxList<T> boxes;
  int64_t* labels;

  KeptList(int64_t capacity, Scratch& scratch)
      : boxes(capacity, scratch), labels(scratch.take<int64_t>(capacity)) {}

  void set(int index, const Detection<T>& detection) const {
    boxes.set(index, detection);
    labels[index] = detection.label;
  }
};

template <typename T>
class KeptTree {
 public:
  KeptTree(const Nms<T>& nms, int scene, Scratch& scratch)
      : list_(nms.count, scratch),
        first_leaf_(1 << ceil_log2(ceil_div(nms.count, kBoxesPerLeaf))),
        leaf_of_box_(nms.count),
        sizes_(first_leaf_),
        bounds_(size_t{2} * first_leaf_) {
    std::vector<T> centres(size_t{2} * nms.count);
    for (int64_t box = 0; box < nms.count; ++box) {
      std::copy_n(nms.values(scene, box), 2, &centres[2 * box]);
    }
    std::vector<int> order(nms.count);
    hilbert_order(Clouds<T>{centres.data(), nullptr, 1, nms.count, 2}, 0, order.data());
    for (int i = 0; i < nms.count; ++i) leaf_of_box_[order[i]] = i / kBoxesPerLeaf;
  }

  void insert(const Detection<T>& kept) {
    const int leaf = leaf_of_box_[kept.index];
    list_.set(leaf * kBoxesPerLeaf + sizes_[leaf]++, kept);
    const auto added = Bounds<T>::of(kept.footprint);
    for (int node = first_leaf_ + leaf; node > 0; node /= 2) bounds_[node].add(added);
  }

  // Whether `test(list, begin, end)` holds for the boxes of any leaf that touches `region`.
  template <typename Test>
  bool any_near(const Bounds<T>& region, const Test& test, int node = 1) const {
    if (!bounds_[node].touches(region)) return false;
    if (node < first_leaf_) {
      return any_near(region, test, 2 * node) || any_near(region, test, 2 * node + 1);
    }
    const int leaf = node - first_leaf_;
    return sizes_[leaf] > 0 &&
           test(list_, leaf * kBoxesPerLeaf, leaf * kBoxesPerLeaf + sizes_[leaf]);
  }

 private:
  static constexpr int kBoxesPerLeaf = 256;

  KeptList<T> list_;  // Each leaf has kBoxesPerLeaf places, and fills the first.
  int first_leaf_;    // The node of leaf 0.
  std::vector<int> leaf_of_box_;
  std::vector<int> sizes_;
  std::vector<Bounds<T>> bounds_;
};

}  // namespace pointops::boxes
