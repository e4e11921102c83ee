"""Approximate EMD cases, beside the same algorithm in plain PyTorch."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import pointops
from benchmarks.data import Data
from benchmarks.measure import Case, with_backward
from pointops.compat import msn


def squared_distances(x: Tensor, y: Tensor) -> Tensor:
    return (x[:, :, None] - y[:, None]).square().sum(3)


def one_round(
    table: Tensor, scale: Tensor, match: Tensor, left: Tensor, right: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    kernel = torch.exp(-scale * table)
    u = left / (1e-9 + (kernel * right).sum(2, keepdim=True))
    asked = right * (kernel * u).sum(1, keepdim=True)
    moved = kernel * u * ((right / (asked + 1e-9)).clamp(max=1) * right)
    return match + moved, (left - moved.sum(2, keepdim=True)).relu(), (right - asked).relu()


def plain_cost(x: Tensor, y: Tensor, match: Tensor) -> Tensor:
    return (match * squared_distances(x, y)).sum()


class Plain:
    """The approximate EMD of clouds of equal size. `wrap` may compile each of its steps."""

    def __init__(self, wrap: Callable[[Callable], Callable]) -> None:
        self.table, self.round, self.cost = map(wrap, (squared_distances, one_round, plain_cost))

    @torch.no_grad()
    def match(self, x: Tensor, y: Tensor) -> Tensor:
        table = self.table(x, y)
        state = (
            torch.zeros_like(table),
            torch.ones_like(table[..., :1]),
            torch.ones_like(table[:, :1]),
        )
        for scale in [4.0**power for power in range(7, -2, -1)] + [0.0]:
            state = self.round(table, table.new_full((), scale), *state)
        return state[0]

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        return self.cost(x, y, self.match(x, y)) / x[..., 0].numel()


def peers() -> dict[str, Plain]:
    compiled = Plain(partial(torch.compile, dynamic=False))
    return {"PyTorch": Plain(lambda step: step), "torch.compile": compiled}


def loss_case(data: Data, device: str, batch: int, points: int, prediction: str) -> Case:
    x, y = (cloud.to(device) for cloud in data.shape_pair(batch, points, prediction))
    calls = {name: with_backward(peer.loss, x, y) for name, peer in peers().items()}
    return Case(with_backward(pointops.approx_emd, x, y), calls)


def match_case(data: Data, device: str, batch: int) -> Case:
    x, y = (cloud.to(device) for cloud in data.shape_pair(batch, 2048))
    calls = {name: partial(peer.match, x, y) for name, peer in peers().items()}
    return Case(partial(pointops.approx_match, x, y), calls)


def cost_case(data: Data, device: str, batch: int) -> Case:
    x, y = (cloud.to(device) for cloud in data.shape_pair(batch, 2048))
    match = pointops.approx_match(x, y)
    calls = {name: with_backward(partial(p.cost, match=match), x, y) for name, p in peers().items()}
    return Case(with_backward(lambda x, y: pointops.match_cost(x, y, match).sum(), x, y), calls)


def msn_case(data: Data, device: str, batch: int, points: int) -> Case:
    x, y = (cloud.to(device) for cloud in data.shape_pair(batch, points))
    return Case(partial(msn.emdFunction.apply, x, y, 0.005, 50))


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    batch = 32 if device == "cuda" else 4
    sizes = [(batch, 2048, "near"), (batch, 2048, "other")]
    if device == "cuda":
        sizes += [(1, 2048, "near"), (4, 16384, "near")]
    for size in sizes:
        name = "approx_emd and backward, {} x {}, {}".format(*size).removesuffix(", near")
        yield name, partial(loss_case, data, device, *size)
    yield f"approx_match, {batch} x 2048", partial(match_case, data, device, batch)
    yield f"match_cost and backward, {batch} x 2048", partial(cost_case, data, device, batch)
    for size in [(batch, 2048), (batch // 4, 8192)]:
        yield "MSN's auction, {} x {}".format(*size), partial(msn_case, data, device, *size)
