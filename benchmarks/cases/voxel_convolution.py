"""Sparse layers, beside spconv, and beside a gather, a product and `index_add` for each offset."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import pointops
from benchmarks.cases._peers import installed
from benchmarks.data import Data
from benchmarks.measure import Call, Case, with_backward
from benchmarks.scenes import LOW, four_scans, front_views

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
def whole_scans(data: Data, scenes: int) -> Scene:
    """A LiDAR segmenter's input: voxels of 5 cm, in sorted order."""
    clouds = [(scan - scan.min(0)) / 0.05 for scan in four_scans(data)[:scenes]]
    coords = torch.from_numpy(np.unique(shuffled_voxels(clouds), axis=0))
    return coords, (scenes, *(coords[:, 1:].amax(0) // 16 * 16 + 96).tolist())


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


def spconv_step(
    sp: Any, scene: Scene, features: Tensor, weight: Tensor, grad: Tensor | None, **options: Any
) -> Call:
    """`options` are those of `layer`. Without `grad`, only the forward pass runs."""
    (coords, (batch, *shape)), with_map = scene, options.pop("with_map", False)
    kind = sp.SparseConv3d if options.pop("mode", None) == "regular" else sp.SubMConv3d
    sizes = weight.shape[-1], weight.shape[0], weight.shape[1]
    conv = kind(*sizes, bias=False, indice_key="map", **options)
    conv.weight = torch.nn.Parameter(weight, requires_grad=grad is not None)
    features = features.detach().requires_grad_(grad is not None)
    make_input = partial(sp.SparseConvTensor, features, coords, shape, batch)
    if not with_map:  # A submanifold layer's output carries the map, for the next layer to reuse.
        make_input = partial(conv(make_input()).replace_feature, features)

    def step() -> object:
        y = conv(make_input()).features
        return y if grad is None else torch.autograd.grad(y, [features, conv.weight], grad)

    return step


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
    backward: bool = True,
    **options: Any,
) -> Case:
    coords, shape = make_scene()
    scene = coords.to(device), shape
    make_map = partial(pointops.kernel_map, *scene, kernel_size, **options)
    m = make_map()
    sizes = (len(coords), ins), (outs, *m.kernel_size, ins // groups), (len(m.coords), outs)
    features, weight, grad = (torch.randn(size, device=device, dtype=dtype) for size in sizes)

    def ours(features: Tensor, weight: Tensor) -> Tensor:
        return pointops.sparse_conv(
            features, weight, make_map() if with_map else m, allow_tf32=False
        )

    timed = partial(with_backward, grad=grad) if backward else partial
    case = Case(timed(ours, features, weight))
    if groups == 1 and not with_map:
        case.peers["PyTorch"] = timed(plain_convolution(m), features, weight)
    # spconv has no groups, and on the CPU no working backward pass.
    if groups == 1 and not (backward and device == "cpu"):
        inputs = scene, features, weight, grad if backward else None
        for name, sp in installed("spconv.pytorch", device).items():
            case.peers[name] = spconv_step(sp, *inputs, with_map=with_map, **options)
    return case


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    title = "sparse_conv and backward"
    strided = {"stride": 2, "padding": 1, "mode": "regular", "with_map": True}
    if device == "cpu":
        both_ways = partial(layer, partial(front, data, 1), device, dtype=torch.float32)
        forward = partial(both_ways, backward=False)
        for width in (32, 128):
            yield f"sparse_conv, one front, {width} wide", partial(forward, width, width)
            yield f"{title}, one front, {width} wide", partial(both_ways, width, width)
        title = "kernel_map and sparse_conv, one front"
        yield f"{title}, 32 wide", partial(forward, 32, 32, with_map=True)
        yield f"{title}, 32 to 64, stride 2", partial(forward, 32, 64, **strided)
        return
    for scene in (front, surfaces):
        for width in (16, 32, 64, 128, 256):
            make = partial(layer, partial(scene, data, 4), device, width, width, torch.float16)
            yield f"{title}, {scene.__name__}, {width} wide", make
    on_front, half = partial(layer, partial(front, data, 4), device), torch.float16
    yield f"{title}, front, 64 wide, full float32", partial(on_front, 64, 64, torch.float32)
    yield f"{title}, front, 64 wide, depthwise", partial(on_front, 64, 64, half, groups=64)
    yield f"{title}, front, 4 to 32, 5 x 5 x 5", partial(on_front, 4, 32, half, kernel_size=5)
    yield f"kernel_map, {title}, front, 32 wide", partial(on_front, 32, 32, half, with_map=True)
    yield (
        f"kernel_map, {title}, front, 32 to 64, stride 2",
        partial(on_front, 32, 64, half, **strided),
    )
