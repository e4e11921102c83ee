"""Which results the docs show, once they are measured."""

from typing import NamedTuple

from benchmarks.measure import KERNELS, WALL


class Headline(NamedTuple):
    label: str
    case: str
    peer: str = "Original"


README_STEPS = [
    Headline("SECOND's sparse backbone", "SECOND's backbone, autocast", "spconv"),
    Headline("SECOND's sparse backbone", "SECOND's backbone, autocast", "FlexGEMM"),
    Headline("Sparse U-Net", "Sparse U-Net, autocast", "spconv"),
    Headline("Sparse U-Net", "Sparse U-Net, autocast", "FlexGEMM"),
    Headline("PointNet++", "PointNet++, 24 x 4096", "PyTorch's layers"),
    Headline("DGCNN", "DGCNN, 32 x 1024", "PyTorch"),
    Headline("Point Transformer", "Point Transformer, 2 x 65536, autocast", "PyTorch's norms"),
]
README_OPS = [
    Headline("Chamfer, 32 x 2048 points", "chamfer_neighbors, 32 x 2048"),
    Headline("Chamfer, two LiDAR scans", "chamfer_neighbors, two scans, 3D"),
    Headline("EMD and gradients, 32 x 2048", "approx_emd and backward, 32 x 2048"),
    Headline("True EMD within 1%, 32 x 2048", "certified_emd, 32 x 2048, other", "GeomLoss"),
    Headline(
        "ROI pooling and gradients, 2048 boxes",
        "roi_pool and backward, 4 x 60000 points, 512 boxes each",
    ),
    Headline("Voxel query and its grid", "VoxelGrid and voxel_query, stride 2"),
    Headline("Correlation lookup, no volume", "one lookup, no volume, SLAM"),
    Headline("Farthest points, 4096 of a scan", "farthest_points, 4096 of a scan"),
    Headline("16 nearest neighbours in a scan", "knn, k = 16, a scan"),
    Headline(
        "Ball query, 32 x 4096", "radius_neighbors, 64 within 0.1, the first 512 of 32 x 4096"
    ),
    Headline("Rotated NMS, 4 x 9000 boxes", "nms at 0.8, keeping 512 of 4 x 9000, wall"),
    Headline(
        "Scatter max and gradients, 8 scans",
        "scatter max and backward, pillars of 8 scans, 64 channels",
        "torch_scatter",
    ),
]

STEPS = [
    "SECOND's backbone, autocast",
    "SECOND's backbone, float32",
    "SECOND's backbone, float16 inference",
    "Sparse U-Net, autocast",
    "PointNet++, 24 x 4096",
    "DGCNN, 32 x 1024",
    "Point Transformer, 2 x 65536, autocast",
]
GPU = {
    "Point networks": [
        "farthest_points, 512 of 32 x 1024",
        "farthest_points, 4096 of a scan",
        "knn, k = 16, 32 x 2048",
        "knn, k = 16, a scan",
        "knn, k = 16, eight packed scans",
        "knn, k = 20, 32 x 1024, 64D",
        "knn, k = 16, 100000, a sphere from its surface",
        "knn, k = 16, 100000, a sphere from its centre",
        "radius_neighbors, 64 within 0.1, the first 512 of 32 x 4096",
        "group and backward, 64 channels",
        "norm, ReLU and backward, 300000 x 32 x 8, float16",
        "norm, ReLU and backward, 24 x 64 x 1024 x 32",
        "EdgeConv and backward, 64 to 128 channels, k = 20, 32 x 1024",
    ],
    "Losses and scores": [
        "chamfer_neighbors, 32 x 2048",
        "chamfer_neighbors, two scans, 3D",
        "approx_emd and backward, 32 x 2048",
        "certified_emd, 32 x 2048, other",
        "certified_transport, 32 x 2048 to 1536, weighted",
        "certified_transport, two scans",
        "pairwise, chamfer, 128 x 128 clouds",
    ],
    "Detection": [
        "box_iou, BEV, 4096 x 4096",
        "nms at 0.8, keeping 512 of 4 x 9000, wall",
        "roi_pool and backward, 4 x 60000 points, 512 boxes each",
        "voxelize, eight packed scans",
        "VoxelGrid and voxel_query, stride 2",
    ],
    "Reductions": [
        "scatter max and backward, pillars of 8 scans, 64 channels",
        "scatter softmax and backward, pillars of 8 scans, 8 channels",
        "segment max and backward, clouds of 8 scans, 64 channels",
        "max over 16 neighbours and backward, 2 scans, 64 channels",
    ],
    "Sparse convolution": [
        "sparse_conv and backward, front, 32 wide",
        "sparse_conv and backward, front, 64 wide",
        "sparse_conv and backward, front, 128 wide",
        "sparse_conv and backward, front, 256 wide",
        "kernel_map, sparse_conv and backward, front, 32 wide",
        "kernel_map, sparse_conv and backward, front, 32 to 64, stride 2",
    ],
    "Flow and stereo": [
        "one lookup, no volume, SLAM",
        "one lookup, stored volume, RAFT",
        "one lookup, no volume, RAFT",
        "build, 12 lookups and backward, stored volume",
        "build, 12 lookups and backward, no volume",
        "StereoPyramid, build, 16 lookups and backward",
    ],
}

CPU = [
    "SECOND's backbone, inference, one front",
    "PointNet++, 2 x 4096",
    "DGCNN, 2 x 1024",
    "farthest_points, 4096 of a scan",
    "knn, k = 16, a scan",
    "chamfer_neighbors, two scans, 3D",
    "approx_emd and backward, 4 x 2048",
    "certified_emd, 4 x 2048",
    "roi_pool and backward, 4 x 16384 points, 128 boxes each",
    "scatter max and backward, pillars of 8 scans, 64 channels",
    "sparse_conv, one front, 32 wide",
    "kernel_map and sparse_conv, one front, 32 wide",
    "one lookup, no volume, SLAM",
]


def shown(device: str) -> set[str]:
    if device == "cpu":
        return set(CPU)
    steps = {step + clock for step in STEPS for clock in (KERNELS, WALL)}
    return steps.union(*GPU.values())
