"""Fast, exact point-cloud, LiDAR and optical-flow ops for PyTorch, on CUDA and the CPU."""

from pointops._approx_emd import approx_emd, approx_match, match_cost
from pointops._chamfer import (
    ChamferNeighbors,
    NearestNeighbor,
    chamfer_distance,
    chamfer_neighbors,
    nearest_neighbor,
)

__version__ = "0.1.0"

__all__ = [
    "ChamferNeighbors",
    "NearestNeighbor",
    "approx_emd",
    "approx_match",
    "chamfer_distance",
    "chamfer_neighbors",
    "match_cost",
    "nearest_neighbor",
]
