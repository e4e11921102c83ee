"""The inputs. Points are drawn with NumPy's generator, so no PyTorch version changes them."""

from functools import cache, cached_property
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

Pair = tuple[Tensor, Tensor]

SCAN_NAMES = "object_1", "drive_0", "drive_1"


def as_tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32).contiguous()


def shuffled(clouds: Tensor) -> Tensor:
    """The points of (B, N, D) in random order, as networks are trained."""
    return clouds[:, np.random.default_rng(0).permutation(clouds.shape[1])].contiguous()


class Data:
    """Real shapes and scans from `folder`, or made-up ones of the same sizes without it."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder

    @cached_property
    def shapes(self) -> np.ndarray:
        """(16, 32768, 3): points on surfaces in the unit cube."""
        if self.folder:
            return np.load(self.folder / "shapes.npy")
        rng = np.random.default_rng(1)
        sphere = rng.standard_normal((16, 32768, 3))
        sphere /= np.linalg.norm(sphere, axis=2, keepdims=True)
        bumps = np.sin(sphere @ rng.normal(0, 3, (16, 3, 4))).mean(2, keepdims=True)
        return sphere * (0.35 + 0.15 * bumps) * rng.uniform(0.3, 1, (16, 1, 3))

    def scan(self, name: str) -> np.ndarray:
        """(N, 4): x, y and z in metres, and intensity."""
        if self.folder:
            return np.fromfile(self.folder / "kitti" / f"{name}.bin", np.float32).reshape(-1, 4)
        # 64 spinning beams that end on the ground or on a wall.
        rng = np.random.default_rng(list(name.encode()))
        turn, tilt = np.meshgrid(np.linspace(-np.pi, np.pi, 2000), np.linspace(-0.43, 0.03, 64))
        to_wall = 22 + 14 * np.sin(7 * turn) + rng.normal(0, 0.3)
        reach = np.minimum(to_wall, 1.7 / np.tan(np.maximum(-tilt, 1e-3)))
        reach += rng.normal(0, 0.02, reach.shape)
        axes = reach * np.cos(turn), reach * np.sin(turn), reach * np.tan(tilt)
        return np.stack([*axes, rng.random(reach.shape)], axis=2).reshape(-1, 4)

    def scan_pair(self, dims: int) -> Pair:
        """Two consecutive whole scans."""
        first, second = (as_tensor(self.scan(f"drive_{i}")[None, :, :dims]) for i in range(2))
        return first, second

    def scan_samples(self, points: int) -> Pair:
        """A random sample of `points` points from each of two consecutive scans."""
        rng = np.random.default_rng(0)
        first, second = (
            scan[:, rng.permutation(scan.shape[1])[:points]] for scan in self.scan_pair(3)
        )
        return first, second

    def shuffled_scan(self) -> Tensor:
        return shuffled(self.scan_pair(3)[0])

    def packed_scans(self) -> Pair:
        """Eight shuffled scans, cut to 80,000 to 120,000 points, end to end; and their offsets."""
        rng = np.random.default_rng(0)
        sizes = np.linspace(80_000, 120_000, 8).astype(int)
        scans = cycle(self.scan(name)[:, :3] for name in SCAN_NAMES)
        clouds = [rng.permutation(next(scans))[:size] for size in sizes]
        return as_tensor(np.concatenate(clouds)), torch.tensor([0, *np.cumsum(sizes)])

    def scan_among_tiny_clouds(self) -> Pair:
        """A packed batch of a thousand clouds of ten points, and then a whole scan."""
        scan = self.shuffled_scan()[0]
        offsets = torch.tensor([*range(0, 10_001, 10), 10_000 + len(scan)])
        return torch.cat([scan[:10_000], scan]), offsets

    def row_of_scans(self, copies: int) -> Tensor:
        """Copies of a scan, 30 m apart, as one cloud."""
        scan = self.scan_pair(3)[0]
        return torch.cat([scan + torch.tensor([30.0 * copy, 0, 0]) for copy in range(copies)], 1)

    def surfaces(self, batch: int, points: int) -> Tensor:
        return self.shape_pair(batch, points)[1]

    def point_features(self, batch: int, points: int, channels: int) -> Tensor:
        """Surfaces after two random layers with ReLU, and some noise, as inside DGCNN."""
        rng = np.random.default_rng(0)
        first, bias = rng.normal(0, 3, (3, 64)), rng.normal(0, 1, 64)
        hidden = (self.surfaces(batch, points).numpy() @ first + bias).clip(0)
        hidden += rng.normal(0, 0.1, hidden.shape)
        return as_tensor((hidden @ rng.normal(0, 0.18, (64, channels))).clip(0))

    def weighted_pair(self, batch: int, n: int, m: int) -> dict[str, Tensor]:
        """Different shapes of n and m points, with weights that span a factor of 20."""
        rng = np.random.default_rng(0)
        x, y = self.shape_pair(batch, max(n, m), "other")
        return {
            "x": x[:, :n].contiguous(),
            "y": y[:, :m].contiguous(),
            "x_weights": as_tensor(20 ** rng.random((batch, n))),
            "y_weights": as_tensor(20 ** rng.random((batch, m))),
        }

    def shape_pair(self, batch: int, points: int, prediction: str = "near") -> Pair:
        """Predictions and their target surfaces.

        A "near" prediction is the target, sampled anew and with noise, as late in training. An
        "other" one is another shape, as when scoring a generator. A "blob" is a tight Gaussian, as
        from an untrained network.
        """
        rng = np.random.default_rng(0)
        kinds, available, _ = self.shapes.shape
        orders = [rng.permutation(available) for _ in range(batch)]
        noise = rng.standard_normal((batch, points, 3))
        targets, predictions = [], []
        for pair, order in enumerate(orders):
            targets.append(self.shapes[pair % kinds, order[:points]])
            fresh = order[points : 2 * points]
            options = {
                "near": self.shapes[pair % kinds, fresh] + 0.01 * noise[pair],
                "other": self.shapes[(pair + 1 + pair // kinds) % kinds, fresh],
                "blob": 0.05 * noise[pair],
            }
            predictions.append(options[prediction])
        return as_tensor(np.stack(predictions)), as_tensor(np.stack(targets))


class CachedData(Data):
    """Draws the costly inputs once for all cases, which must therefore not write to them."""

    shape_pair = cache(Data.shape_pair)
    point_features = cache(Data.point_features)
    packed_scans = cache(Data.packed_scans)
