"""Certified matching cases, beside POT's exact solver on the CPU."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

import pointops
from benchmarks.cases import emd_transport as transport
from benchmarks.data import Data, Pair
from benchmarks.measure import Case

# `certified_emd` runs the same op, but does not say whether it converged.
case = partial(transport.case, pointops.certified_match)


def cube() -> Pair:
    x, y = torch.rand(2, 2, 8192, 3, generator=torch.Generator().manual_seed(0)) - 0.5
    return x, y


def four_clusters() -> Pair:
    """Four clusters, 0.001 wide and 10 apart, whose sizes differ between the two clouds."""
    places = torch.rand(2, 2, 8192, generator=torch.Generator().manual_seed(1))
    x, y = 10 * torch.eye(4, 3)[(4 * places).long()] + 1e-3 * torch.stack(cube())
    return x, y


GENERATED = {
    "a cube": cube,
    "a cube, half zeros": lambda: transport.half_zeros(*cube()),
    "four clusters": four_clusters,
}


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    batch = 32 if device == "cuda" else 4
    sizes = [(batch, 2048, prediction) for prediction in ("near", "other", "blob")]
    if device == "cuda":
        sizes += [(4, 16384, "near"), (4, 16384, "other")]
    for size in sizes:
        name = "certified_emd, {} x {}, {}".format(*size).removesuffix(", near")
        yield name, partial(case, partial(data.shape_pair, *size), device)
    for kind, make in GENERATED.items():
        yield f"certified_emd, 2 x 8192, {kind}", partial(case, make, device)
    if device == "cuda":
        samples = partial(data.scan_samples, 16384)
        yield "certified_emd, 16384 points of each scan", partial(case, samples, device)
