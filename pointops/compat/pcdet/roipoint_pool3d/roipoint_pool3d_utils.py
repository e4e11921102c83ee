"""A fixed number of points, with their features, from each box."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

import pointops
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection.boxes import scene_of_each_box
from pointops.compat._shared.detection.tensors import constant

__all__ = ["RoIPointPool3d", "RoIPointPool3dFunction"]


class RoIPointPool3dFunction:
    @staticmethod
    def apply(
        points: Tensor,
        point_features: Tensor,
        boxes3d: Tensor,
        pool_extra_width: float | Sequence[float],
        num_sampled_points: int = 512,
    ) -> tuple[Tensor, Tensor]:
        check_shape("points", points, "B, N, 3")
        check_shape("point_features", point_features, f"{len(points)}, {points.shape[1]}, C")
        check_shape("boxes3d", boxes3d, f"{len(points)}, M, 7")
        widths = torch.as_tensor(pool_extra_width, dtype=torch.float64).flatten().tolist()
        if len(widths) not in (1, 3):
            raise ValueError(f"pool_extra_width must be one number or three, got {widths}")
        boxes = boxes3d.detach().flatten(0, 1).clone()
        boxes[:, 3:6] += constant(widths, boxes)
        idx, count = pointops.roi_points(
            points, boxes, scene_of_each_box(boxes3d), num_sampled_points
        )
        slots = torch.arange(num_sampled_points, device=idx.device) % count.clamp(min=1)[:, None]
        rows = torch.cat([points, point_features], 2).flatten(0, 1)
        pooled = pointops.group(rows, idx.gather(1, slots).view(*boxes3d.shape[:2], idx.shape[1]))
        return pooled, (count == 0).int().view(boxes3d.shape[:2])


class RoIPointPool3d(nn.Module):
    """`pool_extra_width` is added to the full sizes of each box."""

    def __init__(
        self, num_sampled_points: int = 512, pool_extra_width: float | Sequence[float] = 1.0
    ) -> None:
        super().__init__()
        self.num_sampled_points, self.pool_extra_width = num_sampled_points, pool_extra_width

    def forward(
        self, points: Tensor, point_features: Tensor, boxes3d: Tensor
    ) -> tuple[Tensor, Tensor]:
        """(B, M, S, 3 + C), and int32 (B, M) that is 1 for an empty box, whose rows are zeros.

        `points` is (B, N, 3), `point_features` (B, N, C) and `boxes3d` (B, M, 7). A box keeps its
        first S points, and goes round them again if it has fewer.
        """
        return RoIPointPool3dFunction.apply(
            points, point_features, boxes3d, self.pool_extra_width, self.num_sampled_points
        )
