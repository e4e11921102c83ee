"""The reductions and their backward passes on packed scans, beside PyTorch and torch_scatter."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn.functional import pad

import pointops
from benchmarks.cases._peers import installed
from benchmarks.data import Data
from benchmarks.measure import Case, with_backward

CELLS = {"pillars": (0.32, 0.32, 100), "voxels": (0.1, 0.1, 0.15)}


@cache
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


def beside(ours: Callable, peers: dict[str, Callable], features: Tensor) -> Case:
    timed = partial(with_backward, grad=torch.randn_like(ours(features)))
    return Case(timed(ours, features), {name: timed(f, features) for name, f in peers.items()})


def scatter_case(data: Data, device: str, kind: str, reduce: str, channels: int) -> Case:
    index, size = groups_of(data, kind, device)
    is_softmax = reduce == "softmax"
    options = {"index": index} | ({} if is_softmax else {"reduce": reduce})
    ours = pointops.scatter_softmax if is_softmax else pointops.scatter_reduce
    plain = plain_softmax if is_softmax else plain_scatter
    peers: dict[str, Callable] = {"PyTorch": partial(plain, size=size, **options)}
    for name, package in installed("torch_scatter", device).items():
        theirs = package.scatter_softmax if is_softmax else package.scatter
        peers[name] = partial(theirs, dim=0, dim_size=size, **options)
    features = torch.randn(len(index), channels, device=device)
    return beside(partial(ours, size=size, **options), peers, features)


def segment_case(data: Data, device: str, kind: str) -> Case:
    index, _ = groups_of(data, kind, device)
    offsets = pad(index.bincount().cumsum(0), (1, 0))
    plain = partial(torch.segment_reduce, reduce="max", offsets=offsets, unsafe=True)
    peers: dict[str, Callable] = {"PyTorch": plain}
    for name, package in installed("torch_scatter", device).items():
        peers[name] = partial(package.segment_csr, indptr=offsets, reduce="max")
    ours = partial(pointops.segment_reduce, offsets=offsets, reduce="max")
    return beside(ours, peers, torch.randn(len(index), 64, device=device))


def neighbors_case(data: Data, device: str) -> Case:
    xyz, offsets = data.packed_scans()
    xyz, offsets = xyz[: offsets[2]].to(device), offsets[:3].to(device)
    idx = pointops.knn(xyz, xyz, 16, x_offsets=offsets, y_offsets=offsets).idx
    return beside(
        lambda features: pointops.group_reduce(features, idx, "max"),
        {"PyTorch": lambda features: features[idx].max(1).values},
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
