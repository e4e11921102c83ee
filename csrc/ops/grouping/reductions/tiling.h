// How tiles.cuh divides positions and channels among blocks, and a block's tile among its teams.
#pragma once

#include "core/portable.h"

namespace pointops::grouping {

constexpr int kTileThreads = 256;
constexpr int kLargestTile = 2048;
constexpr int kShortestShare = kLargestTile / kTileThreads;

struct TileLimits {
  int columns;  // The most for a block, unless there are too few positions to keep it busy.
  int share;    // The longest.
  int step;     // A share is a multiple of this, which divides kShortestShare.
  int wave;     // The blocks that run at once.
};

struct Tiling {
  int packs;         // In a row.
  int columns;       // The packs of a row that one block owns.
  int column_tiles;  // Blocks for each tile.
  int teams;
  int share;  // Positions for each team.
  int tiles;
  int groups_to_clear;  // For each of the blocks that follow the tiles'.

  // Longer shares leave fewer carries. They are shortened only so that the last wave is full.
  Tiling(int positions, int packs_in_row, TileLimits limits) : packs(packs_in_row) {
    const int most_teams = ceil_div(positions, kShortestShare);
    column_tiles = ceil_div(packs, larger(limits.columns, kTileThreads / most_teams));
    columns = ceil_div(packs, column_tiles);
    teams = smaller(kTileThreads / columns, most_teams);

    const int longest = smaller(limits.share, kLargestTile / teams) / limits.step * limits.step;
    const int64_t fewest_tiles = ceil_div(positions, teams * longest);
    const int64_t blocks = round_up(fewest_tiles * column_tiles, limits.wave);
    const auto shares =
        static_cast<int>(smaller<int64_t>(blocks / column_tiles * teams, most_teams));
    share = larger(kShortestShare, round_up((positions - 1) / shares + 1, limits.step));
    tiles = ceil_div(positions, teams * share);

    constexpr int kMostGroups = 1024;
    constexpr int kMostPacks = 16 * kMostGroups;
    groups_to_clear = larger(1, smaller(kMostPacks / packs, kMostGroups));
  }
};

}  // namespace pointops::grouping
