"""mmcv's neighbour searches. Indices are int32, and nothing here has a gradient."""

import torch
from torch import Tensor

import pointops
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection import stacked
from pointops.compat._shared.detection.filtered_search import filtered_neighbors
from pointops.compat._shared.detection.tensors import at_least_float32, constant
from pointops.compat.pointnet2 import pointnet2_utils as batched


def ball_query(
    min_radius: float,
    max_radius: float,
    sample_num: int,
    xyz: Tensor,
    center_xyz: Tensor,
    xyz_batch_cnt: Tensor | None = None,
    center_xyz_batch_cnt: Tensor | None = None,
) -> Tensor:
    """The first points by index from `min_radius` up to `max_radius`, or at the very centre.

    Unused slots repeat the first. For `xyz` (B, N, 3) and `center_xyz` (B, M, 3) the result is
    (B, M, sample_num), and an empty ball holds zeros. With counts the batch is stacked:
    indices count within each cloud, and an empty ball starts with -1.
    """
    if not min_radius < max_radius:
        raise ValueError(f"min_radius must be below max_radius, got {min_radius} and {max_radius}")
    if xyz_batch_cnt is not None and center_xyz_batch_cnt is not None:
        clouds = xyz, xyz_batch_cnt, center_xyz, center_xyz_batch_cnt
        if min_radius == 0:
            rows, idx = stacked.ball_rows(max_radius, sample_num, *clouds)
        else:
            offsets = stacked.search_offsets(*clouds)
            rows, idx = _shell_rows(min_radius, max_radius, sample_num, xyz, center_xyz, *offsets)
        idx[:, 0].masked_fill_(rows[:, 0] < 0, -1)
        return idx
    check_shape("xyz", xyz, "B, N, 3")
    check_shape("center_xyz", center_xyz, f"{len(xyz)}, M, 3")
    if min_radius == 0:
        return batched.ball_query(max_radius, sample_num, xyz, center_xyz)
    packed = xyz.flatten(0, 1), center_xyz.flatten(0, 1)
    steps = torch.arange(len(xyz) + 1, device=xyz.device)
    offsets = steps * xyz.shape[1], steps * center_xyz.shape[1]
    _, idx = _shell_rows(min_radius, max_radius, sample_num, *packed, *offsets)
    return idx.view(*center_xyz.shape[:2], sample_num)


def knn(k: int, xyz: Tensor, center_xyz: Tensor | None = None, transposed: bool = False) -> Tensor:
    """(B, k, M): the points of `xyz` nearest to each centre, and then zeros if there are too few.

    The clouds are (B, N, 3) and (B, M, 3), or channels first if `transposed`.
    """
    check_shape("xyz", xyz, "B, 3, N" if transposed else "B, N, 3")
    points = xyz.detach().mT if transposed else xyz.detach()
    centres = points
    if center_xyz is not None:
        centres = center_xyz.detach().mT if transposed else center_xyz.detach()
    idx = pointops.knn(centres, points, k).idx
    return idx.mT.to(torch.int32, memory_format=torch.contiguous_format).clamp_(min=0)


def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    """Unsquared distances and indices (B, N, 3) into `source` (B, M, 3), for `target` (B, N, 3)."""
    dist, idx = batched.three_nn(target, source)
    return dist.to(target.dtype), idx


def _shell_rows(
    inner: float,
    outer: float,
    count: int,
    xyz: Tensor,
    centres: Tensor,
    offsets: Tensor,
    centre_offsets: Tensor,
) -> tuple[Tensor, Tensor]:
    """As `stacked.ball_rows`, for the points of packed clouds that lie between two radii."""
    if count < 1:
        raise ValueError(f"sample_num must be positive, got {count}")
    xyz, centres = at_least_float32(xyz), at_least_float32(centres)
    least, most = constant([inner, outer], xyz).square().unbind()

    def in_shell(local_xyz: Tensor, _: Tensor) -> Tensor:
        dist = local_xyz.square().sum(2)
        return (dist == 0) | ((dist >= least) & (dist < most))

    rows = offsets.new_full((len(centres), count), -1)
    for queries, hits, _ in filtered_neighbors(
        xyz, offsets, centres, centre_offsets, outer, in_shell, count
    ):
        order = (hits < 0).byte().argsort(dim=1, stable=True)[:, :count]  # The hits come first.
        rows[queries, : order.shape[1]] = hits.gather(1, order)
    return stacked.filled_rows(rows, offsets, centre_offsets)
