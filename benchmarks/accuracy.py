"""Prints how far each EMD lies above the optimum, which SciPy finds."""

import argparse
from pathlib import Path

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

import pointops
from benchmarks.approx_emd import squared_distances
from benchmarks.data import Data


def optimum(x: Tensor, y: Tensor) -> float:
    table = squared_distances(x[None].double(), y[None].double())[0]
    return table[linear_sum_assignment(table)].mean().item()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="see docs/benchmarks.md")
    data = Data(parser.parse_args().data)
    for prediction in ("near", "other", "blob"):
        x, y = data.shape_pair(32, 2048, prediction)
        best = torch.tensor(list(map(optimum, x, y)))
        print(f"{prediction}: the optimum is {best.mean():.6g}", flush=True)
        for loss in (pointops.approx_emd, pointops.certified_emd):
            ratios = loss(x, y, reduction="none") / best
            print(f"  {loss.__name__:14} mean {ratios.mean():.4f}x, worst {ratios.max():.4f}x")


if __name__ == "__main__":
    main()
