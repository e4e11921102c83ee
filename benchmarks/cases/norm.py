"""The layers of `pointops.nn` with their backward passes, beside PyTorch's own modules."""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

import pointops
from benchmarks.data import Data
from benchmarks.measure import Case, plain_and_compiled, with_backward


def both_ways(ours: Callable, plain: Callable, x: Tensor, wall: bool = False) -> Case:
    grad = torch.randn_like(ours(x))
    functions = {"ours": ours, **plain_and_compiled(plain)}
    calls = {name: with_backward(function, x, grad=grad) for name, function in functions.items()}
    return Case(calls.pop("ours"), calls, wall)


def norm_case(shape: tuple[int, ...], dtype: torch.dtype, device: str, wall: bool = False) -> Case:
    norm = (nn.BatchNorm2d if len(shape) == 4 else nn.BatchNorm1d)(shape[1])
    plain = nn.Sequential(norm, nn.ReLU()).to(device)
    x = torch.randn(shape, dtype=dtype, device=device)
    return both_ways(pointops.nn.accelerate(copy.deepcopy(plain)), plain, x, wall)


def edge_conv_case(batch: int, device: str) -> Case:
    def plain(x: Tensor) -> Tensor:
        own = x[:, :, None].expand(-1, -1, idx.shape[2], -1)
        edges = torch.cat([own, x[torch.arange(batch, device=device)[:, None, None], idx] - own], 3)
        return layer.mlp(edges.flatten(0, 2)).unflatten(0, idx.shape).max(2).values

    # Features that vary smoothly over a cloud, as a network's do.
    x = (torch.rand(batch, 1024, 3, device=device) @ torch.randn(3, 64, device=device)).sin()
    idx = pointops.knn(x, x, 20).idx
    layer = pointops.nn.EdgeConv(64, [128]).to(device)
    return both_ways(partial(layer, idx=idx), plain, x)


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    norms = [((30000, 32, 8), torch.float32), ((4, 64, 1024, 32), torch.float32)]
    if device == "cuda":
        norms = [((300000, 32, 8), torch.float16), ((24, 64, 1024, 32), torch.float32)]
    for shape, dtype in [*norms, ((400000, 32), norms[0][1])]:
        name = f"norm, ReLU and backward, {' x '.join(map(str, shape))}"
        yield (
            name + ", float16" * (dtype == torch.float16),
            partial(norm_case, shape, dtype, device),
        )
    small = partial(norm_case, (32, 256), torch.float32, device, wall=True)
    yield "norm, ReLU and backward, 32 x 256, wall", small
    batch = 32 if device == "cuda" else 4
    name = f"EdgeConv and backward, 64 to 128 channels, k = 20, {batch} x 1024"
    yield name, partial(edge_conv_case, batch, device)
