"""Sparse convolution cases, beside a gather, a matrix product and `index_add` for each offset."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

import pointops
from benchmarks.data import Data
from benchmarks.measure import Case, with_backward
from benchmarks.scenes import LOW, front_views

Scene = tuple[Tensor, tuple[int, ...]]


def shuffled_voxels(clouds: list[np.ndarray]) -> Tensor:
    rng = np.random.default_rng(0)
    cells = [rng.permutation(np.unique(cloud.astype(np.int32), axis=0)) for cloud in clouds]
    return torch.from_numpy(np.vstack([np.insert(c, 0, b, axis=1) for b, c in enumerate(cells)]))


@cache
def front(data: Data, scenes: int) -> Scene:
    """A KITTI detector's input: voxels of 5 x 5 x 10 cm, with about five neighbours each."""
    views = [((view - LOW) / (0.05, 0.05, 0.1))[:, ::-1] for view in front_views(data)[:scenes]]
    return shuffled_voxels(views), (scenes, 41, 1600, 1408)


@cache
def surfaces(data: Data, scenes: int) -> Scene:
    """Sixteen shapes for each scene, side by side, with about as many neighbours as a room's."""
    places = 1.1 * np.indices((4, 4, 1)).reshape(3, 16, 1).transpose(1, 2, 0)
    cloud = ((data.shapes + places + 0.55) * 60).reshape(-1, 3)
    return shuffled_voxels([cloud + scene / 4 for scene in range(scenes)]), (scenes, 272, 272, 72)


def plain_convolution(m: pointops.KernelMap) -> Callable[[Tensor, Tensor], Tensor]:
    """The pairs of rows are listed beforehand, as the map is."""
    columns = m._outputs.table.T.long()
    pairs = [((column >= 0).nonzero()[:, 0], column[column >= 0]) for column in columns]

    def convolve(features: Tensor, weight: Tensor) -> Tensor:
        result = features.new_zeros(columns.shape[1], len(weight))
        for (rows, sources), matrix in zip(pairs, weight.flatten(1, -2).unbind(1), strict=True):
            result.index_add_(0, rows, features.index_select(0, sources) @ matrix.T)
        return result

    return convolve


def layer(
    make_scene: Callable[[], Scene],
    device: str,
    ins: int,
    outs: int,
    dtype: torch.dtype,
    *,
    groups: int = 1,
    kernel_size: int = 3,
    with_map: bool = False,
    **options: object,
) -> Case:
    coords, shape = make_scene()
    make_map = partial(pointops.kernel_map, coords.to(device), shape, kernel_size, **options)
    m = make_map()
    sizes = (len(coords), ins), (outs, *m.kernel_size, ins // groups), (len(m.coords), outs)
    *inputs, grad = (torch.randn(size, device=device, dtype=dtype) for size in sizes)

    def ours(features: Tensor, weight: Tensor) -> Tensor:
        return pointops.sparse_conv(
            features, weight, make_map() if with_map else m, allow_tf32=False
        )

    peers = {} if with_map or groups > 1 else {"PyTorch": plain_convolution(m)}
    step = {name: with_backward(f, *inputs, grad=grad) for name, f in peers.items()}
    return Case(with_backward(ours, *inputs, grad=grad), step)


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    title = "sparse_conv and backward"
    if device == "cpu":
        for width in (32, 128):
            make = partial(layer, partial(front, data, 1), device, width, width, torch.float32)
            yield f"{title}, one front, {width} wide", make
        return
    for scene in (front, surfaces):
        for width in (16, 32, 64, 128, 256):
            make = partial(layer, partial(scene, data, 4), device, width, width, torch.float16)
            yield f"{title}, {scene.__name__}, {width} wide", make
    on_front, half = partial(layer, partial(front, data, 4), device), torch.float16
    strided = {"stride": 2, "padding": 1, "mode": "regular", "with_map": True}
    yield f"{title}, front, 64 wide, full float32", partial(on_front, 64, 64, torch.float32)
    yield f"{title}, front, 64 wide, depthwise", partial(on_front, 64, 64, half, groups=64)
    yield f"{title}, front, 4 to 32, 5 x 5 x 5", partial(on_front, 4, 32, half, kernel_size=5)
    yield f"kernel_map, {title}, front, 32 wide", partial(on_front, 32, 32, half, with_map=True)
    yield (
        f"kernel_map, {title}, front, 32 to 64, stride 2",
        partial(on_front, 32, 64, half, **strided),
    )
