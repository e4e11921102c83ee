"""Profiles a training step of the example's PointNet++ on the GPU, written in three ways.

It sorts the kernels into a few parts by their names, and saves each part's time for the chart in
docs/layers.md. All three ways sample and search with pointops.
"""

import argparse
import re
from functools import partial
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

import pointops
from benchmarks import records
from benchmarks.__main__ import describe
from benchmarks.cases._plain_pointnet2 import PlainSegmenter
from benchmarks.cases.pointnet2 import training_step
from benchmarks.measure import Call
from examples.pointnet2 import Segmenter

BATCH, POINTS, STEPS = 16, 4096, 5

# A kernel belongs to the first part whose pattern its name matches.
PARTS = {
    "Norm, ReLU, max": r"batch_?norm|bn_|::norm::|clamp_scalar|threshold|MaxOps|scatter_gather",
    "Matrix products": r"gemm|gemv|cutlass|nvjet|splitK",
    "Sampling, search, grouping": r"pointops::",
    "The rest": r"",
}
WAYS = {
    "PyTorch's layers": partial(PlainSegmenter, pointops),
    "The same, accelerated": lambda **sizes: pointops.nn.accelerate(
        PlainSegmenter(pointops, **sizes)
    ),
    "pointops.nn": Segmenter,
}


def time_parts(step: Call) -> dict[str, float]:
    step()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(STEPS):
            step()
        torch.cuda.synchronize()
    times = dict.fromkeys(PARTS, 0.0)
    for kernel in profiler.key_averages():
        part = next(part for part, pattern in PARTS.items() if re.search(pattern, kernel.key))
        times[part] += kernel.self_device_time_total / 1000 / STEPS
    return times


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.step", description=__doc__)
    parser.add_argument("--results", type=Path, metavar="CSV", default=records.FOLDER / "step.csv")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    place = None, *describe("cuda"), pointops.__version__
    measured = [
        records.Record("step", part, way, round(ms, 3), *place)
        for way, make_model in WAYS.items()
        for part, ms in time_parts(training_step(make_model, BATCH, POINTS, "cuda")).items()
    ]
    records.update(arguments.results, measured, list(PARTS))
    print(arguments.results.read_text())


if __name__ == "__main__":
    main()
