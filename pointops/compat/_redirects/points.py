"""Redirects for point networks."""

from .rows import Extension, Patch, Redirect, Replace

ROWS: list[Redirect] = [
    Replace("pointnet2_ops.pointnet2_utils", "pointops.compat.pointnet2.pointnet2_utils"),
    Replace("pointnet2_ops.pointnet2_modules", "pointops.compat.pointnet2.pointnet2_modules"),
    Replace("pointnet2_ops._ext", "pointops.compat.pointnet2._ext"),
    Replace("knn_cuda", "pointops.compat.knn_cuda"),
    Patch("pytorch3d.loss", "pointops.compat.pytorch3d", ["chamfer_distance"]),
    Extension("emd_cuda", "pointops.compat.emd"),
]
