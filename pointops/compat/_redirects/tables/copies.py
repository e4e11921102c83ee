"""Redirects for the compiled modules that projects copy from each other, under many names."""

from ..rows import Build, Extension, Redirect

_COMPAT = "pointops.compat"
_BATCH = f"{_COMPAT}.pcdet.pointnet2.pointnet2_batch.pointnet2_batch_cuda"
_CORNER_BOXES = f"{_COMPAT}.pointrcnn.iou3d_cuda"
_KPCONV = f"{_COMPAT}.kpconv"

# RandLA-Net has an older copy, whose one function is `compute`.
_SUBSAMPLING = {
    "compute": "subsample",
    "subsample": "subsample",
    "subsample_batch": "subsample_batch",
}

ROWS: list[Redirect] = [
    Extension("pointnet2._ext", f"{_COMPAT}.pointnet2._ext"),
    Extension("pointnet2_batch_cuda", _BATCH),
    Extension("pointnet2_cuda", _BATCH),
    Extension("knn_pytorch.knn_pytorch", f"{_COMPAT}.graspnet", ["knn"]),
    Extension("pointops_cuda", f"{_COMPAT}.pointops_cuda"),
    Build("_pvcnn_backend", f"{_COMPAT}.pvcnn"),
    Extension(
        "*.cpp_wrappers.cpp_subsampling.grid_subsampling", _KPCONV, _SUBSAMPLING, needs_parent=True
    ),
    Extension(
        "openpoints.cpp.subsampling.grid_subsampling", _KPCONV, _SUBSAMPLING, needs_parent=True
    ),
    Extension(
        "*.cpp_wrappers.cpp_neighbors.radius_neighbors", _KPCONV, ["batch_query"], needs_parent=True
    ),
    # Only a build makes the folders `lib` and `python`.
    Extension("*.nearest_neighbors.lib.python.nearest_neighbors", _KPCONV, ["knn", "knn_batch"]),
    Extension("geotransformer.ext", f"{_COMPAT}.geotransformer", needs_parent=True),
    Extension("simple_knn._C", f"{_COMPAT}.simple_knn"),
    Extension("chamfer3D", f"{_COMPAT}._shared.chamfer_unbatched"),
    Extension(
        "det3d.ops.iou3d_nms.iou3d_nms_cuda",
        f"{_COMPAT}.pcdet.iou3d_nms.iou3d_nms_cuda",
        needs_parent=True,
    ),
    Extension("pcdet.ops.ioubev_nms.ioubev_nms_cuda", _CORNER_BOXES, needs_parent=True),
    Extension("iou3d_cuda", _CORNER_BOXES),
    Extension("roipool3d_cuda", f"{_COMPAT}.pointrcnn.roipool3d_cuda"),
]
