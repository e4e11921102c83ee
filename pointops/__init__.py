"""Fast, exact point-cloud, LiDAR and optical-flow ops for PyTorch, on CUDA and the CPU."""

import sys as _sys

# `python -m pointops.run` runs this file first. The runner starts its program from here, before
# PyTorch has taken seconds to load, or has tripped over a `queue.py` in the working folder.
if (
    _sys.argv[:1] == ["-m"]
    and _sys.orig_argv[-len(_sys.argv) :][0].removeprefix("-m") == "pointops.run"
):
    from pointops.run import launch as _launch

    _launch()

import typing as _typing

from pointops import _migrations, _publish, metrics, nn
from pointops._ops.boxes import KeptBoxes, box_iou, nms
from pointops._ops.chamfer import ChamferNeighbors, chamfer_distance, chamfer_neighbors
from pointops._ops.correlation import CorrPyramid, corr_index
from pointops._ops.emd.approx import approx_emd, approx_match, match_cost
from pointops._ops.emd.certified import CertifiedMatch, certified_emd, certified_match
from pointops._ops.emd.transport import CertifiedTransport, certified_transport
from pointops._ops.grouping import group, interpolate
from pointops._ops.neighbors.index import NeighborIndex
from pointops._ops.neighbors.search import (
    KNearestNeighbors,
    NearestNeighbor,
    RadiusNeighbors,
    knn,
    nearest_neighbor,
    radius_neighbors,
)
from pointops._ops.packing import Packed, cloud_indices, pack
from pointops._ops.reductions.reduce import Extreme, group_reduce, scatter_reduce, segment_reduce
from pointops._ops.reductions.softmax import scatter_softmax, segment_softmax
from pointops._ops.roi import (
    RoiPoints,
    points_in_boxes,
    roi_avg_pool,
    roi_grid_pool,
    roi_mask,
    roi_points,
    roi_pool,
)
from pointops._ops.sampling import (
    FarthestPoints,
    PackedFarthestPoints,
    PackedSample,
    farthest_points,
)
from pointops._ops.stereo import StereoPyramid
from pointops._ops.voxel.convolution import sparse_conv, sparse_pool
from pointops._ops.voxel.kernel_map import KernelMap, kernel_map
from pointops._ops.voxel.query import VoxelGrid, VoxelQuery, voxel_query
from pointops._ops.voxel.voxelize import Voxels, voxelize
from pointops._ops.weights import inverse_distance_weights

__version__ = "0.2.0"

__all__ = [
    "CertifiedMatch",
    "CertifiedTransport",
    "ChamferNeighbors",
    "CorrPyramid",
    "Extreme",
    "FarthestPoints",
    "KNearestNeighbors",
    "KeptBoxes",
    "KernelMap",
    "NearestNeighbor",
    "NeighborIndex",
    "Packed",
    "PackedFarthestPoints",
    "PackedSample",
    "RadiusNeighbors",
    "RoiPoints",
    "StereoPyramid",
    "VoxelGrid",
    "VoxelQuery",
    "Voxels",
    "approx_emd",
    "approx_match",
    "box_iou",
    "certified_emd",
    "certified_match",
    "certified_transport",
    "chamfer_distance",
    "chamfer_neighbors",
    "cloud_indices",
    "corr_index",
    "farthest_points",
    "group",
    "group_reduce",
    "interpolate",
    "inverse_distance_weights",
    "kernel_map",
    "knn",
    "match_cost",
    "metrics",
    "nearest_neighbor",
    "nms",
    "nn",
    "pack",
    "points_in_boxes",
    "radius_neighbors",
    "roi_avg_pool",
    "roi_grid_pool",
    "roi_mask",
    "roi_points",
    "roi_pool",
    "scatter_reduce",
    "scatter_softmax",
    "segment_reduce",
    "segment_softmax",
    "sparse_conv",
    "sparse_pool",
    "voxel_query",
    "voxelize",
]

_publish.publish(__name__)
_migrations.install()

if not _typing.TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> object:
        """Pointcept's extension is also called `pointops`, so its functions are served here."""
        if not name.startswith("_"):
            from pointops.compat import pointcept

            if name in pointcept.__all__:
                return getattr(pointcept, name)
            if name == "compat":  # Which that import has just defined.
                return globals()[name]
        raise AttributeError(f"module 'pointops' has no attribute {name!r}")
