"""How a call is timed. docs/benchmarks.md gives the method in words."""

import gc
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
from torch.profiler import ProfilerActivity, profile

Call = Callable[[], object]

MOST_SAMPLES = 30
SECONDS, QUICK_SECONDS = 1.0, 0.03  # For each caller of a case.
L2_FLUSH_BYTES = 128 * 2**20
HOST_HEAD_START_CYCLES = 2_000_000
LONGEST_LOOP, LOOP_MS = 20, 60  # A wall time's loop of calls is shorter where the calls are slow.
PROFILED_CALLS = 3
WALL, KERNELS = ", wall", ", kernels"  # How the names of cases end.


@dataclass
class Case:
    """One job, as pointops does it and as each peer does."""

    ours: Call
    peers: dict[str, Call] = field(default_factory=dict)
    wall: bool = False  # Whether the host's time counts.
    kernels: bool = False  # Whether the time is the profiler's sum of the GPU's work.

    @classmethod
    def beside(cls, ours: Call, plain: Callable[..., object], *inputs: object) -> "Case":
        return cls(ours, {n: partial(f, *inputs) for n, f in plain_and_compiled(plain).items()})


def plain_and_compiled(function: Callable) -> dict[str, Callable]:
    return {"PyTorch": function, "torch.compile": torch.compile(function, dynamic=False)}


def measure(
    call: Call, device: str, wall: bool = False, seconds: float = SECONDS
) -> tuple[float, float | None]:
    """The median milliseconds of the samples that fit in `seconds`, and a GPU's peak megabytes."""
    call()
    if device == "cpu":
        return statistics.median(_samples(partial(_cpu_sample, call), seconds)), None
    if wall:  # The host's time is noisier, and takes long to settle.
        first, megabytes = _with_peak_megabytes(partial(_wall_sample, call, 1))
        loop = max(3, min(LONGEST_LOOP, round(LOOP_MS / first)))
        samples = _samples(partial(_wall_sample, call, loop), 10 * seconds, 10 * MOST_SAMPLES)
        return statistics.median(samples[len(samples) // 2 :]), megabytes
    flushed = torch.empty(L2_FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    sample = partial(_gpu_sample, call, flushed)
    first, megabytes = _with_peak_megabytes(sample)
    more = _samples(sample, seconds - first / 1000, MOST_SAMPLES - 1)
    return statistics.median([first, *more]), megabytes


def kernel_times(call: Call) -> dict[str, float]:
    """The milliseconds of each kernel and copy. The profiler slows all later launches."""
    call()
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
        for _ in range(PROFILED_CALLS):
            call()
        torch.cuda.synchronize()
    events = profiler.key_averages()
    return {event.key: event.self_device_time_total / 1000 / PROFILED_CALLS for event in events}


def _samples(sample: Callable[[], float], seconds: float, most: int = MOST_SAMPLES) -> list[float]:
    deadline = time.perf_counter() + seconds
    samples: list[float] = []
    while len(samples) < most and time.perf_counter() < deadline:
        samples.append(sample())
    return samples


def _with_peak_megabytes(sample: Callable[[], float]) -> tuple[float, float]:
    gc.disable()  # Collecting an earlier case's tensors would hide this one's memory.
    try:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return sample(), (torch.cuda.max_memory_allocated() - before) / 1e6
    finally:
        gc.enable()


def _cpu_sample(call: Call) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1000


def _gpu_sample(call: Call, flushed: torch.Tensor) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    flushed.zero_()
    torch.cuda._sleep(HOST_HEAD_START_CYCLES)  # Meanwhile the host queues the call's kernels.
    start.record()
    call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


def _wall_sample(call: Call, loop: int) -> float:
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
