"""Prints the time and peak memory of each op beside its peers."""

import argparse
import re
from pathlib import Path

import torch

from benchmarks.cases import (
    adapters,
    boxes,
    chamfer,
    correlation,
    emd_approx,
    emd_certified,
    emd_transport,
    grouping,
    losses,
    neighbors,
    pairwise,
    pointnet2,
    roi,
    sampling,
    stereo,
    voxel_query,
    voxelize,
)
from benchmarks.data import Data
from benchmarks.measure import Case, milliseconds, peak_megabytes
from pointops import _C

FAMILIES = [
    neighbors,
    sampling,
    grouping,
    pointnet2,
    adapters,
    chamfer,
    losses,
    emd_approx,
    emd_certified,
    emd_transport,
    pairwise,
    boxes,
    roi,
    voxelize,
    voxel_query,
    correlation,
    stereo,
]


def parse_arguments() -> argparse.Namespace:
    has_gpu = torch.cuda.is_available() and _C.with_cuda
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="real data: see docs/benchmarks.md"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if has_gpu else "cpu")
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases to run")
    parser.add_argument("--peers", default="", metavar="REGEX", help="the peers to run, or 'none'")
    arguments = parser.parse_args()
    if arguments.data and not (arguments.data / "shapes.npy").is_file():
        parser.error(f"{arguments.data} holds no shapes.npy")
    if arguments.device == "cuda" and not has_gpu:
        parser.error("--device cuda needs a GPU and a CUDA build of pointops")
    return arguments


def report(case: Case, device: str, peers: str) -> None:
    chosen = {name: call for name, call in case.peers.items() if re.search(peers, name)}
    ours = None
    for name, call in {"pointops": case.ours, **chosen}.items():
        try:
            time = milliseconds(call, device, case.wall)
            memory = f"{peak_megabytes(call):10.1f} MB" if device == "cuda" else ""
        except torch.OutOfMemoryError:
            print(f"  {name:16}out of memory")
            continue
        print(f"  {name:16}{time:10.3f} ms{memory}" + (f"{time / ours:9.1f}x" if ours else ""))
        ours = ours or time


def main() -> None:
    arguments = parse_arguments()
    device = arguments.device
    cpu = f"CPU, {torch.get_num_threads()} threads, {_C.current_isa()}"
    print(
        f"{torch.cuda.get_device_name() if device == 'cuda' else cpu}; PyTorch {torch.__version__}"
    )
    if arguments.data is None:
        print("No --data given: the shapes and scans are made-up stand-ins.")
    data = Data(arguments.data)
    for family in FAMILIES:
        for name, make_case in family.cases(data, device):
            if re.search(arguments.only, name):
                print(name, flush=True)
                torch.compiler.reset()
                report(make_case(), device, arguments.peers)


if __name__ == "__main__":
    main()
