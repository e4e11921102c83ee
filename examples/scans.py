"""Reads a LiDAR scan, for the examples that take one."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

FORMATS = "a KITTI .bin, a nuScenes .pcd.bin or a .npy file"


def load_scan(path: Path) -> Tensor:
    if path.suffix == ".npy":
        rows = np.load(path)
    elif path.suffix == ".bin":
        columns = 5 if path.name.endswith(".pcd.bin") else 4  # nuScenes adds each point's ring.
        if path.stat().st_size % (4 * columns):
            raise ValueError(f"{path} does not hold {columns} float32 numbers for each point")
        rows = np.fromfile(path, np.float32).reshape(-1, columns)
    else:
        raise ValueError(f"{path} must be {FORMATS}")
    if rows.ndim != 2 or not 3 <= rows.shape[1] <= len(rows):
        raise ValueError(f"{path} must hold a row of x, y and z for each point, got {rows.shape}")
    return torch.from_numpy(rows[:, :3].astype(np.float32))
