"""The two searches behind vector pooling (Shi et al., PV-RCNN++, 2021).

Each query is the centre of a cube, or with `neighbor_type` 1 of a ball, that is cut into a small
grid of cells. The boundary is included. The original's buffer sizes are accepted and handed back,
though nothing here needs them.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

import pointops
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection import stacked
from pointops.compat._shared.detection.checks import check_choice
from pointops.compat._shared.detection.filtered_search import Block, filtered_neighbors
from pointops.compat._shared.detection.tensors import at_least_float32, constant

_BALL = 1
_MEAN, _FIRST = 0, 1
_MAX_CANDIDATES = 1000  # The original's, which trained networks feel in dense scans.


def three_nn_for_vector_pool_by_two_step(
    support_xyz: Tensor,
    xyz_batch_cnt: Tensor,
    new_xyz: Tensor,
    new_xyz_grid_centers: Tensor,
    new_xyz_batch_cnt: Tensor,
    max_neighbour_distance: float,
    nsample: int,
    neighbor_type: int,
    avg_length_of_neighbor_idxs: int,
    num_total_grids: int,
    neighbor_distance_multiplier: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """For each cell's centre (M, G, 3), the three nearest of its query's first `nsample` points.

    Returns unsquared distances and int32 rows of `support_xyz`, each (M, G, 3), and the buffer
    size. A missing neighbour repeats the nearest; with none at all they are infinity and -1.
    """
    check_shape(
        "new_xyz_grid_centers", new_xyz_grid_centers, f"{len(new_xyz)}, {num_total_grids}, 3"
    )
    centres = at_least_float32(new_xyz_grid_centers.detach())
    dist = centres.new_empty(centres.shape)
    idx = centres.new_empty(centres.shape, dtype=torch.int32)
    reach = max_neighbour_distance * neighbor_distance_multiplier
    for queries, rows, _ in candidates(
        support_xyz, xyz_batch_cnt, new_xyz, new_xyz_batch_cnt, reach, nsample, neighbor_type
    ):
        squared, idx[queries] = nearest_three(support_xyz, rows, centres[queries])
        dist[queries] = squared.sqrt()
    return dist, idx, torch.tensor(avg_length_of_neighbor_idxs)


def vector_pool_with_voxel_query_op(
    support_xyz: Tensor,
    xyz_batch_cnt: Tensor,
    support_features: Tensor,
    new_xyz: Tensor,
    new_xyz_batch_cnt: Tensor,
    num_grid_x: int,
    num_grid_y: int,
    num_grid_z: int,
    max_neighbour_distance: float,
    num_c_out_each_grid: int,
    use_xyz: int,
    num_mean_points_per_grid: int = 100,
    nsample: int = -1,
    neighbor_type: int = 0,
    pooling_type: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Pools each of a query's G cells to its mean, or with `pooling_type` 1 to its first point.

    Returns features (M, G * c), relative xyz (M, G * 3), the buffer size, and the int32 number of
    points used in each cell (M, G). A query uses at most `nsample` points, if that is positive.
    """
    check_shape("support_features", support_features, f"{len(support_xyz)}, C")
    grid, reach = (num_grid_x, num_grid_y, num_grid_z), max_neighbour_distance
    features = narrowed(support_features, num_c_out_each_grid, pooling_type)
    clouds = support_xyz, xyz_batch_cnt, new_xyz, new_xyz_batch_cnt
    blocks = cell_members(*clouds, grid, reach, nsample, neighbor_type, pooling_type)

    shape = len(new_xyz), math.prod(grid)
    pooled = features.new_zeros(*shape, num_c_out_each_grid)
    local_xyz = at_least_float32(new_xyz).new_zeros(*shape, 3)
    counts = new_xyz.new_zeros(shape, dtype=torch.int32)
    for block in blocks:
        targets, size = block.query * shape[1] + block.cells, len(block.queries) * shape[1]
        for result, values in (
            (pooled, pointops.group(features, block.rows)),
            (local_xyz, block.local_xyz),
        ):
            means = pointops.scatter_reduce(values, targets, size, "mean")
            result[block.queries] = means.view(-1, *result.shape[1:])
        ones = torch.ones_like(targets, dtype=torch.int32)
        counts[block.queries] = pointops.scatter_reduce(ones, targets, size, "sum").view(
            -1, shape[1]
        )
    if not use_xyz:
        local_xyz.zero_()
    buffer_size = torch.tensor([num_mean_points_per_grid], dtype=torch.int32)
    return pooled.flatten(1), local_xyz.flatten(1), buffer_size, counts


def candidates(
    xyz: Tensor,
    cnt: Tensor,
    new_xyz: Tensor,
    new_cnt: Tensor,
    reach: float,
    nsample: int,
    neighbor_type: int,
) -> Iterator[Block]:
    """The points among which a query's cells look for their three nearest."""
    limit = min(nsample, _MAX_CANDIDATES) if nsample > 0 else _MAX_CANDIDATES
    return _neighbors(xyz, cnt, new_xyz, new_cnt, reach, neighbor_type, limit)


def nearest_three(xyz: Tensor, rows: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """Squared distances and int32 rows for `centres` (Q, G, 3), among `rows` (Q, K) of `xyz`."""
    points = pointops.group(xyz.detach(), rows)
    points.masked_fill_(rows[..., None] < 0, torch.nan)  # A search skips such points.
    squared, slots = pointops.knn(centres, points, 3)
    squared = torch.where(slots < 0, squared[..., :1], squared)
    slots = torch.where(slots < 0, slots[..., :1], slots)
    found = rows.gather(1, slots.flatten(1).clamp(min=0)).view_as(slots)
    return squared.masked_fill(slots < 0, torch.inf), found.masked_fill(slots < 0, -1).int()


def narrowed(features: Tensor, width: int, pooling_type: int) -> Tensor:
    """A mean sums the chunks of `width` channels. A first point gives only its last chunk."""
    check_choice("pooling_type", pooling_type, _MEAN, _FIRST)
    if width < 1 or features.shape[1] % width:
        channels = features.shape[1]
        raise ValueError(f"num_c_out_each_grid must divide the {channels} channels, got {width}")
    chunks: Tensor = features.unflatten(1, (-1, width))
    return chunks.sum(1) if pooling_type == _MEAN else chunks[:, -1]


class Members(NamedTuple):
    """The P points that are pooled for Q of the queries."""

    queries: Tensor
    """(Q,), rows of the queries."""
    query: Tensor
    """(P,), each point's place in `queries`."""
    rows: Tensor
    """(P,), rows of the points."""
    cells: Tensor
    """(P,), within its query's grid."""
    local_xyz: Tensor
    """(P, 3), each point minus its query."""


def cell_members(
    xyz: Tensor,
    cnt: Tensor,
    new_xyz: Tensor,
    new_cnt: Tensor,
    grid: tuple[int, int, int],
    reach: float,
    nsample: int,
    neighbor_type: int,
    pooling_type: int,
) -> Iterator[Members]:
    """Gives each query once."""
    if min(grid) < 1:
        raise ValueError(f"num_grid_x, num_grid_y and num_grid_z must be positive, got {grid}")

    def members(block: Block) -> Members:
        cells, used = _cells(block.local_xyz, reach, grid), block.rows >= 0
        if pooling_type == _FIRST:
            used = _first_in_each_cell(cells, used, math.prod(grid), nsample)
        at = used.nonzero(as_tuple=True)
        return Members(block.queries, at[0], block.rows[at], cells[at], block.local_xyz[at])

    limit = nsample if nsample > 0 and pooling_type == _MEAN else None
    return map(members, _neighbors(xyz, cnt, new_xyz, new_cnt, reach, neighbor_type, limit))


def _neighbors(
    xyz: Tensor,
    xyz_batch_cnt: Tensor,
    new_xyz: Tensor,
    new_xyz_batch_cnt: Tensor,
    reach: float,
    neighbor_type: int,
    limit: int | None,
) -> Iterator[Block]:
    if not reach > 0:
        raise ValueError(f"max_neighbour_distance must be positive, got {reach}")

    def accept(local_xyz: Tensor, _: Tensor) -> Tensor:
        if neighbor_type == _BALL:
            return local_xyz.square().sum(2) <= constant([reach], local_xyz).square()
        return local_xyz.abs().amax(2) <= reach

    offsets, new_offsets = stacked.search_offsets(xyz, xyz_batch_cnt, new_xyz, new_xyz_batch_cnt)
    xyz, new_xyz = at_least_float32(xyz), at_least_float32(new_xyz)
    radius = reach if neighbor_type == _BALL else reach * math.sqrt(3)
    return filtered_neighbors(xyz, offsets, new_xyz, new_offsets, radius, accept, limit)


def _cells(local_xyz: Tensor, reach: float, grid: tuple[int, int, int]) -> Tensor:
    """x is slowest. As in the original, a point on an upper face spills into a later cell."""
    sizes = constant([2 * reach], local_xyz) / constant(grid, local_xyz)
    x, y, z = ((local_xyz + reach) / sizes).floor().long().unbind(2)
    return ((x * grid[1] + y) * grid[2] + z).clamp(0, math.prod(grid) - 1)


def _first_in_each_cell(cells: Tensor, used: Tensor, cell_count: int, nsample: int) -> Tensor:
    slot_count = cells.shape[1]
    slots = torch.arange(slot_count, device=cells.device)
    firsts = cells.new_full((len(cells), cell_count), slot_count)
    firsts.scatter_reduce_(1, cells, torch.where(used, slots, slot_count), "amin")
    is_first = firsts.gather(1, cells) == slots
    return is_first & (is_first.cumsum(1) <= nsample) if nsample > 0 else is_first
