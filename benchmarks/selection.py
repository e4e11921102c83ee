"""Which results the docs show, once they are measured.

A family that is not in `CHOSEN` gets a table of all its cases.
"""

from typing import NamedTuple


class Headline(NamedTuple):
    label: str
    case: str
    peer: str = "Original"


README = [
    Headline("Farthest-point sampling, 4096 of a LiDAR scan", "farthest_points, 4096 of a scan"),
    Headline("16 nearest neighbours, a LiDAR scan", "knn, k = 16, a scan"),
    Headline(
        "Ball query, 32 x 4096 points",
        "radius_neighbors, 64 within 0.1, the first 512 of 32 x 4096",
    ),
    Headline("Chamfer, 32 x 2048 points", "chamfer_neighbors, 32 x 2048"),
    Headline("Chamfer, two LiDAR scans", "chamfer_neighbors, two scans, 3D"),
    Headline("EMD with gradients, 32 x 2048 points", "approx_emd and backward, 32 x 2048"),
    Headline("True EMD within 1%, 32 x 2048 points", "certified_emd, 32 x 2048, other", "GeomLoss"),
    Headline("Rotated NMS, 4 x 9000 boxes", "nms at 0.8, keeping 512 of 4 x 9000, wall"),
    Headline(
        "ROI pooling with gradients, 2048 boxes",
        "roi_pool and backward, 4 x 60000 points, 512 boxes each",
    ),
    Headline("Voxel query, building the grid included", "VoxelGrid and voxel_query, stride 2"),
    Headline(
        "Sparse convolution and its map, with gradients, 32 channels",
        "kernel_map, sparse_conv and backward, front, 32 wide",
        "spconv",
    ),
    Headline(
        "Scatter max with gradients, 800,000 points",
        "scatter max and backward, pillars of 8 scans, 64 channels",
        "torch_scatter",
    ),
    Headline("Correlation lookup, four levels, no volume", "one lookup, no volume, SLAM"),
]

GPU = {
    "Point networks": [
        "farthest_points, 512 of 32 x 1024",
        "farthest_points, 4096 of 16 x 16384",
        "farthest_points, 4096 of a scan",
        "farthest_points, a quarter of eight packed scans",
        "knn, k = 16, 32 x 2048",
        "knn, k = 16, a scan",
        "knn, k = 16, eight packed scans",
        "knn, k = 20, 32 x 1024, 64D",
        "knn, k = 16, 100000, a sphere from its surface",
        "knn, k = 16, 100000, a sphere from its centre",
        "radius_neighbors, 64 within 0.1, the first 512 of 32 x 4096",
        "radius_neighbors, 32 within 0.4, the first 31167 of a scan",
        "group and backward, 64 channels",
        "interpolate and backward, 256 channels",
        "PointNet++ training step, 16 x 4096, wall",
    ],
    "Losses and scores": [
        "chamfer_neighbors, 32 x 2048",
        "chamfer_neighbors, two scans, 3D",
        "chamfer_distance and backward, 32 x 2048, wall",
        "approx_emd and backward, 32 x 2048",
        "certified_emd, 32 x 2048",
        "certified_emd, 32 x 2048, other",
        "certified_transport, 32 x 2048 to 1536, weighted",
        "certified_transport, two scans",
        "pairwise, chamfer, 128 x 128 clouds",
        "pairwise, approx_emd, 128 x 128 clouds",
    ],
    "Detection": [
        "box_iou, BEV, 4096 x 4096",
        "nms at 0.8, keeping 512 of 4 x 9000, wall",
        "roi_pool and backward, 4 x 60000 points, 512 boxes each",
        "roi_grid_pool and backward, max, 12^3 cells, 16 channels",
        "points_in_boxes, 4 x 60000 points, 512 boxes each",
        "voxelize, eight packed scans",
        "VoxelGrid and voxel_query, stride 2",
    ],
    "Reductions": [
        "scatter max and backward, pillars of 8 scans, 64 channels",
        "scatter mean and backward, pillars of 8 scans, 64 channels",
        "scatter mean and backward, voxels of 8 scans, 3 channels",
        "scatter softmax and backward, pillars of 8 scans, 8 channels",
        "segment max and backward, clouds of 8 scans, 64 channels",
        "max over 16 neighbours and backward, 2 scans, 64 channels",
    ],
    "Sparse convolution": [
        "sparse_conv and backward, front, 16 wide",
        "sparse_conv and backward, front, 32 wide",
        "sparse_conv and backward, front, 64 wide",
        "sparse_conv and backward, front, 128 wide",
        "sparse_conv and backward, front, 256 wide",
        "sparse_conv and backward, front, 64 wide, full float32",
        "kernel_map, sparse_conv and backward, front, 32 wide",
        "kernel_map, sparse_conv and backward, front, 32 to 64, stride 2",
        "SECOND's backbone and backward, front, autocast, wall",
        "SECOND's backbone and backward, front, float32, wall",
        "SECOND's backbone, front, float16, wall",
        "sparse U-Net and backward, surfaces, autocast, wall",
    ],
    "Flow and stereo": [
        "one lookup, stored volume, SLAM",
        "one lookup, no volume, SLAM",
        "one lookup, no volume, SLAM, scattered",
        "one lookup, stored volume, RAFT",
        "one lookup, no volume, RAFT",
        "build, 12 lookups and backward, stored volume",
        "build, 12 lookups and backward, no volume",
        "StereoPyramid, build, 16 lookups and backward",
    ],
}

CPU = [
    "farthest_points, 4096 of a scan",
    "knn, k = 16, a scan",
    "radius_neighbors, 64 within 0.1, the first 512 of 32 x 4096",
    "group and backward, 64 channels",
    "chamfer_neighbors, 16 x 16384",
    "chamfer_neighbors, two scans, 3D",
    "approx_emd and backward, 4 x 2048",
    "certified_emd, 4 x 2048",
    "box_iou, BEV, 1000 x 1000",
    "roi_pool and backward, 4 x 16384 points, 128 boxes each",
    "voxelize, a scan",
    "scatter max and backward, pillars of 8 scans, 64 channels",
    "sparse_conv and backward, one front, 32 wide",
    "SECOND's backbone, one front",
    "one lookup, no volume, SLAM",
]
# The families whose rows are chosen above.
CHOSEN = (
    *("adapters", "boxes", "chamfer", "correlation", "emd", "grouping", "neighbors", "pairwise"),
    *("pointnet2", "reductions", "roi", "sampling", "stereo", "voxel"),
)


def tables(device: str, families: dict[str, str]) -> dict[str, list[str]]:
    """The cases under each heading, given the family of every case. The CPU has one table."""
    others: dict[str, list[str]] = {}
    for case, family in families.items():
        if not family.startswith(CHOSEN):
            others.setdefault(family.replace("_", " ").capitalize(), []).append(case)
    if device == "cpu":
        return {"": CPU + [case for cases in others.values() for case in cases]}
    return GPU | others
