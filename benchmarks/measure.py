"""How a call is timed. docs/benchmarks.md gives the method in words."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch

Call = Callable[[], object]

MOST_CALLS = 30
SECONDS_PER_CALLER = 1.0
L2_FLUSH_BYTES = 128 * 2**20
HOST_HEAD_START_CYCLES = 2_000_000


@dataclass
class Case:
    """One job, as pointops does it and as each peer does."""

    ours: Call
    peers: dict[str, Call] = field(default_factory=dict)
    wall: bool = False  # Whether the host's time counts.

    @classmethod
    def beside(cls, ours: Call, plain: Callable[..., object], *inputs: object) -> "Case":
        return cls(ours, {n: partial(f, *inputs) for n, f in plain_and_compiled(plain).items()})


def plain_and_compiled(function: Callable) -> dict[str, Callable]:
    return {"PyTorch": function, "torch.compile": torch.compile(function, dynamic=False)}


def milliseconds(call: Call, device: str, wall: bool = False) -> float:
    """The median of up to 30 samples; fewer for slow calls."""
    sample = _cpu_sample if device == "cpu" else _wall_sample if wall else _gpu_sample
    call()
    # Host time takes much longer to settle than GPU time does.
    warm_at = time.perf_counter() + (SECONDS_PER_CALLER if wall else 0)
    while time.perf_counter() < warm_at:
        call()
    first = sample(call)
    count = min(MOST_CALLS, int(1000 * SECONDS_PER_CALLER / first))
    return statistics.median([sample(call) for _ in range(count)] or [first])


def peak_megabytes(call: Call) -> float:
    """GPU memory above what was allocated before the call."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def _cpu_sample(call: Call) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1000


def _gpu_sample(call: Call) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.zeros(L2_FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    torch.cuda._sleep(HOST_HEAD_START_CYCLES)
    start.record()
    call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


def _wall_sample(call: Call, loop: int = 20) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(loop):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1000 / loop


def with_backward(
    loss: Callable[..., torch.Tensor], *inputs: torch.Tensor, grad: object = None
) -> Call:
    """A call that finds `loss(*inputs)` and its gradients."""
    tracked = [value.detach().requires_grad_() for value in inputs]
    return lambda: torch.autograd.grad(loss(*tracked), tracked, grad)
