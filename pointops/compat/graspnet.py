"""GraspNet's additions to PointNet++: `cylinder_query`, and the compiled `knn_pytorch`."""

import math

import torch
from torch import Tensor

from pointops.compat._shared.buffers import fill
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection.filtered_search import filtered_neighbors
from pointops.compat.knn_cuda import KNN

__all__ = ["cylinder_query", "knn"]


def cylinder_query(
    new_xyz: Tensor, xyz: Tensor, rot: Tensor, radius: float, hmin: float, hmax: float, nsample: int
) -> Tensor:
    """int32 (B, M, nsample): as PointNet++'s ball query, in a cylinder at each of `new_xyz`.

    `rot` (B, M, 9) holds rotation matrices, row by row. A cylinder runs from `hmin` to `hmax` along
    its matrix's first column.
    """
    check_shape("xyz", xyz, "B, N, 3")
    check_shape("new_xyz", new_xyz, f"{len(xyz)}, M, 3")
    (batch, points, _), centres = xyz.shape, new_xyz.shape[1]
    check_shape("rot", rot, f"{batch}, {centres}, 9")
    frames = rot.detach().reshape(-1, 1, 3, 3)

    def in_cylinder(local_xyz: Tensor, queries: Tensor) -> Tensor:
        # A matrix product could run in TF32, which would blur the surface.
        along, y, z = (local_xyz[..., None] * frames[queries]).sum(2).unbind(2)
        return (along > hmin) & (along < hmax) & (y * y + z * z < radius * radius)

    clouds = torch.arange(batch + 1, device=xyz.device)
    packed = xyz.flatten(0, 1), clouds * points, new_xyz.flatten(0, 1), clouds * centres
    reach = math.hypot(radius, max(abs(hmin), abs(hmax)))
    idx = clouds.new_full((batch * centres, nsample), -1)
    for queries, rows, _ in filtered_neighbors(*packed, reach, in_cylinder, nsample):
        is_hit = rows >= 0
        row, slot = is_hit.nonzero(as_tuple=True)
        idx[queries[row], is_hit.cumsum(1)[row, slot] - 1] = rows[row, slot] % points
    return idx.clamp(min=idx[:, :1].clamp(min=0)).int().view(batch, centres, nsample)


def knn(ref: Tensor, query: Tensor, out: Tensor) -> int:
    """Fills `out` (B, k, M) with the nearest of `ref` (B, D, N) to `query`, counting from 1."""
    check_shape("out", out, "B, k, M")
    _, idx = KNN(out.shape[1])(ref, query)
    return fill("out", out, idx + 1)
