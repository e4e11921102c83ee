"""Certified transport cases, beside POT's exact solver on the CPU."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor

import pointops
from benchmarks.data import Data, Pair
from benchmarks.measure import Case

LARGEST_TABLE = 2048 * 2048  # POT stores every distance, so it gets no larger pair.
SCAN_SAMPLES = [512, 2048, 8192, 32768]


def with_pot(
    x: Tensor, y: Tensor, x_weights: Tensor | None = None, y_weights: Tensor | None = None
) -> list[float]:
    import ot

    def optimum(pair: int) -> float:
        masses = (
            [] if w is None else (w[pair].double() / w[pair].double().sum()).numpy()
            for w in (x_weights, y_weights)
        )
        table = ot.dist(x[pair].double().numpy(), y[pair].double().numpy())
        return float(ot.emd2(*masses, table, numItermax=10**9))

    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return list(threads.map(optimum, range(len(x))))


def case(solver: Callable, make: Callable[[], Pair | dict[str, Tensor]], device: str) -> Case:
    made = make()
    named = made if isinstance(made, dict) else dict(zip("xy", made, strict=True))
    inputs = {name: value.to(device) for name, value in named.items()}
    if not solver(**inputs).converged.all():
        raise RuntimeError("the solver did not converge, so its time would mean nothing")
    is_small = inputs["x"].shape[1] * inputs["y"].shape[1] <= LARGEST_TABLE
    has_peer = device == "cpu" and is_small and find_spec("ot")
    return Case(partial(solver, **inputs), {"POT": partial(with_pot, **inputs)} if has_peer else {})


def half_zeros(x: Tensor, y: Tensor) -> Pair:
    kept = (torch.arange(x.shape[1]) < x.shape[1] // 2)[:, None]
    return x * kept, y * kept


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    def unweighted(*sizes: int) -> Pair:
        inputs = data.weighted_pair(*sizes)
        return inputs["x"], inputs["y"]

    def less_a_point() -> Pair:
        shape = data.shape_pair(1, 2048)[1]
        return shape, shape[:, 1:]

    batch = 32 if device == "cuda" else 4
    inputs = {
        f"{batch} x 2048 to 1536, weighted": partial(data.weighted_pair, batch, 2048, 1536),
        "4 x 2048 to 16384, other shape": partial(unweighted, 4, 2048, 16384),
        "1 x 2048 to itself less a point": less_a_point,
        "1 x 16384": partial(data.shape_pair, 1, 16384),
        "1 x 8192, half zeros": lambda: half_zeros(*data.shape_pair(1, 8192)),
        **{f"{n} points of each scan": partial(data.scan_samples, n) for n in SCAN_SAMPLES},
        "two scans": partial(data.scan_pair, 3),
    }
    for name, make in inputs.items():
        solver = pointops.certified_transport
        yield f"certified_transport, {name}", partial(case, solver, make, device)
