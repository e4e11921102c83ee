"""The public `torch.nn.Module`s whose pickles and checkpoints `saved_programs.py` records.

Each entry of `MODULES` holds a function that makes the module, and one that calls it on the
program's example inputs.
"""

from functools import partial

import torch

import pointops
from pointops.compat import chamfer, knn_cuda, mmcv, msn, torchvision
from pointops.compat.pcdet.pointnet2.pointnet2_batch import pointnet2_modules as batch
from pointops.compat.pcdet.pointnet2.pointnet2_stack import pointnet2_modules as stack
from pointops.compat.pcdet.pointnet2.pointnet2_stack import pointnet2_utils as stack_utils
from pointops.compat.pcdet.pointnet2.pointnet2_stack import voxel_pool_modules, voxel_query_utils
from pointops.compat.pcdet.roiaware_pool3d import roiaware_pool3d_utils
from pointops.compat.pcdet.roipoint_pool3d import roipoint_pool3d_utils
from pointops.compat.pointnet2 import pointnet2_modules, pointnet2_utils

VOXELS = [0.5, 0.5, 0.25], [0, 0, 0, 1, 1, 1]
VECTOR_POOL = {
    "NUM_GROUPS": 1,
    "LOCAL_AGGREGATION_TYPE": "local_interpolation",
    "NUM_CHANNELS_OF_LOCAL_AGGREGATION": 2,
    "MSG_POST_MLPS": [3],
    "GROUP_CFG_0": {
        "NUM_LOCAL_VOXEL": [2, 1, 1],
        "POST_MLPS": [3],
        "MAX_NEIGHBOR_DISTANCE": 0.4,
        "NEIGHBOR_NSAMPLE": -1,
    },
}


def pair(module, x, y, **_):
    return module(x, y)


def pair_in(dims, module, x, y, **_):
    return module(*(torch.cat([cloud, cloud.square()], 2)[..., :dims] for cloud in (x, y)))


def auction(module, x, y, **_):
    return module(x, y, 0.005, 50)


def correlation(module, fmap, coords, **_):
    module.build_pyramid(fmap, fmap)
    return module.index_pyramid(coords)


def grouping(module, x, y, features, **_):
    return module(x, y[:, :5], features.mT)


def abstraction(module, x, features, **_):
    return module(x, features.mT)


def propagation(module, x, y, features, **_):
    return module(x, y[:, :5], features.mT, features[:, :5].mT)


def roi_cells(module, x, features, boxes, **_):
    return module(boxes.detach(), x[0].detach(), features[0])


def roi_points(module, x, features, boxes, **_):
    return module(x, features, boxes.expand(2, -1, -1))


def voxelization(module, x, **_):
    return module(x[0])


def scatter(module, features, cells, **_):
    return module(features[0], cells // 2)


def stacked(x, y, features, offsets, **_):
    counts = offsets.diff().int()
    return {
        "xyz": x.flatten(0, 1),
        "xyz_batch_cnt": counts,
        "new_xyz": y.flatten(0, 1),
        "new_xyz_batch_cnt": counts.flip(0),
        "features": features.flatten(0, 1),
    }


def by_keyword(module, **inputs):
    return module(**stacked(**inputs))


def stacked_propagation(module, **inputs):
    *clouds, features = stacked(**inputs).values()
    return module(*clouds, features, features.square())


def cell_interpolation(module, **inputs):
    xyz, counts, new_xyz, new_counts, features = stacked(**inputs).values()
    centres = torch.stack([new_xyz - 0.1, new_xyz + 0.1], 1)
    return module(xyz, features, counts, new_xyz, centres, new_counts)


def voxel_grouping(module, x, y, features, cells, **_):
    count = cells.new_tensor([len(cells)])
    return module(
        new_coords=cells,
        xyz=x[0],
        xyz_batch_cnt=count,
        new_xyz=y[0],
        new_xyz_batch_cnt=count,
        features=features[0],
        voxel2point_indices=pointops.VoxelGrid(cells, (1, 4, 4, 4)),
    )


def scales():
    return {"radii": [0.4, 0.7], "nsamples": [2, 4], "mlps": [[2, 3], [2, 4, 3]]}


def ball():
    return {"mlp": [2, 4, 3], "npoint": 5, "radius": 0.6, "nsample": 3}


MODULES = {
    **{
        f"chamfer {dims}D": (getattr(chamfer, f"chamfer_{dims}DDist"), partial(pair_in, dims))
        for dims in range(2, 7)
    },
    "chamfer L1": (chamfer.ChamferDistanceL1, pair),
    "chamfer L1 one way": (chamfer.ChamferDistanceL1_PM, pair),
    "chamfer L2": (lambda: chamfer.ChamferDistanceL2(ignore_zeros=True), pair),
    "chamfer L2 split": (chamfer.ChamferDistanceL2_split, pair),
    "knn_cuda": (lambda: knn_cuda.KNN(3, transpose_mode=True), pair),
    "msn": (msn.emdModule, auction),
    "torchvision": (lambda: torchvision.CorrBlock(num_levels=2, radius=1), correlation),
    "pointnet2 ball": (lambda: pointnet2_utils.QueryAndGroup(0.6, 3), grouping),
    "pointnet2 all": (pointnet2_utils.GroupAll, grouping),
    "pointnet2 SA": (lambda: pointnet2_modules.PointnetSAModule(**ball()), abstraction),
    "pointnet2 SA without norms": (
        lambda: pointnet2_modules.PointnetSAModule(**ball(), bn=False, use_xyz=False),
        abstraction,
    ),
    "pointnet2 global SA": (lambda: pointnet2_modules.PointnetSAModule([2, 3]), abstraction),
    "pointnet2 MSG": (lambda: pointnet2_modules.PointnetSAModuleMSG(5, **scales()), abstraction),
    "pointnet2 FP": (lambda: pointnet2_modules.PointnetFPModule([4, 4, 3]), propagation),
    "mmcv ball": (lambda: mmcv.QueryAndGroup(0.6, 3, 0.1, normalize_xyz=True), grouping),
    "mmcv sampler": (lambda: mmcv.PointsSampler([3], ["FS"]), abstraction),
    "mmcv RoI cells": (lambda: mmcv.RoIAwarePool3d(2, mode="avg"), roi_cells),
    "mmcv RoI points": (lambda: mmcv.RoIPointPool3d(3), roi_points),
    "mmcv voxelization": (lambda: mmcv.Voxelization(*VOXELS, 2, (5, 9)), voxelization),
    "mmcv scatter": (lambda: mmcv.DynamicScatter(*VOXELS, False), scatter),
    "pcdet RoI cells": (lambda: roiaware_pool3d_utils.RoIAwarePool3d(2), roi_cells),
    "pcdet RoI points": (lambda: roipoint_pool3d_utils.RoIPointPool3d(3, 0.1), roi_points),
    "pcdet SA": (lambda: batch.PointnetSAModule(**ball(), pool_method="avg_pool"), abstraction),
    "pcdet MSG": (lambda: batch.PointnetSAModuleMSG(npoint=5, **scales()), abstraction),
    "pcdet FP": (lambda: batch.PointnetFPModule(mlp=[4, 4, 3]), propagation),
    "pcdet stacked ball": (lambda: stack_utils.QueryAndGroup(0.4, 3), by_keyword),
    "pcdet stacked MSG": (lambda: stack.StackSAModuleMSG(**scales()), by_keyword),
    "pcdet stacked FP": (lambda: stack.StackPointnetFPModule(mlp=[4, 3]), stacked_propagation),
    "pcdet cell interpolation": (
        lambda: stack.VectorPoolLocalInterpolateModule([2, 3], [2, 1, 1], 0.5, -1, 0),
        cell_interpolation,
    ),
    "pcdet vector pool": (
        lambda: stack.VectorPoolAggregationModule(2, [2, 1, 1], "voxel_avg_pool", 2, 2, [3], 0.4),
        by_keyword,
    ),
    "pcdet vector pool MSG": (
        lambda: stack.VectorPoolAggregationModuleMSG(2, VECTOR_POOL),
        by_keyword,
    ),
    "pcdet voxel grouping": (
        lambda: voxel_query_utils.VoxelQueryAndGrouping((1, 1, 2), 0.5, 4),
        voxel_grouping,
    ),
    "pcdet voxel pool": (
        lambda: voxel_pool_modules.NeighborVoxelSAModuleMSG(
            query_ranges=[(1, 1, 2)], radii=[0.6], nsamples=[3], mlps=[[2, 4, 3]]
        ),
        voxel_grouping,
    ),
}
