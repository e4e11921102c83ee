// What the kernels share: how threads divide a row of features, and how they read the indices.
//
// A thread owns one pack of a row: 16 bytes if the row divides into those, or else one channel.
// Neighbouring threads own neighbouring packs, across the ends of rows, so that accesses coalesce
// for any number of channels. Memory latency is the limit, so each kernel issues several loads
// before it uses the first.
#pragma once

#include "core/launch.cuh"
#include "ops/grouping/grouping.h"

namespace pointops::grouping {

// Divides by a multiplication and a shift (Granlund and Montgomery, 1994). The rounded-up inverse
// has enough bits to be exact for every int that is not negative.
class Divider {
 public:
  explicit Divider(int divisor)
      : shift_(31 + bits_for(divisor)), inverse_(ceil_div(int64_t{1} << shift_, divisor)) {}

  __device__ int quotient(int value) const {
    return static_cast<int>(uint64_t{inverse_} * static_cast<uint32_t>(value) >> shift_);
  }

 private:
  int shift_;
  uint32_t inverse_;
};

template <typename T, int kWidth>
struct alignas(smaller<size_t>(sizeof(T) * kWidth, kAlignment)) Pack {
  T values[kWidth];

  template <typename From>
  __device__ void add(const Pack<From, kWidth>& other, T weight = 1) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values[i] += weight * static_cast<T>(other.values[i]);
  }

  template <typename To>
  __device__ Pack<To, kWidth> to() const {
    Pack<To, kWidth> converted;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      converted.values[i] = static_cast<To>(static_cast<Accumulator<To>>(values[i]));
    }
    return converted;
  }
};

// Calls `body` with the channels in a pack, as a compile-time value.
template <typename F, typename Body>
void with_pack_width(const Layout& layout, Body&& body) {
  constexpr int kFullWidth = kAlignment / sizeof(F);
  with_constant<kFullWidth, 1>(layout.channels % kFullWidth == 0 ? kFullWidth : 1, body);
}

// One pack of every row of a matrix.
template <int kWidth>
struct Column {
  int pack;
  int packs;  // In a row.

  // Unsigned, so that it takes one multiply-add.
  __device__ uint64_t offset_of(unsigned row) const {
    return uint64_t{row} * static_cast<unsigned>(packs) + static_cast<unsigned>(pack);
  }

  // Row -1 reads as zeros.
  template <typename T>
  __device__ Pack<T, kWidth> load(const T* matrix, int row) const {
    using Result = Pack<T, kWidth>;
    // As plain bits, a pack of halves moves in one instruction and stays packed in registers.
    using Bits = std::conditional_t<sizeof(Result) == sizeof(uint4), uint4, Result>;
    Bits bits{};
    if (row >= 0) bits = reinterpret_cast<const Bits*>(matrix)[offset_of(row)];
    Result result;
    memcpy(&result, &bits, sizeof(result));
    return result;
  }

  template <typename T>
  __device__ void store(T* matrix, int row, const Pack<T, kWidth>& values) const {
    using Bits = std::conditional_t<sizeof(values) == sizeof(uint4), uint4, Pack<T, kWidth>>;
    Bits bits;
    memcpy(&bits, &values, sizeof(bits));
    reinterpret_cast<Bits*>(matrix)[offset_of(row)] = bits;
  }
};

// A thread's place in a grid that has a team of threads for each task, and one for each pack.
template <int kWidth>
struct Place {
  int team;
  Column<kWidth> column;

  __device__ explicit Place(const Layout& layout) {
    const int packs = layout.channels / kWidth;
    team = static_cast<int>(static_cast<uint64_t>(thread_index()) / static_cast<unsigned>(packs));
    column = {static_cast<int>(thread_index() - int64_t{team} * packs), packs};
  }
};

// Teams differ in their work, and a block holds its registers until its last team ends.
constexpr int kThreads = 128;

// For `__launch_bounds__`. Without it the compiler saves registers by using each load before it
// issues the next.
constexpr int kBlocksPerMultiprocessor = 8;

inline Grid grid_of_teams(int64_t teams, int threads_per_team) {
  return {ceil_div(teams * threads_per_team, kThreads), kThreads};
}

// Finds the rows that slots name, counted over the whole batch.
class RowReader {
 public:
  explicit RowReader(const Layout& layout)
      : idx_(layout.idx), rows_per_cloud_(layout.rows_per_cloud), cloud_(layout.slots_per_cloud) {}

  // Slot -1 gives row -1, as an empty slot does.
  template <int kCount>
  __device__ void read(const int (&slots)[kCount], int (&rows)[kCount]) const {
    idx_.is_int64 ? read_as<int64_t>(slots, rows) : read_as<int32_t>(slots, rows);
  }

 private:
  // A branch between the loads would make each wait for the last, so one assertion covers all.
  template <typename Index, int kCount>
  __device__ void read_as(const int (&slots)[kCount], int (&rows)[kCount]) const {
    Index found[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      found[i] = static_cast<const Index*>(idx_.values)[larger(slots[i], 0)];
    }
    bool in_range = true;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      in_range &= -1 <= found[i] && found[i] < rows_per_cloud_;
      const int first_row = cloud_.quotient(larger(slots[i], 0)) * rows_per_cloud_;
      rows[i] = slots[i] < 0 || found[i] < 0 ? -1 : first_row + static_cast<int>(found[i]);
    }
    POINTOPS_DEVICE_ASSERT(in_range, "pointops: idx must lie between -1 and the last row");
  }

  Indices idx_;
  int rows_per_cloud_;
  Divider cloud_;
};

}  // namespace pointops::grouping
