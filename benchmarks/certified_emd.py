"""Certified EMD cases, beside POT's exact solver on the CPU."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor

import pointops
from benchmarks.data import Data, Pair
from benchmarks.measure import Case


def with_pot(x: Tensor, y: Tensor) -> list[float]:
    import ot

    def optimum(first: Tensor, second: Tensor) -> float:
        table = ot.dist(first.double().numpy(), second.double().numpy())
        return float(ot.emd2([], [], table, numItermax=10**9))

    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return list(threads.map(optimum, x, y))


def case(clouds: Callable[[], Pair], device: str) -> Case:
    x, y = (cloud.to(device) for cloud in clouds())
    if not pointops.certified_match(x, y).converged.all():
        raise RuntimeError("the solver did not converge, so its time would mean nothing")
    peers = {"POT": partial(with_pot, x, y)} if device == "cpu" and find_spec("ot") else {}
    return Case(partial(pointops.certified_emd, x, y), {**peers})


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    batch = 32 if device == "cuda" else 4
    sizes = [(batch, 2048, prediction) for prediction in ("near", "other", "blob")]
    if device == "cuda":
        sizes += [(4, 16384, "near"), (4, 16384, "other")]
    for size in sizes:
        name = "certified_emd, {} x {}, {}".format(*size).removesuffix(", near")
        yield name, partial(case, partial(data.shape_pair, *size), device)
    if device == "cuda":
        samples = partial(data.scan_samples, 16384)
        yield "certified_emd, 16384 points of each scan", partial(case, samples, device)
