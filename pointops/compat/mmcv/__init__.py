"""The point, box, RoI and voxel ops of `mmcv.ops`, which mmdetection3d uses."""

from pointops._publish import publish
from pointops.compat.mmcv._grouping import (
    QueryAndGroup,
    assign_score_withk,
    gather_points,
    grouping_operation,
    three_interpolate,
)
from pointops.compat.mmcv._iou import (
    box_iou_rotated,
    boxes_iou3d,
    boxes_overlap_bev,
    diff_iou_rotated_2d,
    diff_iou_rotated_3d,
)
from pointops.compat.mmcv._neighbors import ball_query, knn, three_nn
from pointops.compat.mmcv._nms import batched_nms, nms, nms3d, nms3d_normal, nms_rotated
from pointops.compat.mmcv._roi import (
    RoIAwarePool3d,
    RoIPointPool3d,
    points_in_boxes_all,
    points_in_boxes_cpu,
    points_in_boxes_part,
)
from pointops.compat.mmcv._sampling import PointsSampler, furthest_point_sample
from pointops.compat.mmcv._voxels import DynamicScatter, Voxelization, dynamic_scatter, voxelization
from pointops.compat.pointnet2.pointnet2_utils import GroupAll

__all__ = [
    "DynamicScatter",
    "GroupAll",
    "PointsSampler",
    "QueryAndGroup",
    "RoIAwarePool3d",
    "RoIPointPool3d",
    "Voxelization",
    "assign_score_withk",
    "ball_query",
    "batched_nms",
    "box_iou_rotated",
    "boxes_iou3d",
    "boxes_overlap_bev",
    "diff_iou_rotated_2d",
    "diff_iou_rotated_3d",
    "dynamic_scatter",
    "furthest_point_sample",
    "gather_points",
    "grouping_operation",
    "knn",
    "nms",
    "nms3d",
    "nms3d_normal",
    "nms_rotated",
    "points_in_boxes_all",
    "points_in_boxes_cpu",
    "points_in_boxes_part",
    "three_interpolate",
    "three_nn",
    "voxelization",
]

publish(__name__)
