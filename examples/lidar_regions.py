"""Pools features per box in a LiDAR scan, runs a voxel query, and saves a bird's-eye picture."""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

import pointops

VOXEL = 0.4


def made_up_scene() -> tuple[Tensor, Tensor]:
    """A road with three cars on it."""
    boxes = torch.tensor(
        [
            [12, 3, -0.9, 4, 1.8, 1.5, 0.3],
            [22, -5, -0.9, 4.4, 1.8, 1.5, -0.8],
            [31, 2, -0.4, 8, 2.5, 2.5, 1.2],
        ]
    )
    road = torch.rand(20000, 3) * torch.tensor([40, 24, 0.05]) - torch.tensor([0, 12, 1.8])
    x, y, z = ((torch.rand(3, 400, 3) - 0.5) * boxes[:, None, 3:6]).unbind(2)
    cos, sin = boxes[:, 6:].cos(), boxes[:, 6:].sin()
    cars = torch.stack([x * cos - y * sin, x * sin + y * cos, z], 2) + boxes[:, None, :3]
    xyz = torch.cat([road, cars.flatten(0, 1)])
    return torch.cat([xyz, torch.rand(len(xyz), 1)], 1), boxes


def load_scene(scan: Path, labels: Path) -> tuple[Tensor, Tensor]:
    points = torch.from_numpy(np.fromfile(scan, np.float32)).view(-1, 4)
    boxes = [label["box"] for label in json.loads(labels.read_text())]
    return points, torch.tensor(boxes, dtype=torch.float32).view(-1, 7)


def neighbours_of(centres: Tensor, xyz: Tensor) -> pointops.VoxelQuery:
    corner = xyz.amin(0)

    def voxels(points: Tensor) -> Tensor:  # [batch, z, y, x]
        return torch.nn.functional.pad(((points - corner) / VOXEL).floor().long().flip(1), (1, 0))

    coords = voxels(xyz)
    grid = pointops.VoxelGrid(coords, (coords.amax(0) + 1).tolist())
    options = {"max_range": (16, 16, 16), "radius": 16 * VOXEL, "nsample": 8, "order": "nearest"}
    return pointops.voxel_query(xyz, grid, centres, voxels(centres), **options)


def save_picture(xyz: Tensor, boxes: Tensor, inside: Tensor, found: Tensor, path: Path) -> None:
    figure = Figure(figsize=(12, 8), layout="constrained")
    plot = figure.subplots()
    plot.scatter(*xyz[:, :2].T, s=1, color="silver")
    plot.scatter(*xyz[inside, :2].T, s=3, color="tab:blue", label="inside a box")
    plot.scatter(*xyz[found, :2].T, s=25, color="tab:red", marker="x", label="nearest its centre")
    for x, y, _, dx, dy, _, heading in boxes.tolist():
        turn = {"angle": np.degrees(heading), "rotation_point": "center"}
        plot.add_patch(Rectangle((x - dx / 2, y - dy / 2), dx, dy, fill=False, **turn))
    low, high = (corner.tolist() for corner in boxes[:, :2].aminmax(dim=0))
    plot.set(xlim=(low[0] - 10, high[0] + 10), ylim=(low[1] - 6, high[1] + 6), aspect=1)
    plot.set(xlabel="x (m)", ylabel="y (m)")
    plot.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", nargs="?", type=Path, help="KITTI .bin: x, y, z, intensity")
    parser.add_argument("boxes", nargs="?", type=Path, help='JSON: [{"box": [7 numbers]}, ...]')
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--picture", type=Path, default=Path("lidar_regions.png"))
    args = parser.parse_args()
    if args.scan and not args.boxes:
        parser.error("a scan needs its boxes")

    torch.manual_seed(0)
    scene = load_scene(args.scan, args.boxes) if args.scan else made_up_scene()
    points, boxes = (values.to(args.device) for values in scene)
    xyz = points[:, :3]
    scenes = boxes.new_zeros(len(boxes), dtype=torch.int64)

    mask = pointops.roi_mask(xyz[None], boxes, scenes)
    means = pointops.roi_pool(xyz[None], points[None], boxes, scenes)
    for i, (count, (*_, height, intensity)) in enumerate(zip(mask.sum(1), means, strict=True)):
        print(f"box {i}: {count} points, mean height {height:.2f}, mean intensity {intensity:.2f}")

    idx = neighbours_of(boxes[:, :3], xyz).idx
    save_picture(
        *(values.cpu() for values in (xyz, boxes, mask.any(0), idx[idx >= 0])), args.picture
    )
    print(f"Saved {args.picture}")


if __name__ == "__main__":
    main()
