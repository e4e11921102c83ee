"""Redirects for point networks. Pointcept needs none: see `pointops.__getattr__`."""

from ..rows import Build, Extension, Flags, Library, Redirect, Wrapper

_POINTNET2 = "pointops.compat.pointnet2"
_PYTORCH3D = "pointops.compat.pytorch3d"
_CLUSTER = "pointops.compat.torch_cluster"
_SCATTER = "pointops.compat.torch_scatter"
_PYG = "pointops.compat._shared.pyg"

_CLUSTER_SEARCHES = ["knn", "knn_graph", "nearest", "radius", "radius_graph"]
_EMD_KERNELS = ["approxmatch_forward", "matchcost_backward", "matchcost_forward"]

ROWS: list[Redirect] = [
    Wrapper(
        "pointnet2_ops",
        f"{_POINTNET2}._version",
        unbuilt=["pointnet2_ops_lib/pointnet2_ops", "models/pointnet2_ops_lib/pointnet2_ops"],
    ),
    Wrapper("pointnet2_ops.pointnet2_utils", f"{_POINTNET2}.pointnet2_utils"),
    Wrapper("pointnet2_ops.pointnet2_modules", f"{_POINTNET2}.pointnet2_modules"),
    Extension("pointnet2_ops._ext", f"{_POINTNET2}._ext"),
    Wrapper("pointnet2_ops._version", f"{_POINTNET2}._version"),
    Wrapper("knn_cuda", "pointops.compat.knn_cuda"),
    Build("knn", "pointops.compat._shared.knn_extension", source="csrc/cuda/knn.cu"),
    Library("pytorch3d.ops", f"{_PYTORCH3D}.ops"),
    Wrapper("pytorch3d.ops.knn", _PYTORCH3D, ["knn_gather", "knn_points"]),
    Wrapper("pytorch3d.ops.ball_query", _PYTORCH3D, ["ball_query"]),
    Wrapper("pytorch3d.ops.sample_farthest_points", _PYTORCH3D, ["sample_farthest_points"]),
    Library("pytorch3d.loss", f"{_PYTORCH3D}.loss"),
    Wrapper("pytorch3d.loss.chamfer", f"{_PYTORCH3D}.loss"),
    # PyTorch Geometric up to 2.7 imports `graclus_cluster` as soon as it finds the package.
    Library("torch_cluster", _CLUSTER, lacking=["graclus_cluster"]),
    Library("torch_scatter", _SCATTER),
    Library("torch_scatter.composite", f"{_SCATTER}.composite"),
    Library("torch_scatter.utils", f"{_SCATTER}.utils"),
    Wrapper("torch_geometric.nn.pool", _PYG, ["fps", *_CLUSTER_SEARCHES], needs_parent=True),
    Flags("torch_geometric.typing", _PYG, ["WITH_GRID_CLUSTER", "WITH_KNN"], needs_parent=True),
    Wrapper(
        "extensions.chamfer_dist",
        "pointops.compat.chamfer",
        [
            "ChamferDistanceL1",
            "ChamferDistanceL1_PM",
            "ChamferDistanceL2",
            "ChamferDistanceL2_split",
            "ChamferFunction",
        ],
    ),
    *(
        Extension(name, "pointops.compat._shared.chamfer_extension")
        for name in ["chamfer", *(f"chamfer_{dims}D" for dims in range(2, 7))]
    ),
    # GRNet's kernels are not offered, but PoinTr imports them whichever model it trains.
    *(
        Extension(name, "pointops.compat", names=[])
        for name in ["cubic_feature_sampling", "gridding", "gridding_distance"]
    ),
    Extension("emd_cuda", "pointops.compat.emd", _EMD_KERNELS),
    Build("emd_ext", "pointops.compat.emd", _EMD_KERNELS),
]
