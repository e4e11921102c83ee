"""The compiled `mmcv._ext`, as far as mmdetection3d's own voxel layers call it."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from pointops.compat.mmcv._voxels import distinct_voxels, reduce_voxels, voxelization

__all__ = [
    "__getattr__",
    "dynamic_point_to_voxel_backward",
    "dynamic_point_to_voxel_forward",
    "dynamic_voxelize_forward",
    "hard_voxelize_forward",
]


def dynamic_voxelize_forward(
    points: Tensor, voxel_size: Tensor, coors_range: Tensor, coors: Tensor, NDim: int = 3
) -> None:
    found = voxelization(points, voxel_size.tolist(), coors_range.tolist(), -1, -1)
    assert isinstance(found, Tensor)
    coors.copy_(found)


def hard_voxelize_forward(
    points: Tensor,
    voxel_size: Tensor,
    coors_range: Tensor,
    voxels: Tensor,
    coors: Tensor,
    num_points_per_voxel: Tensor,
    voxel_num: Tensor,
    max_points: int,
    max_voxels: int,
    NDim: int = 3,
    deterministic: bool = True,
) -> None:
    found = voxelization(points, voxel_size.tolist(), coors_range.tolist(), max_points, max_voxels)
    for out, values in zip((voxels, coors, num_points_per_voxel), found, strict=True):
        out[: len(values)] = values
    voxel_num.fill_(len(found[0]))


def dynamic_point_to_voxel_forward(feats: Tensor, coors: Tensor, reduce_type: str) -> list[Tensor]:
    voxel_coors, voxel_of_point, counts = distinct_voxels(coors)
    reduced = reduce_voxels(feats.detach(), voxel_of_point, len(counts), reduce_type)
    return [reduced, voxel_coors, voxel_of_point.int(), counts.int()]


def dynamic_point_to_voxel_backward(
    grad_feats: Tensor,
    grad_reduced_feats: Tensor,
    feats: Tensor,
    reduced_feats: Tensor,
    coors_idx: Tensor,
    reduce_count: Tensor,
    reduce_type: str,
) -> None:
    with torch.enable_grad():
        feats = feats.detach().requires_grad_()
        reduced = reduce_voxels(feats, coors_idx, len(reduce_count), reduce_type)
    grad_feats.copy_(torch.autograd.grad(reduced, feats, grad_reduced_feats)[0])


def __getattr__(name: str) -> Callable[..., Any]:
    """Importing `mmcv.ops` asserts that every kernel exists, so the others fail only if called."""
    if name.startswith("_"):
        raise AttributeError(name)
    if name in ("get_compiler_version", "get_compiling_cuda_version"):  # For logs.
        return lambda: "n/a"

    def missing(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"pointops stands in for mmcv._ext, and does not offer {name!r}. "
            "That op needs a compiled mmcv."
        )

    return missing
