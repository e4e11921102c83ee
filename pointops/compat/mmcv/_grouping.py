"""mmcv's gathers. Features are channels first, and get gradients."""

import torch
from torch import Tensor, nn

import pointops
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection import stacked
from pointops.compat._shared.detection.checks import check_choice, check_integers
from pointops.compat.mmcv._neighbors import ball_query, knn
from pointops.compat.pointnet2 import pointnet2_utils as batched


def gather_points(features: Tensor, indices: Tensor) -> Tensor:
    """(B, C, M) from `features` (B, C, N) and `indices` (B, M)."""
    return batched.gather_operation(features, indices)


def grouping_operation(
    features: Tensor,
    indices: Tensor,
    features_batch_cnt: Tensor | None = None,
    indices_batch_cnt: Tensor | None = None,
) -> Tensor:
    """(B, C, M, K) from `features` (B, C, N) and `indices` (B, M, K).

    With counts the batch is stacked: (M, C, K) from (N, C) and (M, K). Indices then count within
    each cloud, and one that lies outside it gives zeros.
    """
    if features_batch_cnt is None or indices_batch_cnt is None:
        return batched.grouping_operation(features, indices)
    rows, _ = stacked.rows_of(features, features_batch_cnt, indices, indices_batch_cnt)
    return pointops.group(features, rows).mT.contiguous()


def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    """(B, C, N) from `features` (B, C, M), and `indices` and `weight` (B, N, 3), a constant."""
    return batched.three_interpolate(features, indices, weight)


def assign_score_withk(
    scores: Tensor,
    point_features: Tensor,
    center_features: Tensor,
    knn_idx: Tensor,
    aggregate: str = "sum",
) -> Tensor:
    """PAConv's mixture of M kernels (Xu et al., 2021), as (B, C, S, K).

    It weighs each neighbour's `point_features` minus the first neighbour's `center_features`, both
    (B, N, M, C), by `scores` (B, S, K, M). An index of `knn_idx` (B, S, K) that is out of range
    gives zeros. `aggregate` must be "sum", which the original computes whatever it is given.
    """
    check_choice("aggregate", aggregate, "sum")
    check_shape("point_features", point_features, "B, N, M, C")
    batch, size, kernels, channels = point_features.shape
    check_shape("center_features", center_features, f"{batch}, {size}, {kernels}, {channels}")
    check_integers("knn_idx", knn_idx, f"{batch}, S, K")
    check_shape("scores", scores, f"{batch}, {knn_idx.shape[1]}, {knn_idx.shape[2]}, {kernels}")
    valid = ((knn_idx >= 0) & (knn_idx < size))[..., None]
    rows = knn_idx[..., None] * kernels + torch.arange(kernels, device=knn_idx.device)
    rows = torch.where(valid, rows, -1)
    centre_rows = torch.where(valid, rows[:, :, :1], -1)
    neighbors = pointops.interpolate(point_features.flatten(1, 2), rows, scores)
    centres = pointops.interpolate(center_features.flatten(1, 2), centre_rows, scores)
    return (neighbors - centres).movedim(3, 1).contiguous()


class QueryAndGroup(nn.Module):
    """Groups by `ball_query`, or by `knn` if `max_radius` is None.

    `uniform_sample` fills a group's unused slots with random members in place of its first.
    """

    def __init__(
        self,
        max_radius: float | None,
        sample_num: int,
        min_radius: float = 0.0,
        use_xyz: bool = True,
        return_grouped_xyz: bool = False,
        normalize_xyz: bool = False,
        uniform_sample: bool = False,
        return_unique_cnt: bool = False,
        return_grouped_idx: bool = False,
    ) -> None:
        super().__init__()
        if return_unique_cnt and not uniform_sample:
            raise ValueError("return_unique_cnt needs uniform_sample")
        if normalize_xyz and max_radius is None:
            raise ValueError("normalize_xyz needs a max_radius")
        self.max_radius, self.min_radius, self.sample_num = max_radius, min_radius, sample_num
        self.use_xyz, self.normalize_xyz = use_xyz, normalize_xyz
        self.uniform_sample, self.return_unique_cnt = uniform_sample, return_unique_cnt
        self.return_grouped_xyz, self.return_grouped_idx = return_grouped_xyz, return_grouped_idx

    def forward(
        self, points_xyz: Tensor, center_xyz: Tensor, features: Tensor | None = None
    ) -> Tensor | tuple[Tensor, ...]:
        """(B, 3 + C, M, K), relative xyz first; then any of absolute xyz, counts and indices."""
        if features is None and not self.use_xyz:
            raise ValueError("features must be given unless use_xyz is set")
        if self.max_radius is None:
            idx = knn(self.sample_num, points_xyz, center_xyz).mT.contiguous()
        else:
            idx = ball_query(
                self.min_radius, self.max_radius, self.sample_num, points_xyz, center_xyz
            )
        if self.uniform_sample:
            idx, unique_cnt = _refill_at_random(idx)

        grouped_xyz = grouping_operation(points_xyz.mT, idx)
        parts = []
        if self.use_xyz:
            local_xyz = grouped_xyz - center_xyz.mT[..., None]
            scale = self.max_radius if self.normalize_xyz else None
            parts.append(local_xyz if scale is None else local_xyz / scale)
        if features is not None:
            parts.append(grouping_operation(features, idx))

        results = [torch.cat(parts, 1) if len(parts) > 1 else parts[0]]
        if self.return_grouped_xyz:
            results.append(grouped_xyz)
        if self.return_unique_cnt:
            results.append(unique_cnt.float().cpu())  # The original returns it on the CPU.
        if self.return_grouped_idx:
            results.append(idx)
        return tuple(results) if len(results) > 1 else results[0]


def _refill_at_random(idx: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's distinct indices, rising, then random ones among them; and their number."""
    idx = idx.sort().values
    repeated = idx.diff(prepend=idx[..., :1] - 1) == 0
    distinct = idx.gather(2, repeated.byte().argsort(dim=2, stable=True))
    counts = (~repeated).sum(2, keepdim=True)
    slots = torch.arange(idx.shape[2], device=idx.device)
    draws = torch.randint(1 << 31, idx.shape, device=idx.device) % counts
    return distinct.gather(2, torch.where(slots < counts, slots, draws)), counts[..., 0]
