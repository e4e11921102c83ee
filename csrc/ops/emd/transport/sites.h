// Points with potentials, and the search among them.
//
// The value of a site for a query point is the cost between them minus the site's potential. The
// least value is the largest potential that the query can feasibly have: the c-transform. No cost
// matrix is stored. Sites lie in k-d order under a BVH with 32 children a node, and no value in a
// node is below the cost to its AABB minus its largest potential.
#pragma once

#include "core/aosoa.h"
#include "ops/emd/transport/transport.h"

namespace pointops::transport {

constexpr int kFanOut = kAosoaWidth;
constexpr int kLevels = 4;  // The sites are level 0.
static_assert(kFanOut * kFanOut * kFanOut * kFanOut >= kMaxPoints);

struct Sites {
  // Level 0 holds the coordinates, and the others an AABB's low corner and high corner. The last
  // field is the potential, or the largest one.
  Aosoa<double> levels[kLevels];
  int dims;
  int size = 0;

  POINTOPS_INLINE Sites(Arena& arena, int capacity, int dims) : dims(dims) {
    for (int level = 0; level < kLevels; ++level) {
      const int fields = (level == 0 ? dims : 2 * dims) + 1;
      levels[level] = {arena.take<double>(int64_t{round_up(capacity, kFanOut)} * fields), fields};
      capacity = ceil_div(capacity, kFanOut);
    }
  }

  POINTOPS_INLINE double& coordinate(int site, int axis) const { return levels[0](site, axis); }
  POINTOPS_INLINE double& potential(int site) const { return levels[0](site, dims); }

  POINTOPS_INLINE int count(int level) const { return ceil_shift(size, bits_for(kFanOut) * level); }

  // The lowest level that has at most 32 nodes, where a search starts.
  POINTOPS_INLINE int top_level() const {
    int level = 0;
    while (count(level) > kFanOut) ++level;
    return level;
  }

  // Brings the BVH up to date with the sites.
  template <typename Team>
  POINTOPS_NOINLINE void fit(Team& team) const {
    for (int level = 1; level <= top_level(); ++level) {
      const Aosoa<double> below = levels[level - 1];
      const Aosoa<double> nodes = levels[level];
      const int children = count(level - 1);
      team.for_each_group(count(level), [&](auto group, int node) {
        const int end = smaller(children, (node + 1) * kFanOut);
        for (int field = 0; field < nodes.fields; ++field) {
          const int from = level == 1 && field >= dims ? field - dims : field;
          const double sign = field < dims ? -1 : 1;
          double most = -kInfinity<double>;
          for (int child = node * kFanOut + group.lane(); child < end; child += group.size()) {
            most = larger(most, sign * below(child, from));
          }
          most = group.max(most);
          if (group.lane() == 0) nodes(node, field) = sign * most;
        }
      });
    }
  }
};

POINTOPS_INLINE double cost_between(const Sites& one, int i, const Sites& other, int j,
                                    bool squared) {
  const double* from = &one.coordinate(i, 0);
  const double* to = &other.coordinate(j, 0);
  double sum = 0;
  for (int64_t axis = 0; axis < one.dims; ++axis) {
    const double difference = from[axis * kFanOut] - to[axis * kFanOut];
    sum += difference * difference;
  }
  return squared ? sum : std::sqrt(sum);
}

constexpr int kMaxFound = 8;

// `group.search(sites, query)` returns the least value, and lists the sites of least rank.
struct Query {
  const double* point;  // Its coordinates lie 32 apart, as a site's do.
  bool squared;
  int count;   // How many sites to list: 1 to kMaxFound.
  int* found;  // Filled with -1 if there are too few. Null if they are not wanted.
  // Ranks are values plus noise up to this, so that queries with many ties list different sites.
  double noise;
  uint32_t seed;

  POINTOPS_INLINE double rank(double value, int site) const {
    constexpr uint32_t kGoldenRatio = 0x9E3779B9;
    uint32_t hash = (seed * kGoldenRatio + site) * kGoldenRatio;
    hash = (hash ^ hash >> 15) * kGoldenRatio;
    return value + noise * 0x1p-32 * hash;
  }
};

// Gives the sites of `own` from `begin` to `end` the largest potentials that `other` allows.
template <typename Team>
POINTOPS_NOINLINE void c_transform(Team& team, const Sites& own, int begin, int end,
                                   const Sites& other, bool squared) {
  other.fit(team);
  team.for_each_group(end - begin, [&](auto group, int i) {
    const double least =
        group.search(other, {&own.coordinate(begin + i, 0), squared, 1, nullptr, 0, 0});
    // The margin keeps the potentials feasible in spite of rounding.
    if (group.lane() == 0) own.potential(begin + i) = least - std::abs(least) * 0x1p-50;
  });
}

}  // namespace pointops::transport
