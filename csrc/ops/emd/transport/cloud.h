// One cloud: its points as integer masses in k-d order, and the cells that stand for them.
//
// The k-d tree halves a node's AABB along its longest side, down to single points or duplicates.
// It is stored as a number for each boundary between two positions in the order: the squared
// diagonal of the node that was split there. Those shrink down the tree, so the boundaries above
// any threshold cut the order into nodes of about one size. These are the cells. Dense regions get
// many points to a cell and sparse ones few, and duplicates are never parted.
#pragma once

#include "ops/emd/transport/sites.h"

namespace pointops::transport {

struct Range {
  int begin, end;
};

struct Cloud {
  int length = 0;     // The points, those of no mass included. They come last in the order.
  int* order;         // For each position: the point's index.
  Mass* mass_before;  // The prefix sums of the points' masses.
  double* diagonals;  // For each position: the squared diagonal at the boundary before it.
  Sites points;       // Its size leaves out the points of no mass.

  Sites cells;          // Their centres of mass.
  int* first_point;     // For each cell, plus one entry for the end.
  double* variances;    // For each cell: the mean squared distance to its centre, times its mass.
  double variance = 0;  // The mean over all the mass.
  double threshold = kInfinity<double>;

  POINTOPS_INLINE Cloud(Arena& arena, int capacity, int dims)
      : order(arena.take<int>(capacity)),
        mass_before(arena.take<Mass>(capacity + 1)),
        diagonals(arena.take<double>(capacity)),
        points(arena, capacity, dims),
        cells(arena, capacity, dims),
        first_point(arena.take<int>(capacity + 1)),
        variances(arena.take<double>(capacity)) {}

  POINTOPS_INLINE Mass point_mass(int position) const {
    return mass_before[position + 1] - mass_before[position];
  }
  POINTOPS_INLINE Mass mass_before_cell(int cell) const { return mass_before[first_point[cell]]; }
  POINTOPS_INLINE Mass cell_mass(int cell) const {
    return mass_before_cell(cell + 1) - mass_before_cell(cell);
  }

  // Moves the indices for which `goes_first` holds to the front of a range of the order, stably,
  // and returns where the others begin.
  template <typename Group, typename Predicate>
  POINTOPS_INLINE int partition(Group group, Range range, Predicate goes_first) const {
    int* const others = first_point + range.begin;  // There are no cells yet.
    int middle = range.begin;
    for (int first = range.begin; first < range.end; first += group.size()) {
      const int position = first + group.lane();
      const int index = position < range.end ? order[position] : -1;
      const bool stays = index >= 0 && goes_first(index);
      const Scanned<int> staying = group.scan(int{stays});
      if (index >= 0) {
        const int place = middle + staying.before;
        *(stays ? order + place : others + (position - place)) = index;
      }
      middle += staying.total;
    }
    group.sync();
    for (int i = group.lane(); i < range.end - middle; i += group.size()) {
      order[middle + i] = others[i];
    }
    return middle;
  }

  // Puts a range of the order in k-d order. `coordinate(index, axis)` reads the input, and
  // `nodes` is two lists with room for half the points each.
  template <typename Team, typename Coordinate>
  POINTOPS_INLINE void sort(Team& team, Range range, Both<Range*> nodes,
                            Coordinate coordinate) const {
    const auto split = [&](auto group, Range node, Range* children) {
      double diagonal = 0;
      double low = 0;
      double high = 0;
      int longest = 0;
      for (int axis = 0; axis < points.dims; ++axis) {
        double least = kInfinity<double>;
        double most = -kInfinity<double>;
        for (int i = node.begin + group.lane(); i < node.end; i += group.size()) {
          least = smaller(least, coordinate(order[i], axis));
          most = larger(most, coordinate(order[i], axis));
        }
        least = group.min(least);
        most = group.max(most);
        diagonal += (most - least) * (most - least);
        if (most - least <= high - low) continue;
        low = least;
        high = most;
        longest = axis;
      }
      if (diagonal == 0) return;
      const int middle = partition(group, node, [&](int index) {
        const double value = coordinate(index, longest);
        return value <= (low + high) / 2 && value < high;  // The mean may round up to `high`.
      });
      if (group.lane() != 0) return;
      diagonals[middle] = diagonal;
      if (middle - node.begin > 1) children[team.count()] = {node.begin, middle};
      if (node.end - middle > 1) children[team.count()] = {middle, node.end};
    };
    team.for_each(1, [&](int /*only*/) { nodes[0][0] = range; });
    for (int count = range.end - range.begin > 1, turn = 0; count > 0; turn ^= 1) {
      count = team.for_each_group(
          count, [&](auto group, int i) { split(group, nodes[turn][i], nodes[turn ^ 1]); });
    }
  }

  // Splits cells until their variance is at most `limit`, and says whether any was split. The
  // potentials of new cells are left to the caller.
  template <typename Team>
  POINTOPS_NOINLINE bool refine(Team& team, double limit) {
    const int before = cells.size;
    while (variance > limit) {
      const double largest = team.max(
          points.size, [&](int i) { return diagonals[i] <= threshold ? diagonals[i] : 0.0; });
      if (largest == 0) break;
      // The variance is about proportional to the threshold.
      const double next = largest * larger(1 / 16.0, smaller(limit / variance, 0.8));
      cut(team, next < largest ? next : 0);  // A denormal number may not shrink.
    }
    return cells.size != before;
  }

  // Makes the cells of this threshold: one for infinity, and one for each distinct point for 0.
  template <typename Team>
  POINTOPS_NOINLINE void cut(Team& team, double new_threshold) {
    threshold = new_threshold;
    const auto starts_cell = [&](int i) { return i == 0 || diagonals[i] > threshold; };
    cells.size = static_cast<int>(team.prefix_sum(points.size, starts_cell, [&](int i, Mass cell) {
      if (starts_cell(i)) first_point[cell] = i;
      if (i == points.size - 1) first_point[cell + starts_cell(i)] = points.size;
    }));
    team.for_each_group(cells.size, [&](auto group, int cell) {
      const Range range{first_point[cell], first_point[cell + 1]};
      const auto mass = static_cast<double>(cell_mass(cell));
      double spread = 0;
      for (int axis = 0; axis < points.dims; ++axis) {
        // Offsets from the first point keep the centre of duplicates exact.
        const double origin = points.coordinate(range.begin, axis);
        double sum = 0;
        double squares = 0;
        for (int i = range.begin + group.lane(); i < range.end; i += group.size()) {
          const double offset = points.coordinate(i, axis) - origin;
          const double moment = static_cast<double>(point_mass(i)) * offset;
          sum += moment;
          squares += moment * offset;
        }
        sum = group.sum(sum);
        spread += larger(group.sum(squares) - sum * (sum / mass), 0.0);
        if (group.lane() == 0) cells.coordinate(cell, axis) = origin + sum / mass;
      }
      if (group.lane() == 0) variances[cell] = spread;
    });
    variance = team.sum(cells.size, [&](int cell) { return variances[cell]; }) /
               static_cast<double>(mass_before[points.size]);
  }
};

}  // namespace pointops::transport
