"""Voxel query cases, beside vectorised PyTorch over a dense grid."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import pointops
from benchmarks.data import Data
from benchmarks.measure import Case, plain_and_compiled
from benchmarks.scenes import VoxelScene, voxel_scene

RANGE = 4
NSAMPLE = 16
QUERIES_AT_ONCE = 6912


def dense_grid(scene: VoxelScene) -> Tensor:
    grid = scene.coords.new_full(scene.grid_shape, -1)
    grid[tuple(scene.coords.T)] = torch.arange(len(scene.coords), device=grid.device).int()
    return grid


def plain_query(
    xyz: Tensor, grid: Tensor, new_xyz: Tensor, new_coords: Tensor, radius: float
) -> Tensor:
    steps = torch.arange(-RANGE, RANGE + 1, device=grid.device)
    cells = (new_coords[:, None, 1:] + torch.cartesian_prod(steps, steps, steps)).unbind(2)
    clamped = [cell.clamp(0, size - 1) for cell, size in zip(cells, grid.shape[1:], strict=True)]
    points = grid[new_coords[:, :1], clamped[0], clamped[1], clamped[2]].long()
    hits = (points >= 0) & ((xyz[points] - new_xyz[:, None]).square().sum(2) <= radius**2)
    for cell, inside in zip(cells, clamped, strict=True):
        hits &= cell == inside
    slots = torch.where(hits, hits.cumsum(1) - 1, NSAMPLE).clamp(max=NSAMPLE)
    idx = points.new_full((len(points), NSAMPLE + 1), -1).scatter(1, slots, points)[:, :NSAMPLE]
    return torch.where(idx < 0, idx[:, :1], idx)


def make_case(data: Data, device: str, stride: int, dense: bool) -> Case:
    scene = voxel_scene(data, stride, device)
    radius = 0.2 * stride
    given = dense_grid(scene) if dense else None

    def ours() -> object:
        grid = given if dense else pointops.VoxelGrid(scene.coords, scene.grid_shape)
        options = {"max_range": (RANGE,) * 3, "radius": radius, "nsample": NSAMPLE}
        return pointops.voxel_query(scene.xyz, grid, scene.new_xyz, scene.new_coords, **options)

    def in_chunks(query: Callable[..., Tensor]) -> Tensor:
        grid = given if dense else dense_grid(scene)
        chunks = (values.split(QUERIES_AT_ONCE) for values in (scene.new_xyz, scene.new_coords))
        return torch.cat(
            [query(scene.xyz, grid, *chunk, radius) for chunk in zip(*chunks, strict=True)]
        )

    return Case(
        ours, {n: partial(in_chunks, q) for n, q in plain_and_compiled(plain_query).items()}
    )


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    for stride in (2, 8):
        yield (
            f"VoxelGrid and voxel_query, stride {stride}",
            partial(make_case, data, device, stride, False),
        )
    yield "voxel_query, dense grid given, stride 2", partial(make_case, data, device, 2, True)
