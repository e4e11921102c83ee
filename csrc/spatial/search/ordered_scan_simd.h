// Searches by index in small 3D clouds, with no tree and no sort: a query meets the targets in
// order, a vector at a time, and packs its hits together until it has k.

template <typename T>
void scan_tile(const QueryTile<T>& tile, const TopKSearch<T>& search) {
  constexpr int kDims = 3;
  constexpr int kVectors = 4;  // Tested before the number of hits is checked again.
  constexpr int kStep = kVectors * kLanes<T>;
  const Direction<T>& direction = tile.direction;
  const int length = direction.targets.length(tile.pair);
  const int padded = round_up(length, kStep);
  const int first_index = direction.targets.first_index(tile.pair);

  std::vector<T> rows(int64_t{kDims} * padded, kNaN<T>);
  const T* const points = direction.targets.point(tile.pair, 0);
  for (int i = 0; i < length; ++i) {
    for (int axis = 0; axis < kDims; ++axis) {
      rows[axis * padded + i] = finite_or_nan(points[i * kDims + axis]);
    }
  }

  std::vector<T> distances(std::min(search.k, length) + kStep);
  std::vector<IntLike<T>> indices(distances.size());
  const T* const targets = rows.data();
  const T max_distance = search.max_distance;
  const int k = search.k;
  for (int query = tile.begin; query < tile.end; ++query) {
    const T* const point = direction.queries.point(tile.pair, query);
    const T at[kDims] = {point[0], point[1], point[2]};
    const bool is_nan = !is_finite(at, kDims);
    int count = 0;
    for (int first = 0; first < padded && count < k && !is_nan; first += kStep) {
      Vec<T> sums[kVectors] = {};
      uint32_t hits[kVectors];
      uint32_t any_hits = 0;
      POINTOPS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        POINTOPS_UNROLL
        for (int axis = 0; axis < kDims; ++axis) {
          const Vec<T> row = load(targets + axis * padded + first + v * kLanes<T>);
          sums[v] = add_axis(sums[v], at[axis] - row);
        }
        hits[v] = movemask(sums[v] <= max_distance);
        any_hits |= hits[v];
      }
      if (any_hits == 0) continue;
      POINTOPS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const auto numbers = lane_numbers<T>() + first + v * kLanes<T>;
        store(distances.data() + count, compress(sums[v], hits[v]));
        store(indices.data() + count, compress(numbers, hits[v]));
        count += count_bits(hits[v]);
      }
    }

    count = std::min(count, k);
    const Neighbors<T> results = direction.results;
    const int64_t row = direction.queries.slot(tile.pair, query);
    for (int rank = 0; rank < count; ++rank) {
      results.write(row * k + rank, distances[rank], first_index + static_cast<int>(indices[rank]));
    }
    for (int rank = count; rank < k; ++rank) {
      results.store(row * k + rank, Candidate<T>::none(), first_index, is_nan);
    }
    if (search.counts != nullptr) search.counts[row] = count;
  }
}
