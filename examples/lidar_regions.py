"""Finds car-shaped objects in a LiDAR scan, and saves a bird's-eye picture.

It has a detector's stages (voxels, proposals, scores, NMS), with rules in place of a network.
"""

import argparse
import json
import math
from pathlib import Path

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from scans import FORMATS, load_scan
from torch import Tensor

import pointops

BOUNDS = -40, -24, -3, 64, 24, 1
CAR = 4.2, 1.9, 1.6
CLEARANCE = 0.3  # Points up to this height above their pillar's lowest one count as ground.
LABELS = 'JSON like [{"box": [x, y, z, dx, dy, dz, heading]}, ...]'


def made_up_scene() -> tuple[Tensor, Tensor]:
    """A road with three cars and a wall."""
    places = [(12, 3, 0.3), (22, -5, -0.8), (31, 2, 1.2)]
    boxes = torch.tensor([[x, y, -1, 4, 1.8, 1.5, heading] for x, y, heading in places])
    road = torch.rand(20000, 3) * torch.tensor([40, 24, 0.05]) - torch.tensor([0, 12, 1.8])
    wall = torch.rand(8000, 3) * torch.tensor([40, 0.1, 2.7]) + torch.tensor([0, 11, -1.8])
    x, y, z = ((torch.rand(3, 400, 3) - 0.5) * boxes[:, None, 3:6]).unbind(2)
    cos, sin = boxes[:, 6:].cos(), boxes[:, 6:].sin()
    cars = torch.stack([x * cos - y * sin, x * sin + y * cos, z], 2) + boxes[:, None, :3]
    return torch.cat([road, wall, cars.flatten(0, 1)]), boxes


def load_boxes(path: Path | None) -> Tensor:
    try:
        boxes = [label["box"] for label in json.loads(path.read_bytes())] if path else []
        return torch.tensor(boxes, dtype=torch.float32).view(len(boxes), 7)
    except (ValueError, KeyError, TypeError, RuntimeError):
        raise ValueError(f"{path} must be {LABELS}") from None


def voxel_means(points: Tensor, size: tuple[float, float, float]) -> Tensor:
    voxels = pointops.voxelize(points[:, :3], size, BOUNDS)
    return pointops.scatter_reduce(points, voxels.inverse, len(voxels.coords), "mean")


def above_ground(xyz: Tensor) -> Tensor:
    """The points that are not ground, each with the ground's height as a fourth number."""
    pillars = pointops.voxelize(xyz, (4, 4, 4), BOUNDS)
    lowest = pointops.scatter_reduce(xyz[:, 2:], pillars.inverse, len(pillars.coords), "min")
    points = torch.cat([xyz, pointops.group(lowest, pillars.inverse)], 1)
    return points[points[:, 2] > points[:, 3] + CLEARANCE]


def propose(points: Tensor) -> Tensor:
    """Car-sized boxes in eight headings. Some are shifted, since a scan shows a car's one side."""
    seeds = voxel_means(points, (0.8, 0.8, 4))[:, None]
    headings = torch.arange(8, device=points.device) * math.pi / 8
    heading, shift = torch.cartesian_prod(headings, points.new_tensor([-0.6, 0, 0.6])).T
    x, y = seeds[..., 0] - shift * heading.sin(), seeds[..., 1] + shift * heading.cos()
    values = x, y, seeds[..., 3] + CAR[2] / 2, *points.new_tensor(CAR), heading
    return torch.stack(torch.broadcast_tensors(*values), 2).flatten(0, 1)


def score(boxes: Tensor, xyz: Tensor) -> Tensor:
    """High for a box that points fill from end to end, with nothing above or beside it."""
    scene = boxes.new_zeros(len(boxes), dtype=torch.int64)
    xyz, ones = xyz[None], torch.ones_like(xyz[None, :, :1])
    cells = pointops.roi_grid_pool(xyz, ones, boxes, scene, (4, 2, 2), reduce="sum").flatten(1)
    wider = boxes + boxes.new_tensor([0, 0, 0, 1, 1, 3, 0])
    nearby = pointops.roi_pool(xyz, ones, wider, scene, reduce="sum")[:, 0]
    return (cells / 3).clamp(max=1).mean(1) * (cells.sum(1) / nearby.clamp(min=1)) ** 4


def save_picture(xyz: Tensor, raised: Tensor, found: Tensor, labels: Tensor, path: Path) -> None:
    figure = Figure(figsize=(14, 7), layout="constrained")
    plot = figure.subplots()
    plot.scatter(*xyz[:, :2].T, s=0.3, color="gainsboro")
    plot.scatter(*raised[:, :2].T, s=0.6, color="tab:blue")
    for boxes, colour in [(labels, "tab:green"), (found, "tab:red")]:
        for x, y, _, dx, dy, _, heading in boxes.tolist():
            style = {"angle": math.degrees(heading), "rotation_point": "center", "color": colour}
            plot.add_patch(Rectangle((x - dx / 2, y - dy / 2), dx, dy, fill=False, **style))
    plot.set(xlim=BOUNDS[::3], ylim=BOUNDS[1::3], aspect=1, xlabel="x (m)", ylabel="y (m)")
    plot.set_title("Voxels above the ground (blue), kept boxes (red) and any labels (green)")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", nargs="?", type=Path, help=FORMATS)
    parser.add_argument("boxes", nargs="?", type=Path, help=LABELS)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--picture", type=Path, default=Path("lidar_regions.png"))
    args = parser.parse_args()

    torch.manual_seed(0)
    try:
        scene = (load_scan(args.scan), load_boxes(args.boxes)) if args.scan else made_up_scene()
    except (OSError, ValueError) as error:
        parser.error(f"cannot read the scene: {error}")
    xyz, labels = (values.to(args.device) for values in scene)

    voxels = voxel_means(xyz, (0.2, 0.2, 0.2))
    raised = above_ground(voxels)
    proposals = propose(raised)
    keep, count = pointops.nms(proposals, score(proposals, raised[:, :3]), 0.01, min_score=0.35)
    found = proposals[keep[:count]]
    print(f"{len(xyz)} points, {len(voxels)} voxels, {len(proposals)} proposals, {count} kept")
    for i, ious in enumerate(pointops.box_iou(labels, found, mode="bev").tolist()):
        print(f"label {i}: best IoU {max(ious, default=0):.2f}")
    save_picture(*(values.cpu() for values in (xyz, raised, found, labels)), args.picture)
    print(f"Saved {args.picture}")


if __name__ == "__main__":
    main()
