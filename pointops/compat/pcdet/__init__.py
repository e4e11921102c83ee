"""OpenPCDet's `pcdet.ops`, with its subpackages and modules under their own names."""

from pointops.compat.pcdet.pointnet2.pointnet2_stack.voxel_query_utils import (
    VoxelQueryAndGrouping,
    voxel_query,
)
from pointops.compat.pcdet.roiaware_pool3d.roiaware_pool3d_utils import (
    points_in_boxes_cpu,
    points_in_boxes_gpu,
)

__all__ = ["VoxelQueryAndGrouping", "points_in_boxes_cpu", "points_in_boxes_gpu", "voxel_query"]
