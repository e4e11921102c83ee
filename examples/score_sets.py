"""Scores generated clouds against real ones. Under torchrun, the ranks share the work."""

import argparse
import os
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

from pointops.metrics import generative_scores


def load_clouds(path: Path) -> torch.Tensor:
    if path.suffix != ".npy":
        raise ValueError(f"{path} must be a .npy file, as numpy.save writes it")
    clouds = np.load(path).astype(np.float32)
    if clouds.ndim == 3 and clouds.shape[1] == 3 < clouds.shape[2]:
        raise ValueError(f"{path} has shape {clouds.shape}, but its coordinates must come last")
    return torch.from_numpy(clouds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path, help="a .npy file of shape (S, N, D)")
    parser.add_argument("references", type=Path, help="a .npy file of shape (R, M, D)")
    distances = ["chamfer", "approx_emd", "certified_emd"]
    parser.add_argument("--distances", nargs="+", choices=distances, default=distances[:2])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()

    group = None
    if dist.is_torchelastic_launched():
        if arguments.device == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("gloo" if arguments.device == "cpu" else "nccl")
        group = dist.group.WORLD

    try:
        samples, references = (
            load_clouds(path).to(arguments.device)
            for path in (arguments.samples, arguments.references)
        )
        for name in arguments.distances:
            found = generative_scores(
                samples, references, distance=name, group=group, progress=True
            )
            if group is None or group.rank() == 0:
                print(
                    f"{name}: MMD {found.mmd:.4g}, COV {found.cov:.1%}, 1-NNA {found.one_nna:.1%}"
                )
    except (OSError, ValueError) as error:
        parser.error(str(error))
    finally:
        if group is not None:
            dist.destroy_process_group()


if __name__ == "__main__":
    main()
