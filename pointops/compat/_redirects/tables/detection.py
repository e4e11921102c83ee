"""Redirects for 3D detectors."""

from ..rows import Extension, Library, Redirect, Replace, Wrapper


def _pcdet(kind: type[Redirect], *modules: str) -> list[Redirect]:
    return [kind(f"pcdet.ops.{name}", f"pointops.compat.pcdet.{name}") for name in modules]


_MMCV = "pointops.compat.mmcv"
_MMCV_FILES = {
    "assign_score_withk": ["assign_score_withk"],
    "ball_query": ["ball_query"],
    "box_iou_rotated": ["box_iou_rotated"],
    "diff_iou_rotated": ["diff_iou_rotated_2d", "diff_iou_rotated_3d"],
    "furthest_point_sample": ["furthest_point_sample"],
    "gather_points": ["gather_points"],
    "group_points": ["GroupAll", "QueryAndGroup", "grouping_operation"],
    "iou3d": ["boxes_iou3d", "boxes_overlap_bev", "nms3d", "nms3d_normal"],
    "knn": ["knn"],
    "nms": ["batched_nms", "nms", "nms_rotated"],
    "points_in_boxes": ["points_in_boxes_all", "points_in_boxes_cpu", "points_in_boxes_part"],
    "points_sampler": ["PointsSampler"],
    "roiaware_pool3d": ["RoIAwarePool3d"],
    "roipoint_pool3d": ["RoIPointPool3d"],
    "scatter_points": ["DynamicScatter", "dynamic_scatter"],
    "three_interpolate": ["three_interpolate"],
    "three_nn": ["three_nn"],
    "voxelize": ["Voxelization", "voxelization"],
}

# OpenPCDet's and PointRCNN's, mmdetection3d's, ONCE's and PVCNN's. They compile on import.
_KITTI_IOUS = [
    "*.kitti_object_eval_python.rotate_iou",
    "*.kitti_utils.rotate_iou",
    "pcdet.datasets.once.once_eval.iou_utils",
    "evaluate.kitti.utils.iou",
]

ROWS: list[Redirect] = [
    *_pcdet(
        Extension,
        "bev_pool.bev_pool_ext",
        "ingroup_inds.ingroup_inds_cuda",
        "iou3d_nms.iou3d_nms_cuda",
        "pointnet2.pointnet2_batch.pointnet2_batch_cuda",
        "pointnet2.pointnet2_stack.pointnet2_stack_cuda",
        "roiaware_pool3d.roiaware_pool3d_cuda",
        "roipoint_pool3d.roipoint_pool3d_cuda",
    ),
    *_pcdet(
        Wrapper,
        "bev_pool",
        "bev_pool.bev_pool",
        "ingroup_inds.ingroup_inds_op",
        "iou3d_nms.iou3d_nms_utils",
        "pointnet2.pointnet2_batch.pointnet2_modules",
        "pointnet2.pointnet2_batch.pointnet2_utils",
        "pointnet2.pointnet2_stack.pointnet2_modules",
        "pointnet2.pointnet2_stack.pointnet2_utils",
        "pointnet2.pointnet2_stack.voxel_pool_modules",
        "pointnet2.pointnet2_stack.voxel_query_utils",
        "roiaware_pool3d.roiaware_pool3d_utils",
        "roipoint_pool3d.roipoint_pool3d_utils",
    ),
    # Only a build writes this file.
    Extension("pcdet.version", "pointops.compat.pcdet.version"),
    *(Replace(name, "pointops.compat.kitti", needs_parent=True) for name in _KITTI_IOUS),
    # mmengine takes this module to mean that all of mmcv is there.
    Extension("mmcv._ext", f"{_MMCV}._ext", needs_parent=True),
    Library("mmcv.ops", _MMCV),
    *(Wrapper(f"mmcv.ops.{file}", _MMCV, names) for file, names in _MMCV_FILES.items()),
]
