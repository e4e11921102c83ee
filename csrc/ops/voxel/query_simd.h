// The query. It chases pointers, so what it takes from an instruction set is not vectors but the
// bit count and the fused multiply-add.

// Both call `visit(point)` for the window's points in scan order, until it returns false.
template <typename Visit>
POINTOPS_INLINE void scan(const voxel::SparseGrid& grid, const voxel::Window& window, Visit visit) {
  for (int z = 0; z < window.z.count; ++z) {
    const uint64_t corner = grid.key_of(window.batch, window.z.first + z, window.y.first,
                                        window.x.first / voxel::kRunCells);
    for (int y = 0; y < window.y.count; ++y) {
      for (int run = 0; run < window.runs(); ++run) {
        const int from = window.first_cell() - run * voxel::kRunCells;
        const auto [first, count] =
            grid.stretch(corner + run * grid.shape.y + y,
                         voxel::Cells::between(from, from + window.x.count - 1));
        for (int place = first; place < first + count; ++place) {
          if (!visit(grid.points[place])) return;
        }
      }
    }
  }
}

template <typename Visit>
POINTOPS_INLINE void scan(const voxel::DenseGrid& grid, const voxel::Window& window, Visit visit) {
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

template <typename Grid, typename T>
void answer(const Grid& grid, const voxel::Query<T>& query, int begin, int end) {
  struct Hit {
    T distance;
    size_t order;
    int64_t point;
  };
  std::vector<Hit> hits;
  const auto wanted = static_cast<size_t>(query.nsample);
  for (int64_t row = begin; row < end; ++row) {
    hits.clear();
    const voxel::Window window = query.window(row, grid.shape);
    if (!window.empty()) {
      scan(grid, window, [&](int64_t point) {
        if (point >= query.points) throw std::out_of_range(std::to_string(point));
        const T away = distance(query.new_xyz + row * 3, query.xyz + point * 3, 3);
        if (away <= query.squared_radius) hits.push_back({away, hits.size(), point});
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
