"""The compiled calls of vector pooling, which pass lists of neighbours in the caller's buffers.

A call whose buffer is too short still reports the length that it needs, and the caller tries again.
"""

import math

import torch
from torch import Tensor

import pointops
from pointops.compat._shared.buffers import add, fill
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection.checks import check_integers
from pointops.compat.pcdet.pointnet2.pointnet2_stack import _vector_pool

_SLOTS_AT_ONCE = 1 << 23  # Bounds the memory of the padded lists.


@torch.no_grad()
def query_stacked_local_neighbor_idxs_wrapper_stack(
    xyz: Tensor,
    cnt: Tensor,
    new_xyz: Tensor,
    new_cnt: Tensor,
    lists: Tensor,
    start_len: Tensor,
    cumsum: Tensor,
    avg_length: int,
    reach: float,
    nsample: int,
    neighbor_type: int,
) -> int:
    """Fills `lists` with each query's points, `start_len` (M, 2), and `cumsum` with their total."""
    none = cnt.new_empty(0, dtype=torch.int64)
    queries, rows = [none], [none]
    for block in _vector_pool.candidates(xyz, cnt, new_xyz, new_cnt, reach, nsample, neighbor_type):
        query, slot = (block.rows >= 0).nonzero(as_tuple=True)
        queries.append(block.queries[query])
        rows.append(block.rows[query, slot])
    owners, order = torch.cat(queries).sort(stable=True)
    offsets = torch.searchsorted(owners, torch.arange(len(new_xyz) + 1, device=owners.device))
    fill("start_len", start_len, torch.stack([offsets[:-1], offsets.diff()], 1))
    fill("cumsum", cumsum, offsets[-1])
    length = min(len(lists), len(order))
    lists[:length] = torch.cat(rows)[order[:length]]
    return 0


@torch.no_grad()
def query_three_nn_by_stacked_local_idxs_wrapper_stack(
    xyz: Tensor,
    new_xyz: Tensor,
    centres: Tensor,
    idx: Tensor,
    dist2: Tensor,
    lists: Tensor,
    start_len: Tensor,
    M: int,
    G: int,
) -> int:
    """Fills `idx` and `dist2` (M, G, 3) with the listed points nearest to each of `centres`."""
    for name, tensor in (("centres", centres), ("idx", idx), ("dist2", dist2)):
        check_shape(name, tensor, f"{M}, {G}, 3")
    check_integers("start_len", start_len, f"{M}, 2")
    slots = torch.arange(max([1, *start_len[:, 1].tolist()]), device=lists.device)
    lists = torch.nn.functional.pad(lists.long(), (0, 1), value=-1)
    step = max(1, _SLOTS_AT_ONCE // len(slots))
    for part in (slice(first, first + step) for first in range(0, M, step)):
        starts, lengths = start_len[part].split(1, 1)
        rows = lists[torch.where(slots < lengths, starts + slots, -1)]
        dist2[part], idx[part] = _vector_pool.nearest_three(xyz, rows, centres[part])
    return 0


@torch.no_grad()
def vector_pool_wrapper(
    xyz: Tensor,
    cnt: Tensor,
    features: Tensor,
    new_xyz: Tensor,
    new_cnt: Tensor,
    sums: Tensor,
    xyz_sums: Tensor,
    counts: Tensor,
    members: Tensor,
    num_grid_x: int,
    num_grid_y: int,
    num_grid_z: int,
    reach: float,
    use_xyz: int,
    num_max_sum_points: int,
    nsample: int,
    neighbor_type: int,
    pooling_type: int,
) -> int:
    """Adds each cell's points to `sums` (M, G * c), `xyz_sums` (M, G * 3) and `counts` (M, G).

    `members` gets a row `[point, query, cell]` for each of them. Returns how many they are.
    """
    grid = num_grid_x, num_grid_y, num_grid_z
    cell_count = math.prod(grid)
    check_shape("features", features, f"{len(xyz)}, C")
    check_integers("counts", counts, f"{len(new_xyz)}, {cell_count}")
    check_shape("sums", sums, f"{len(new_xyz)}, C")
    check_integers("members", members, f"{num_max_sum_points}, 3")
    features = _vector_pool.narrowed(features, sums.shape[1] // max(cell_count, 1), pooling_type)
    total = 0
    for queries, query, rows, cells, local_xyz in _vector_pool.cell_members(
        xyz, cnt, new_xyz, new_cnt, grid, reach, nsample, neighbor_type, pooling_type
    ):
        targets, size = query * cell_count + cells, len(queries) * cell_count
        terms = [
            (sums, pointops.group(features, rows)),
            (counts, torch.ones_like(local_xyz[:, :1])),
        ]
        for out, values in [*terms, (xyz_sums, local_xyz)] if use_xyz else terms:
            added = pointops.scatter_reduce(values, targets, size, "sum")
            out[queries] += added.view(-1, out.shape[1]).to(out.dtype)
        room = members[total : total + len(rows)]
        room.copy_(torch.stack([rows, queries[query], cells], 1)[: len(room)])
        total += len(rows)
    return total


@torch.no_grad()
def vector_pool_grad_wrapper(
    grad: Tensor, counts: Tensor, members: Tensor, grad_features: Tensor
) -> int:
    """Adds to `grad_features` (N, C) the gradient of the cells' means, from `grad` (M, G * c)."""
    check_integers("counts", counts, "M, G")
    check_shape("grad", grad, f"{len(counts)}, C")
    check_integers("members", members, "P, 3")
    shares = grad.unflatten(1, (counts.shape[1], -1)) / counts.clamp(min=1)[..., None]
    rows, queries, cells = members.long().unbind(1)
    sums = pointops.scatter_reduce(shares[queries, cells], rows, len(grad_features), "sum")
    chunks = grad_features.shape[1] // sums.shape[1]
    return add("grad_features", grad_features, sums.repeat(1, chunks))
