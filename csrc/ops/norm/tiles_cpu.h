// How the CPU's threads divide a tensor.
//
// A task owns a strip of channels in a part of the tensor, which it reads as spans of contiguous
// values. The same lane of every span has the same channel, so one vector loop serves any layout.
// The tasks depend only on the shape, so results do not depend on the number of threads.
#pragma once

#include <algorithm>
#include <vector>

#include "ops/norm/norm.h"

namespace pointops::norm {

constexpr int kMaxLanes = 512;

// Two sums of one channel.
struct SumPair {
  double first = 0, second = 0;
};

struct Tile {
  int first_channel, channels;
  int lanes;
  int lanes_per_channel;  // Side by side. The lanes may go round the channels several times.
  int split;
  int64_t begin, end;  // Of its spans.

  // Calls `body(lane, channel)` for each lane.
  template <typename Body>
  POINTOPS_INLINE void for_each_lane(Body body) const {
    for (int lane = 0, within = 0, channel = 0; lane < lanes; ++lane) {
      body(lane, first_channel + channel);
      if (++within < lanes_per_channel) continue;
      within = 0;
      if (++channel == channels) channel = 0;
    }
  }
};

class Tiles {
 public:
  // Narrow rows are joined into longer spans, unless `by_rows` is set. `cost` is for one value.
  Tiles(const Shape& shape, bool by_rows, int cost = 1) : shape_(shape), cost_(cost) {
    constexpr int kLongInner = 64;
    constexpr int kShortestSpan = 128;
    constexpr int kValuesPerTask = 1 << 15;
    constexpr int kMaxTasks = 256;
    if (shape.inner >= kLongInner) {
      lanes_per_channel_ = std::min(shape.inner, kMaxLanes / 2);
      spans_per_row_ = ceil_div(shape.inner, lanes_per_channel_);
    } else {
      lanes_per_channel_ = shape.inner;
      strip_channels_ = std::min(shape.channels, kMaxLanes / shape.inner);
      if (!by_rows) rows_per_span_ = std::max(1, kShortestSpan / (shape.channels * shape.inner));
    }
    strips_ = ceil_div(shape.channels, strip_channels_);
    spans_ = ceil_div(shape.outer, rows_per_span_) * spans_per_row_;
    const int64_t wanted = shape.outer * strip_channels_ * shape.inner * cost / kValuesPerTask;
    splits_ = static_cast<int>(
        std::clamp<int64_t>(wanted, 1, std::min<int64_t>(spans_, ceil_div(kMaxTasks, strips_))));
  }

  struct Span {
    int64_t row, offset;
    int lanes;
  };

  POINTOPS_INLINE Span span(const Tile& tile, int64_t number) const {
    const int64_t row_size = int64_t{shape_.channels} * shape_.inner;
    const int64_t start = int64_t{tile.first_channel} * shape_.inner;
    if (spans_per_row_ == 1) {
      const int64_t row = number * rows_per_span_;
      const int64_t left = (shape_.outer - row) * row_size;
      return {row, row * row_size + start, static_cast<int>(std::min<int64_t>(tile.lanes, left))};
    }
    const int64_t row = number / spans_per_row_;
    const int within = static_cast<int>(number % spans_per_row_) * tile.lanes;
    return {row, row * row_size + start + within, std::min(tile.lanes, shape_.inner - within)};
  }

  template <typename Body>
  void for_each(Body body) const {
    const int64_t tasks = int64_t{strips_} * splits_;
    const int64_t values = shape_.outer * shape_.channels * shape_.inner;
    parallel_for(tasks, values * cost_ / tasks, [&](int64_t task) {
      // Tasks that run together are in different rows, or they would fault on the same new pages.
      const int first = static_cast<int>(task / splits_) * strip_channels_;
      const int channels = std::min(strip_channels_, shape_.channels - first);
      const int split = static_cast<int>(task % splits_);
      body(Tile{first, channels, channels * lanes_per_channel_ * rows_per_span_, lanes_per_channel_,
                split, spans_ * split / splits_, spans_ * (split + 1) / splits_});
    });
  }

  // Calls `body(tile, sums)`, which adds to `sums[channel]`, and returns each channel's total.
  template <typename Body>
  std::vector<SumPair> sum(Body body) const {
    const size_t channels = shape_.channels;
    std::vector<SumPair> sums(splits_ * channels);
    for_each([&](const Tile& tile) { body(tile, &sums[tile.split * channels]); });
    for (int split = 1; split < splits_; ++split) {
      for (size_t channel = 0; channel < channels; ++channel) {
        sums[channel].first += sums[split * channels + channel].first;
        sums[channel].second += sums[split * channels + channel].second;
      }
    }
    sums.resize(channels);
    return sums;
  }

 private:
  Shape shape_;
  int cost_;
  int strip_channels_ = 1, lanes_per_channel_;
  int rows_per_span_ = 1, spans_per_row_ = 1;
  int strips_, splits_;
  int64_t spans_;
};

}  // namespace pointops::norm
