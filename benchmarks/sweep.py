"""Prints, as CSV, the GPU time of Chamfer and the approximate EMD across sizes, beside PyTorch.

`python -m benchmarks.charts --sweep CSV` draws it. The clouds are uniform and of unit size. Each
call is replayed as a CUDA graph, and torch.compile compiles each shape anew. The peers stop where
their table of distances would pass 2^30 entries, and pointops after a call of 0.7 s. In many
dimensions, the EMD's time steps up where its distances outgrow the buffer that keeps them between
rounds.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import pointops
from benchmarks.cases import chamfer
from benchmarks.cases import emd_approx as approx_emd
from benchmarks.measure import Call, measure, plain_and_compiled, with_backward

DIMENSIONS = [2, 3, 4, 8, 64]
POINTS_AT_ANY_BATCH = 1024
SHAPES = {
    "points": [(1, 2**power) for power in range(6, 21)],
    "batch": [(2**power, POINTS_AT_ANY_BATCH) for power in range(9)],
}
TOO_SLOW_TO_DOUBLE_MS = 700
# A peer's table holds at most so many coordinate differences or, once compiled, distances.
LARGEST_TABLE = 2**30


def chamfer_calls(x: Tensor, y: Tensor) -> dict[str, Call]:
    def both_ways(x: Tensor, y: Tensor) -> object:
        table = approx_emd.squared_distances(x, y)
        return table.min(2), table.min(1)

    def each_way(x: Tensor, y: Tensor) -> object:
        return chamfer.nearest(x, y), chamfer.nearest(y, x)

    return {
        "pointops": partial(pointops.chamfer_neighbors, x, y),
        "PyTorch": partial(both_ways, x, y),
        "torch.compile": partial(plain_and_compiled(each_way)["torch.compile"], x, y),
    }


def emd_calls(x: Tensor, y: Tensor) -> dict[str, Call]:
    losses = {"pointops": pointops.approx_emd} | {n: p.loss for n, p in approx_emd.peers().items()}
    return {name: with_backward(loss, x, y) for name, loss in losses.items()}


OPS: dict[str, Callable[[Tensor, Tensor], dict[str, Call]]] = {
    "chamfer_neighbors": chamfer_calls,
    "approx_emd and backward": emd_calls,
}


def replay_time(call: Call) -> float:
    """As a CUDA graph, so that the many small kernels of a peer never wait for the host."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        call()
    return measure(graph.replay, "cuda")[0]


def series(op: str, dims: int, axis: str, peers: bool) -> Iterator[tuple[int, int, str, float]]:
    """The peers are slow to compile, so above 1024 points they run only every other size."""
    for step, (batch, points) in enumerate(SHAPES[axis]):
        torch.compiler.reset()
        torch.manual_seed(0)
        x, y = torch.rand(2, batch, points, dims, device="cuda") / dims**0.5
        calls = OPS[op](x, y)
        ours = replay_time(calls.pop("pointops"))
        yield batch, points, "pointops", ours
        for name, call in calls.items():
            table = batch * points**2 * (dims if name == "PyTorch" else 1)
            if peers and (step % 2 == 0 or batch * points <= 1024) and table <= LARGEST_TABLE:
                yield batch, points, name, replay_time(call)
        if ours > TOO_SLOW_TO_DOUBLE_MS:
            return


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("--ops", nargs="+", choices=OPS, default=list(OPS))
    parser.add_argument("--dims", nargs="+", type=int, default=DIMENSIONS)
    parser.add_argument("--axes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("the sweep needs a GPU")

    print("op,axis,dims,batch,points,caller,ms")
    with torch.cuda.stream(torch.cuda.Stream()):
        for op in arguments.ops:
            for dims in arguments.dims:
                for axis in arguments.axes:
                    for batch, points, name, time in series(op, dims, axis, arguments.peers):
                        print(f"{op},{axis},{dims},{batch},{points},{name},{time:.4g}", flush=True)


if __name__ == "__main__":
    main()
