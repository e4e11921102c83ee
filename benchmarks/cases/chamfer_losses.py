"""What a training step pays for the losses of a pair of clouds, host time included."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import pointops
from benchmarks.cases.emd_approx import squared_distances
from benchmarks.data import Data
from benchmarks.measure import Call, Case, plain_and_compiled, with_backward
from pointops import metrics
from pointops.compat import pytorch3d

WITH_BACKWARD = {
    "chamfer_distance": pointops.chamfer_distance,
    "cd_l1": metrics.cd_l1,
    "cd_l2": metrics.cd_l2,
    "density_aware_chamfer": metrics.density_aware_chamfer,
    "pytorch3d's chamfer_distance": lambda x, y: pytorch3d.chamfer_distance(x, y)[0],
}
FORWARD_ONLY = {
    "fscore": metrics.fscore,
    "vmap(chamfer_distance)": torch.vmap(pointops.chamfer_distance),
}


class EmptyLoss(torch.autograd.Function):
    """Launches nothing, and so shows what autograd alone costs on this host."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor) -> Tensor:
        ctx.save_for_backward(x, y)
        return x.new_empty(())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        return tuple(map(torch.empty_like, ctx.saved_tensors))


def plain_loss(x: Tensor, y: Tensor) -> Tensor:
    table = squared_distances(x, y)
    return table.min(2).values.mean() + table.min(1).values.mean()


def both_ways(loss: Callable[..., Tensor], x: Tensor, y: Tensor) -> Call:
    return with_backward(loss, x, y, grad=torch.ones_like(loss(x, y)))


def wall_case(name: str, data: Data, device: str) -> Case:
    x, y = (cloud.to(device) for cloud in data.shape_pair(32, 2048))
    peers = plain_and_compiled(plain_loss) if name == "chamfer_distance" else {}
    peers["empty autograd"] = EmptyLoss.apply
    calls = {peer: with_backward(loss, x, y) for peer, loss in peers.items()}
    if name in FORWARD_ONLY:
        return Case(partial(FORWARD_ONLY[name], x, y), calls, wall=True)
    return Case(both_ways(WITH_BACKWARD[name], x, y), calls, wall=True)


def deterministic_case(clouds: Callable[[], tuple[Tensor, Tensor]], device: str) -> Case:
    step = both_ways(pointops.chamfer_distance, *(cloud.to(device) for cloud in clouds()))

    def deterministically() -> None:
        torch.use_deterministic_algorithms(True)
        step()
        torch.use_deterministic_algorithms(False)

    return Case(deterministically, {"any order": step})


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    for name in WITH_BACKWARD:
        yield f"{name} and backward, 32 x 2048, wall", partial(wall_case, name, data, device)
    for name in FORWARD_ONLY:
        yield f"{name}, 32 x 2048, wall", partial(wall_case, name, data, device)
    for name, clouds in [
        ("32 x 2048", partial(data.shape_pair, 32, 2048)),
        ("16 x 16384", partial(data.shape_pair, 16, 16384)),
        ("2 million and 1", lambda: (torch.rand(2_000_000, 3) / 100 + 1, torch.zeros(1, 3))),
    ]:
        case = partial(deterministic_case, clouds, device)
        yield f"chamfer_distance and backward, deterministic, {name}", case
