// The shape of a search tree over an ordered cloud: a leaf bounds `fanout` points, a node on
// each higher level as many nodes of the level below, and the top level has no more than that.
#pragma once

#include "core/portable.h"

namespace pointops {

struct TreeShape {
  static constexpr int kMaxLevels = 8;  // Enough for 2^31 points at a fanout of 16.

  int top = 0;                 // The highest level; leaves are level 0.
  int width[kMaxLevels] = {};  // Nodes on each level.
  int start[kMaxLevels] = {};  // Where each level begins. Levels are padded to whole families.
  int nodes = 0;
  int points = 0;  // Padded to whole leaves.

  TreeShape(int capacity, int fanout) : points(round_up(capacity, fanout)) {
    for (int below = capacity;; below = width[top++]) {
      width[top] = ceil_div(below, fanout);
      start[top] = nodes;
      nodes += round_up(width[top], fanout);
      if (width[top] <= fanout) break;
    }
  }
};

}  // namespace pointops
