"""The interfaces of pytorch3d's Chamfer loss, neighbour searches and sampling."""

from pointops.compat.pytorch3d.loss import chamfer_distance
from pointops.compat.pytorch3d.ops import (
    ball_query,
    knn_gather,
    knn_points,
    sample_farthest_points,
)

__all__ = ["ball_query", "chamfer_distance", "knn_gather", "knn_points", "sample_farthest_points"]
