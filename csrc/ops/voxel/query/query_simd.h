// The voxel query on the CPU. It is scalar code, compiled for each instruction set to get hardware
// popcount and fused multiply-add.

// All overloads call `visit(point)` for the window's points in scan order, until it returns false.
template <typename Visit>
POINTOPS_INLINE void traverse(const voxel::SparseGrid& grid, const voxel::Window& window,
                              Visit visit) {
  for (int z = 0; z < window.z.count; ++z) {
    const uint64_t first_key = grid.key_of(window.batch, window.z.first + z, window.y.first,
                                           window.x.first / voxel::kRunCells);
    for (int y = 0; y < window.y.count; ++y) {
      for (int run = 0; run < window.runs(); ++run) {
        const int from = window.first_cell() - run * voxel::kRunCells;
        const auto [first, count] =
            grid.segment(first_key + run * grid.shape.y + y,
                         voxel::CellMask::between(from, from + window.x.count - 1));
        for (int offset = first; offset < first + count; ++offset) {
          if (!visit(grid.points[offset])) return;
        }
      }
    }
  }
}

template <typename Visit>
POINTOPS_INLINE void traverse(const voxel::SortedGrid& grid, const voxel::Window& window,
                              Visit visit) {
  const auto [begin, end] = grid.span_of(window);
  for (int64_t slot = begin; slot < end; ++slot) {
    const auto [first, count] = grid.segment(slot, window);
    for (int offset = first; offset < first + count; ++offset) {
      if (!visit(grid.table.points[offset])) return;
    }
  }
}

template <typename Visit>
POINTOPS_INLINE void traverse(const voxel::DenseGrid& grid, const voxel::Window& window,
                              Visit visit) {
  for (int z = 0; z < window.z.count; ++z) {
    for (int y = 0; y < window.y.count; ++y) {
      const int64_t row =
          grid.offset_of(window.batch, window.z.first + z, window.y.first + y, window.x.first);
      for (int x = 0; x < window.x.count; ++x) {
        const int64_t point = grid.cells[row + x];
        if (point >= 0 && !visit(point)) return;
      }
    }
  }
}

// Writes the results of queries [begin, end).
template <typename Grid, typename T>
void query_range(const Grid& grid, const voxel::Query<T>& query, int begin, int end) {
  constexpr int kLargeWindow = 1 << 16;  // Cells.
  struct Hit {
    T distance;
    size_t order;  // Its rank in scan order, which breaks ties.
    int64_t point;
  };
  std::vector<Hit> hits;
  const auto wanted = static_cast<size_t>(query.nsample);
  for (int64_t row = begin; row < end; ++row) {
    hits.clear();
    const voxel::Window window = query.window(row, grid.shape);
    if (!window.empty()) {
      if (window.rows() * window.x.count > kLargeWindow) check_interrupt();
      traverse(grid, window, [&](int64_t point) {
        if (point >= query.points) throw std::out_of_range(std::to_string(point));
        const T squared = distance(query.new_xyz + row * 3, query.xyz + point * 3, 3);
        if (squared <= query.squared_radius) hits.push_back({squared, hits.size(), point});
        return query.nearest || hits.size() < wanted;
      });
    }
    if (query.nearest) {
      std::sort(hits.begin(), hits.end(), [](const Hit& a, const Hit& b) {
        return std::pair(a.distance, a.order) < std::pair(b.distance, b.order);
      });
    }
    query.count[row] = static_cast<int64_t>(std::min(hits.size(), wanted));
    int64_t* idx = query.idx + row * query.nsample;
    for (size_t i = 0; i < wanted; ++i)
      idx[i] = hits.empty() ? -1 : hits[i < hits.size() ? i : 0].point;
  }
}
