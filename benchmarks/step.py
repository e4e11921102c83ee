"""Profiles a training step of PointNet++ on the GPU, with PyTorch's layers and with the fused ones.

It sorts the kernels into a few parts by their names, and saves each part's time for the chart in
docs/layers.md. The network samples and searches with pointops in every case.
"""

import argparse
import re
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

import pointops
from benchmarks import records
from benchmarks.__main__ import describe
from benchmarks.cases import steps
from benchmarks.data import Data
from benchmarks.measure import kernel_times
from benchmarks.networks.pointnet2 import PointNet2

# A kernel belongs to the first part whose pattern its name matches.
PARTS = {
    "Norm, ReLU, max": (
        r"batch_?norm|bn_|(moments|_terms|normalized|scan_groups|over_slots)<"
        r"|clamp_scalar|threshold|MaxOps"
    ),
    "Convolutions": r"gemm|gemv|cutlass|nvjet|splitK|xmma|cudnn|[dw]grad|map_tiles|_panels|_splits",
    "Sampling, search, grouping": r"pointops::|scatter_gather",
    "The rest": r"",
}
WAYS = {
    "PyTorch's layers": lambda: PointNet2(fused=False),
    "The same, accelerated": lambda: pointops.nn.accelerate(PointNet2(fused=False)),
    "Fused layers": lambda: PointNet2(fused=True),
}


def time_parts(model: nn.Module, xyz: Tensor) -> dict[str, float]:
    times = dict.fromkeys(PARTS, 0.0)
    for kernel, ms in kernel_times(steps.step(model, partial(model, xyz))).items():
        times[next(part for part, pattern in PARTS.items() if re.search(pattern, kernel))] += ms
    return times


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.step", description=__doc__)
    parser.add_argument("--results", type=Path, metavar="CSV", default=records.FOLDER / "step.csv")
    parser.add_argument("--data", type=Path, metavar="DIR", help="see docs/benchmarks.md")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    xyz = steps.pointnet2_input(Data(arguments.data), 24, "cuda")
    place = None, *describe("cuda"), pointops.__version__
    measured = [
        records.Record("step", part, way, round(ms, 3), *place)
        for way, make_model in WAYS.items()
        for part, ms in time_parts(make_model().cuda(), xyz).items()
    ]
    records.update(arguments.results, measured, list(PARTS))
    print(arguments.results.read_text())


if __name__ == "__main__":
    main()
