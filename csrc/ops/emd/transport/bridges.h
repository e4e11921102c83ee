// Arcs that stay in the graph although their reduced cost is high.
//
// A cell's best partners all lie near it, so the graph can lack an arc across a gap, such as that
// between two clusters or two rings of a scan. Mass then takes a detour, or finds no path at all.
// Once that has shown an arc to be needed, one of its ends remembers it until the cells are split
// again.
#pragma once

#include "ops/emd/transport/transport.h"

namespace pointops::transport {

// The last two partners that were added for one cell, or -1.
struct Bridges {
  int newer = -1;
  int older = -1;

  POINTOPS_INLINE void add(int partner) {
    if (partner < 0 || partner == newer) return;
    older = newer;
    newer = partner;
  }

  // Puts those that are not yet among the cell's candidates in place of the worst ones.
  POINTOPS_INLINE void merge_into(int* candidates, int count) const {
    const auto merge = [&](int partner, int other) {
      bool is_listed = partner < 0;
      for (int i = 0; i < count; ++i) is_listed |= candidates[i] == partner;
      if (is_listed) return;
      candidates[other >= 0 && candidates[count - 1] == other ? count - 2 : count - 1] = partner;
    };
    merge(newer, older);
    merge(older, newer);
  }
};

}  // namespace pointops::transport
