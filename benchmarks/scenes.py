"""LiDAR scenes with proposals, as a two-stage detector sees them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from benchmarks.data import SCAN_NAMES, Data, as_tensor, shuffled

SCENES = 4
LOW, HIGH = np.array([0, -40, -3]), np.array([70.4, 40, 1])
ROAD_HEIGHT = -1.3
CAR = np.array([3.9, 1.6, 1.56])


def four_scans(data: Data) -> list[np.ndarray]:
    """Three scans, and the first again mirrored."""
    scans = [data.scan(name)[:, :3].astype(np.float64) for name in SCAN_NAMES]
    return [*scans, scans[0] * [1, -1, 1]]


def front_views(data: Data) -> list[np.ndarray]:
    """The four scans, each cut to a KITTI detector's range."""
    return [scan[np.all((scan >= LOW) & (scan < HIGH), axis=1)] for scan in four_scans(data)]


def proposals(rng: np.random.Generator, xyz: np.ndarray, count: int) -> np.ndarray:
    """Boxes of about a car's size, at any heading, around points above the road."""
    candidates = xyz[xyz[:, 2] > ROAD_HEIGHT]
    boxes = np.empty((count, 7))
    boxes[:, :3] = candidates[rng.integers(len(candidates), size=count)]
    boxes[:, 3:6] = CAR * rng.uniform(0.8, 1.2, (count, 3))
    boxes[:, 6] = rng.uniform(-np.pi, np.pi, count)
    return boxes


@cache
def roi_scene(data: Data, points: int, boxes: int) -> list[Tensor]:
    """xyz, 128 features, boxes and batch indices. The points keep the scanner's order."""
    rng = np.random.default_rng(0)
    views = front_views(data)
    views = [view[np.sort(rng.permutation(len(view))[:points])] for view in views]
    features = rng.standard_normal((SCENES, points, 128))
    rois = np.concatenate([proposals(rng, view, boxes) for view in views])
    indices = torch.arange(SCENES * boxes) // boxes
    return [as_tensor(np.stack(views)), as_tensor(features), as_tensor(rois), indices]


def lidar_batch(data: Data) -> Tensor:
    """(4, 16384, 3), shuffled: what a point-based detector's backbone gets."""
    return shuffled(roi_scene(data, 16384, 0)[0])


def detections(data: Data, batch: int, count: int) -> tuple[Tensor, Tensor]:
    """A detector's raw boxes, scattered around 150 objects in each scene, and their scores."""
    rng = np.random.default_rng(0)
    views = front_views(data)[:batch]
    objects = [proposals(rng, view, 150)[rng.integers(150, size=count)] for view in views]
    errors = rng.standard_normal((batch, count, 7)) * [0.3, 0.3, 0.1, 0.2, 0.1, 0.1, 0.1]
    scores = rng.uniform(0.5, 1, (batch, count)) / np.exp(np.linalg.norm(errors, axis=2))
    return as_tensor(np.stack(objects) + errors), as_tensor(scores)


@dataclass
class VoxelScene:
    grid_shape: tuple[int, ...]
    coords: Tensor
    xyz: Tensor
    new_xyz: Tensor
    new_coords: Tensor


def voxel_scene(data: Data, stride: int, device: str) -> VoxelScene:
    """Voxel R-CNN's input at one stride of its backbone: 6 x 6 x 6 queries in 128 proposals."""
    rng = np.random.default_rng(0)
    voxel = stride * np.array([0.05, 0.05, 0.1])
    steps = (np.arange(6) + 0.5) / 6 - 0.5
    lattice = np.stack(np.meshgrid(steps, steps, steps, indexing="ij"), -1).reshape(-1, 3)

    def voxels_of(clouds: list[np.ndarray]) -> np.ndarray:
        scene = np.concatenate([np.full(len(cloud), i) for i, cloud in enumerate(clouds)])
        x, y, z = np.floor((np.concatenate(clouds) - LOW) / voxel).T
        return np.stack([scene, z, y, x], 1).astype(np.int32)

    def queries_in(box: np.ndarray) -> np.ndarray:
        cos, sin = np.cos(box[6]), np.sin(box[6])
        return lattice * box[3:6] @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) + box[:3]

    views = front_views(data)
    queries = [np.concatenate([queries_in(box) for box in proposals(rng, v, 128)]) for v in views]
    coords = np.unique(voxels_of(views), axis=0)
    return VoxelScene(
        (SCENES, 40 // stride + 1, 1600 // stride, 1408 // stride),
        torch.from_numpy(coords).to(device),
        as_tensor(LOW + (coords[:, [3, 2, 1]] + 0.5) * voxel).to(device),
        as_tensor(np.concatenate(queries)).to(device),
        torch.from_numpy(voxels_of(queries)).to(device),
    )
