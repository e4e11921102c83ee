"""Redirects for point networks."""

from .rows import Extension, Patch, Redirect

ROWS: list[Redirect] = [
    Patch("pytorch3d.loss", "pointops.compat.pytorch3d", ["chamfer_distance"]),
    Extension("emd_cuda", "pointops.compat.emd"),
]
