"""mmcv's points in boxes, and pooling over them. Here a box's z is that of its bottom face."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

import pointops
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.detection.boxes import scene_of_each_box
from pointops.compat._shared.detection.checks import check_choice
from pointops.compat._shared.detection.tensors import at_least_float32
from pointops.compat.pcdet.roiaware_pool3d.roiaware_pool3d_utils import RoIAwarePool3dFunction
from pointops.compat.pcdet.roipoint_pool3d.roipoint_pool3d_utils import RoIPointPool3dFunction

_MARGIN = 1e-5  # `pointops.roi_mask` widens a box by this much in x and y, and mmcv does not.
_MODES = ("max", "avg")


def points_in_boxes_part(points: Tensor, boxes: Tensor) -> Tensor:
    """int32 (B, N): the first of `boxes` (B, T, 7) that holds each of `points` (B, N, 3), or -1."""
    return pointops.points_in_boxes(points, _converted(points, boxes)).int()


def points_in_boxes_all(points: Tensor, boxes: Tensor) -> Tensor:
    """An int32 mask (B, N, T) for `points` (B, N, 3) and `boxes` (B, T, 7)."""
    boxes = _converted(points, boxes)
    mask = pointops.roi_mask(points, boxes.flatten(0, 1), scene_of_each_box(boxes))
    mask = mask.view(*boxes.shape[:2], points.shape[1])
    return mask.mT.to(torch.int32, memory_format=torch.contiguous_format)


def points_in_boxes_cpu(points: Tensor, boxes: Tensor) -> Tensor:
    """As `points_in_boxes_all`, in float32."""
    return points_in_boxes_all(points.float(), boxes.float())


class RoIAwarePool3d(nn.Module):
    def __init__(
        self, out_size: int | Sequence[int], max_pts_per_voxel: int = 128, mode: str = "max"
    ) -> None:
        super().__init__()
        check_choice("mode", mode, *_MODES)
        self.out_size, self.max_pts_per_voxel = out_size, max_pts_per_voxel
        self.mode = _MODES.index(mode)

    def forward(self, rois: Tensor, pts: Tensor, pts_feature: Tensor) -> Tensor:
        """(R, x, y, z, C) for one scene's `rois` (R, 7), `pts` (N, 3) and `pts_feature` (N, C)."""
        check_shape("rois", rois, "R, 7")
        # The margin is not taken off here, since a narrower box would have other cells.
        boxes = _centred(rois)
        return RoIAwarePool3dFunction.apply(
            boxes, pts, pts_feature, self.out_size, self.max_pts_per_voxel, _MODES[self.mode]
        )


class RoIPointPool3d(nn.Module):
    def __init__(self, num_sampled_points: int = 512) -> None:
        super().__init__()
        self.num_sampled_points = num_sampled_points

    def forward(
        self, points: Tensor, point_features: Tensor, boxes3d: Tensor
    ) -> tuple[Tensor, Tensor]:
        """(B, T, S, 3 + C) from `point_features` (B, N, C), and int32 (B, T), 1 where empty."""
        return RoIPointPool3dFunction.apply(
            points, point_features, _converted(points, boxes3d), 0, self.num_sampled_points
        )


def _centred(boxes: Tensor) -> Tensor:
    centred = at_least_float32(boxes.detach()).clone()
    centred[..., 2] += centred[..., 5] / 2
    return centred


def _converted(points: Tensor, boxes: Tensor) -> Tensor:
    check_shape("points", points, "B, N, 3")
    check_shape("boxes", boxes, f"{len(points)}, T, 7")
    converted = _centred(boxes)
    converted[..., 3:5] -= 2 * _MARGIN
    return converted
