"""Profiles a training step of PointNet++ on the GPU, with PyTorch's layers and with the fused ones.

It sorts the kernels into a few parts by their names, and saves each part's time for the chart in
docs/layers.md. The network samples and searches with pointops in every case.
"""

import argparse
import re
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.profiler import ProfilerActivity, profile

import pointops
from benchmarks import records
from benchmarks.__main__ import describe
from pointops.compat.pointnet2.pointnet2_modules import PointnetFPModule, PointnetSAModuleMSG

BATCH, POINTS, STEPS = 24, 4096, 3

# A kernel belongs to the first part whose pattern its name matches.
PARTS = {
    "Norm, ReLU, max": r"batch_?norm|bn_|::norm::|clamp_scalar|threshold|MaxOps",
    "Convolutions": r"gemm|gemv|cutlass|nvjet|splitK|xmma|cudnn|[dw]grad",
    "Sampling, search, grouping": r"pointops::|scatter_gather",
    "The rest": r"",
}


class Backbone(nn.Module):
    """The multi-scale segmenter of Qi et al. (2017) for 6 channels, without its head."""

    def __init__(self) -> None:
        super().__init__()
        levels = [
            (1024, 0.05, [[6, 16, 16, 32], [6, 32, 32, 64]]),
            (256, 0.1, [[96, 64, 64, 128], [96, 64, 96, 128]]),
            (64, 0.2, [[256, 128, 196, 256], [256, 128, 196, 256]]),
            (16, 0.4, [[512, 256, 256, 512], [512, 256, 384, 512]]),
        ]
        self.down = nn.ModuleList(
            PointnetSAModuleMSG(count, [radius, 2 * radius], [16, 32], widths)
            for count, radius, widths in levels
        )
        ups = [1536, 512, 512], [768, 512, 512], [608, 256, 256], [262, 128, 128]
        self.up = nn.ModuleList(map(PointnetFPModule, ups))

    def forward(self, xyz: Tensor, features: Tensor) -> Tensor:
        finer = []
        for layer in self.down:
            finer.append((xyz, features))
            xyz, features = layer(xyz, features)
        for layer, (fine, skipped) in zip(self.up, reversed(finer), strict=True):
            xyz, features = fine, layer(fine, xyz, skipped, features)
        return features


def unfused(model: nn.Module) -> nn.Module:
    """A hook makes the adapter's modules call their PyTorch layers, as the original's do."""
    for module in model.modules():
        if isinstance(module, nn.Sequential):
            module.register_forward_pre_hook(lambda *_: None)
    return model


WAYS = {
    "PyTorch's layers": lambda: unfused(Backbone()),
    "The same, accelerated": lambda: pointops.nn.accelerate(unfused(Backbone())),
    "Fused layers": Backbone,
}


def time_parts(model: nn.Module) -> dict[str, float]:
    def step() -> None:
        model.zero_grad()
        y = model(xyz, colours)
        y.backward(torch.full_like(y, 1e-3))

    torch.manual_seed(0)
    xyz = nn.functional.normalize(torch.randn(BATCH, POINTS, 3, device="cuda"), dim=2) / 2
    colours = torch.rand(BATCH, 6, POINTS, device="cuda")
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
        for part, ms in time_parts(make_model().cuda()).items()
    ]
    records.update(arguments.results, measured, list(PARTS))
    print(arguments.results.read_text())


if __name__ == "__main__":
    main()
