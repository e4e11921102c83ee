"""Prints how far each EMD lies above the optimum, which SciPy finds."""

import argparse
from functools import partial
from pathlib import Path

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

import pointops
from benchmarks.cases.emd_approx import squared_distances
from benchmarks.data import Data
from pointops.compat import msn

LOSSES = {
    "approx_emd": partial(pointops.approx_emd, reduction="none"),
    "certified_emd": partial(pointops.certified_emd, reduction="none"),
    "MSN, training": lambda x, y: msn.emdFunction.apply(x, y, 0.005, 50)[0].mean(1),
    "MSN, testing": lambda x, y: msn.emdFunction.apply(x, y, 0.002, 10_000)[0].mean(1),
}


def optimum(x: Tensor, y: Tensor) -> float:
    table = squared_distances(x[None].double(), y[None].double())[0]
    return table[linear_sum_assignment(table)].mean().item()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="see docs/benchmarks.md")
    data = Data(parser.parse_args().data)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    for prediction in ("near", "other", "blob"):
        x, y = data.shape_pair(32, 2048, prediction)
        best = torch.tensor(list(map(optimum, x, y)))
        print(f"{prediction}: the optimum is {best.mean():.6g}", flush=True)
        for name, loss in LOSSES.items():
            ratios = loss(x.to(device), y.to(device)).cpu() / best
            print(f"  {name:14} mean {ratios.mean():.4f}x, worst {ratios.max():.4f}x")


if __name__ == "__main__":
    main()
