"""The reductions and their backward passes on packed scans, beside PyTorch's own."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

import pointops
from benchmarks.data import Data
from benchmarks.measure import Case, with_backward

CELLS = {"pillars": (0.32, 0.32, 100), "voxels": (0.1, 0.1, 0.15)}


def groups_of(data: Data, kind: str, device: str) -> tuple[Tensor, int]:
    """Each point's pillar, voxel or cloud, and their number."""
    xyz, offsets = data.packed_scans()
    index = pointops.cloud_indices(offsets, len(xyz))
    if kind in CELLS:
        cells = (xyz / torch.tensor(CELLS[kind])).floor().long() % 4096
        for axis in cells.unbind(1):
            index = index * 4096 + axis
        index = index.unique(return_inverse=True)[1]
    return index.to(device), int(index.max()) + 1


def plain_scatter(features: Tensor, index: Tensor, size: int, reduce: str) -> Tensor:
    targets = index[:, None].expand_as(features)
    results = features.new_zeros(size, features.shape[1])
    name = "amax" if reduce == "max" else reduce
    return results.scatter_reduce(0, targets, features, name, include_self=False)


def plain_softmax(features: Tensor, index: Tensor, size: int) -> Tensor:
    powers = (features - plain_scatter(features.detach(), index, size, "max")[index]).exp()
    return powers / plain_scatter(powers, index, size, "sum")[index]


def beside(ours: Callable, plain: Callable, features: Tensor) -> Case:
    grad = torch.randn_like(ours(features))
    calls = [with_backward(function, features, grad=grad) for function in (ours, plain)]
    return Case(calls[0], {"PyTorch": calls[1]})


def scatter_case(data: Data, device: str, kind: str, reduce: str, channels: int) -> Case:
    index, size = groups_of(data, kind, device)
    options = {"index": index, "size": size} | ({} if reduce == "softmax" else {"reduce": reduce})
    ours = pointops.scatter_softmax if reduce == "softmax" else pointops.scatter_reduce
    plain = plain_softmax if reduce == "softmax" else plain_scatter
    features = torch.randn(len(index), channels, device=device)
    return beside(partial(ours, **options), partial(plain, **options), features)


def segment_case(data: Data, device: str, kind: str) -> Case:
    index, _ = groups_of(data, kind, device)
    offsets = pad(index.bincount().cumsum(0), (1, 0))
    return beside(
        lambda features: pointops.segment_reduce(features, offsets, "max"),
        lambda features: torch.segment_reduce(features, "max", offsets=offsets, unsafe=True),
        torch.randn(len(index), 64, device=device),
    )


def neighbors_case(data: Data, device: str) -> Case:
    xyz, offsets = data.packed_scans()
    xyz, offsets = xyz[: offsets[2]].to(device), offsets[:3].to(device)
    idx = pointops.knn(xyz, xyz, 16, x_offsets=offsets, y_offsets=offsets).idx
    return beside(
        lambda features: pointops.group_reduce(features, idx, "max"),
        lambda features: features[idx].max(1).values,
        torch.randn(len(xyz), 64, device=device),
    )


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    for kind, reduce, channels in [
        ("pillars", "max", 64),
        ("pillars", "mean", 64),
        ("voxels", "max", 64),
        ("voxels", "mean", 3),
        ("pillars", "softmax", 8),
    ]:
        name = f"scatter {reduce} and backward, {kind} of 8 scans, {channels} channels"
        yield name, partial(scatter_case, data, device, kind, reduce, channels)
    for kind in ("pillars", "clouds"):
        name = f"segment max and backward, {kind} of 8 scans, 64 channels"
        yield name, partial(segment_case, data, device, kind)
    name = "max over 16 neighbours and backward, 2 scans, 64 channels"
    yield name, partial(neighbors_case, data, device)
