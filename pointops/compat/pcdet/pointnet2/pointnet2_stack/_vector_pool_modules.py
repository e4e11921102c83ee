"""The layers of vector pooling (Shi et al., PV-RCNN++, 2021). Attributes are checkpoint keys."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

import pointops
from pointops.compat._shared.detection.checks import check_choice
from pointops.compat.pcdet.pointnet2 import _layers
from pointops.compat.pcdet.pointnet2.pointnet2_stack import _vector_pool

_POOLING_TYPES = {"voxel_avg_pool": 0, "voxel_random_choice": 1}


class VectorPoolLocalInterpolateModule(nn.Module):
    """Interpolates features at the centres of each query's cells."""

    def __init__(
        self,
        mlp: list[int] | None,
        num_voxels: Sequence[int],
        max_neighbour_distance: float,
        nsample: int,
        neighbor_type: int,
        use_xyz: bool = True,
        neighbour_distance_multiplier: float = 1.0,
        xyz_encoding_type: str = "concat",
    ) -> None:
        super().__init__()
        if use_xyz:
            check_choice("xyz_encoding_type", xyz_encoding_type, "concat")
            if mlp is not None:
                mlp[0] += 9
        self.mlp = None if mlp is None else _layers.shared_mlp(mlp)
        self.num_voxels, self.num_total_grids = num_voxels, math.prod(num_voxels)
        self.max_neighbour_distance = max_neighbour_distance
        self.neighbor_distance_multiplier = neighbour_distance_multiplier
        self.nsample, self.neighbor_type, self.use_xyz = nsample, neighbor_type, use_xyz

    def forward(
        self,
        support_xyz: Tensor,
        support_features: Tensor,
        xyz_batch_cnt: Tensor,
        new_xyz: Tensor,
        new_xyz_grid_centers: Tensor,
        new_xyz_batch_cnt: Tensor,
    ) -> Tensor:
        """(M * G, C + 9) before the MLP: the features, then the centre minus each neighbour."""
        dist, idx, _ = _vector_pool.three_nn_for_vector_pool_by_two_step(
            support_xyz,
            xyz_batch_cnt,
            new_xyz,
            new_xyz_grid_centers,
            new_xyz_batch_cnt,
            self.max_neighbour_distance,
            self.nsample,
            self.neighbor_type,
            0,
            self.num_total_grids,
            self.neighbor_distance_multiplier,
        )
        rows = pointops.interpolate(support_features, idx, _layers.inverse_distance_weights(dist))
        if self.use_xyz:
            local_xyz = new_xyz_grid_centers[:, :, None] - pointops.group(support_xyz, idx)
            rows = torch.cat([rows, local_xyz.masked_fill(idx[..., None] < 0, 0).flatten(2)], 2)
        rows = rows.flatten(0, 1)
        return rows if self.mlp is None else _layers.on_rows(self.mlp, rows)


class VectorPoolAggregationModule(nn.Module):
    """Describes each cell around a query, and gives each cell weights of its own."""

    def __init__(
        self,
        input_channels: int,
        num_local_voxel: Sequence[int] = (3, 3, 3),
        local_aggregation_type: str = "local_interpolation",
        num_reduced_channels: int | None = 30,
        num_channels_of_local_aggregation: int = 32,
        post_mlps: Sequence[int] = (128,),
        max_neighbor_distance: float | None = None,
        neighbor_nsample: int = -1,
        neighbor_type: int = 0,
        neighbor_distance_multiplier: float = 2.0,
    ) -> None:
        super().__init__()
        check_choice(
            "local_aggregation_type", local_aggregation_type, "local_interpolation", *_POOLING_TYPES
        )
        if max_neighbor_distance is None:
            raise TypeError("max_neighbor_distance must be a number, got None")
        reduced = input_channels if num_reduced_channels is None else num_reduced_channels
        self.num_local_voxel, self.total_voxels = num_local_voxel, math.prod(num_local_voxel)
        self.local_aggregation_type, self.num_reduced_channels = local_aggregation_type, reduced
        self.max_neighbour_distance = max_neighbor_distance
        self.neighbor_nsample, self.neighbor_type = neighbor_nsample, neighbor_type

        self.local_interpolate_module: VectorPoolLocalInterpolateModule | None = None
        if local_aggregation_type == "local_interpolation":
            self.local_interpolate_module = VectorPoolLocalInterpolateModule(
                None,
                num_local_voxel,
                max_neighbor_distance,
                neighbor_nsample,
                neighbor_type,
                neighbour_distance_multiplier=neighbor_distance_multiplier,
            )
        cells = self.total_voxels
        before = cells * (reduced + (3 if self.local_interpolate_module is None else 9))
        after = cells * num_channels_of_local_aggregation
        self.separate_local_aggregation_layer = nn.Sequential(
            *_layers.conv_norm(before, after, dims=1, groups=cells), nn.ReLU()
        )
        self.post_mlps = _layers.shared_mlp([after, *post_mlps], dims=1)
        self.init_weights()

    def init_weights(self) -> None:
        _layers.kaiming_init(self)

    @staticmethod
    def get_dense_voxels_by_center(
        point_centers: Tensor, max_neighbour_distance: float, num_voxels: Sequence[int]
    ) -> Tensor:
        """The centres (M, G, 3) of the cells around each of `point_centers`, x slowest."""
        steps = [torch.arange(1 - n, n, 2, device=point_centers.device) / n for n in num_voxels]
        centres: Tensor = torch.cartesian_prod(*steps) * max_neighbour_distance
        return point_centers[:, None] + centres

    def forward(
        self,
        xyz: Tensor,
        xyz_batch_cnt: Tensor,
        new_xyz: Tensor,
        new_xyz_batch_cnt: Tensor,
        features: Tensor,
        **kwargs: Any,
    ) -> tuple[Tensor, Tensor]:
        """`new_xyz`, and (M, post_mlps[-1])."""
        width, reach = self.num_reduced_channels, self.max_neighbour_distance
        if (channels := features.shape[-1]) % width:
            raise ValueError(f"features must have a multiple of {width} channels, got {channels}")
        features = features.unflatten(1, (-1, width)).sum(1)
        shape = len(new_xyz), self.total_voxels
        if self.local_interpolate_module is not None:
            centres = self.get_dense_voxels_by_center(new_xyz, reach, self.num_local_voxel)
            cells = self.local_interpolate_module(
                xyz, features, xyz_batch_cnt, new_xyz, centres, new_xyz_batch_cnt
            ).unflatten(0, shape)
        else:
            nx, ny, nz = self.num_local_voxel
            pooled, local_xyz, _, _ = _vector_pool.vector_pool_with_voxel_query_op(
                *(xyz, xyz_batch_cnt, features, new_xyz, new_xyz_batch_cnt),
                *(nx, ny, nz, reach, width),
                use_xyz=True,
                nsample=self.neighbor_nsample,
                neighbor_type=self.neighbor_type,
                pooling_type=_POOLING_TYPES[self.local_aggregation_type],
            )
            cells = torch.cat([local_xyz.view(*shape, 3), pooled.view(*shape, width)], 2)
        encoded = self.separate_local_aggregation_layer(cells.flatten(1).T[None])
        return new_xyz, self.post_mlps(encoded)[0].T


class VectorPoolAggregationModuleMSG(nn.Module):
    """One `VectorPoolAggregationModule` for each `GROUP_CFG_{k}` of `config`, and a joint MLP."""

    def __init__(self, input_channels: int, config: Any) -> None:
        super().__init__()
        self.model_cfg, self.num_groups = config, config["NUM_GROUPS"]
        groups = [config[f"GROUP_CFG_{k}"] for k in range(self.num_groups)]
        for k, group in enumerate(groups):
            layer = VectorPoolAggregationModule(
                input_channels,
                group["NUM_LOCAL_VOXEL"],
                config["LOCAL_AGGREGATION_TYPE"],
                config.get("NUM_REDUCED_CHANNELS"),
                config["NUM_CHANNELS_OF_LOCAL_AGGREGATION"],
                group["POST_MLPS"],
                group["MAX_NEIGHBOR_DISTANCE"],
                group["NEIGHBOR_NSAMPLE"],
            )
            self.add_module(f"layer_{k}", layer)
        width = 3 + sum(group["POST_MLPS"][-1] for group in groups)
        self.msg_post_mlps = _layers.shared_mlp([width, *config["MSG_POST_MLPS"]], dims=1)

    def forward(self, **kwargs: Any) -> tuple[Tensor, Tensor]:
        """Takes the arguments of `VectorPoolAggregationModule.forward`, by keyword."""
        scales = [getattr(self, f"layer_{k}")(**kwargs)[1] for k in range(self.num_groups)]
        rows = torch.cat([kwargs["new_xyz"], *scales], 1)
        return kwargs["new_xyz"], self.msg_post_mlps(rows.T[None])[0].T
