"""`group` and `interpolate` with their backward passes, beside PyTorch's indexing."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import pointops
from benchmarks.data import Data
from benchmarks.measure import Case, plain_and_compiled, with_backward
from benchmarks.scenes import lidar_batch

CENTRES = 4096


def plain_group(features: Tensor, idx: Tensor) -> Tensor:
    return features[torch.arange(len(idx), device=idx.device)[:, None, None], idx]


def plain_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    return (plain_group(features, idx) * weight[..., None]).sum(-2)


def both_ways(ours: Callable, plain: Callable, features: Tensor, **others: Tensor) -> Case:
    grad = torch.randn_like(ours(features, **others))
    calls = {
        name: with_backward(partial(function, **others), features, grad=grad)
        for name, function in {"ours": ours, **plain_and_compiled(plain)}.items()
    }
    return Case(calls.pop("ours"), calls)


def group_case(data: Data, dtype: torch.dtype, device: str) -> Case:
    xyz = lidar_batch(data).to(device)
    idx = pointops.knn(xyz[:, :CENTRES], xyz, 32).idx
    features = torch.randn(*xyz.shape[:2], 64, dtype=dtype, device=device)
    return both_ways(pointops.group, plain_group, features, idx=idx)


def interpolate_case(data: Data, dtype: torch.dtype, device: str) -> Case:
    xyz = lidar_batch(data).to(device)
    dist, idx = pointops.knn(xyz, xyz[:, :CENTRES], 3)
    weight = (-dist).softmax(2).to(dtype)
    features = torch.randn(len(xyz), CENTRES, 256, dtype=dtype, device=device)
    return both_ways(pointops.interpolate, plain_interpolate, features, idx=idx, weight=weight)


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    for name, make_case in [
        ("group and backward, 64 channels", group_case),
        ("interpolate and backward, 256 channels", interpolate_case),
    ]:
        yield name, partial(make_case, data, torch.float32, device)
        yield f"{name}, bfloat16", partial(make_case, data, torch.bfloat16, device)
