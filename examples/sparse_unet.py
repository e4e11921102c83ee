"""Trains a small sparse U-Net to label LiDAR points, and saves a bird's-eye picture.

It learns from simulated streets, in about a minute on a CPU. Then it labels another, or your scan.
"""

import argparse
import math
from pathlib import Path

import torch
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scans import FORMATS, load_scan
from torch import Tensor

import pointops
from pointops import nn

CLASSES = {"ground": "gainsboro", "car": "tab:red", "wall": "tab:blue", "pole": "tab:green"}
VOXEL_SIZE = 0.25
BOUNDS = -32, -32, -4, 32, 32, 4

# How many boxes of each class a street has, and their least and greatest sizes.
OBJECTS = [
    (14, (3.6, 1.6, 1.3), (4.8, 2.0, 1.7)),
    (5, (6.0, 0.4, 2.4), (20.0, 3.0, 6.0)),
    (14, (0.2, 0.2, 3.0), (0.5, 0.5, 6.0)),
]


def uniform(low: object, high: object, *shape: int) -> Tensor:
    return torch.lerp(torch.tensor(low).float(), torch.tensor(high).float(), torch.rand(shape))


def simulated_scan() -> tuple[Tensor, Tensor]:
    """The points at which a spinning LiDAR's rays hit the ground or a box, and their classes."""
    turn, tilt = torch.cartesian_prod(
        torch.arange(600) * math.tau / 600, torch.linspace(-0.43, 0.04, 48)
    ).T
    rays = torch.stack([turn.cos(), turn.sin(), tilt.tan()], 1)
    sizes = torch.cat([uniform(low, high, count, 3) for count, low, high in OBJECTS])
    classes = torch.tensor(
        [0] + [i for i, (count, _, _) in enumerate(OBJECTS, 1) for _ in range(count)]
    )
    height, count = uniform(1.6, 1.9), len(sizes)
    places = torch.polar(sizes[:, 0] / 2 + uniform(3, 26, count), uniform(0, math.tau, count))
    centres = torch.stack([places.real, places.imag, sizes[:, 2] / 2 - height], 1)

    # In a box's own frame, a ray is inside once it has crossed the near face along every axis.
    turns = torch.linalg.matrix_exp(
        uniform(0, math.pi, count, 1, 1) * torch.tensor([[0, -1, 0], [1, 0, 0], [0, 0, 0]])
    )
    steps, middles = rays @ turns, centres[:, None] @ turns
    reach = sizes[:, None] / 2 / steps.abs()
    enters, leaves = (middles / steps - reach).amax(2), (middles / steps + reach).amin(2)
    to_boxes = torch.where((enters > 0) & (enters < leaves), enters, math.inf)
    to_ground = height / (rays @ uniform((-0.02, -0.02, -1), (0.02, 0.02, -1), 3)).clamp(min=0)
    distance, hit = torch.cat([to_ground[None], to_boxes]).min(0)
    xyz = rays * distance[:, None] + 0.03 * torch.randn_like(rays)
    return xyz[distance < 45], classes[hit[distance < 45]]


def block(convolution: torch.nn.Module, channels: int) -> torch.nn.Module:
    return torch.nn.Sequential(
        convolution,
        nn.BatchNorm(channels, relu=True),
        nn.SubmanifoldConv(channels, channels, bias=False),
        nn.BatchNorm(channels, relu=True),
    )


class Level(torch.nn.Module):
    """Halves the grid, runs the levels below, and adds what they found to the finer voxels."""

    def __init__(self, fine: int, coarse: int, *below: int) -> None:
        super().__init__()
        self.down = block(nn.SparseConv(fine, coarse, 2, stride=2, bias=False), coarse)
        self.below = Level(coarse, *below) if below else torch.nn.Identity()
        self.up = block(nn.SparseInverseConv(coarse, fine, 2, bias=False), fine)

    def forward(self, x: nn.SparseTensor) -> nn.SparseTensor:
        return x + self.up(self.below(self.down(x)))


class Segmenter(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        stem = block(nn.SubmanifoldConv(2, 16, bias=False), 16)
        self.unet = torch.nn.Sequential(
            stem, Level(16, 32, 48, 64), torch.nn.Linear(16, len(CLASSES))
        )

    def forward(self, xyz: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's scores for the classes, and whether it lies within the bounds."""
        voxels = pointops.voxelize(xyz, VOXEL_SIZE, BOUNDS)
        height = pointops.scatter_reduce(xyz[:, 2:], voxels.inverse, len(voxels.coords), "mean")
        features = torch.cat([height, torch.ones_like(height)], 1)
        scores = self.unet(nn.SparseTensor(features, voxels.coords, voxels.grid_shape)).features
        return pointops.group(scores, voxels.inverse), voxels.inverse >= 0


def train(model: Segmenter, steps: int, device: str) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    for _ in range(steps):
        xyz, labels = (values.to(device) for values in simulated_scan())
        scores, inside = model(xyz)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(scores[inside], labels[inside]).backward()
        optimizer.step()
        schedule.step()


@torch.no_grad()
def predict(model: Segmenter, xyz: Tensor, device: str) -> Tensor:
    """Each point's class, or -1 outside the bounds."""
    scores, inside = model.eval()(xyz.to(device))
    return torch.where(inside, scores.argmax(1), -1).cpu()


def mean_iou(found: Tensor, labels: Tensor) -> float:
    pairs = (values[found >= 0, None] == torch.arange(len(CLASSES)) for values in (found, labels))
    first, second = pairs
    return ((first & second).sum(0) / (first | second).sum(0)).nanmean().item()


def save_picture(xyz: Tensor, found: Tensor, path: Path) -> None:
    figure = Figure(figsize=(9, 9), layout="constrained")
    plot = figure.subplots()
    order = found.argsort()[(found < 0).sum() :]  # The ground is drawn first, under the rest.
    colours = {"cmap": ListedColormap(list(CLASSES.values())), "vmin": 0, "vmax": len(CLASSES) - 1}
    plot.scatter(*xyz[order, :2].T, s=1, c=found[order], **colours)
    plot.legend(handles=[Patch(color=colour, label=name) for name, colour in CLASSES.items()])
    plot.set(xlim=BOUNDS[::3], ylim=BOUNDS[1::3], aspect=1, xlabel="x (m)", ylabel="y (m)")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", nargs="?", type=Path, help=f"{FORMATS}, in metres with z up")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--picture", type=Path, default=Path("sparse_unet.png"))
    args = parser.parse_args()
    if args.steps < 1:
        parser.error(f"--steps must be positive, got {args.steps}")

    torch.manual_seed(0)
    street, labels = simulated_scan()
    try:
        xyz = load_scan(args.scan) if args.scan else street
    except (OSError, ValueError) as error:
        parser.error(f"cannot read the scan: {error}")
    if len(pointops.voxelize(xyz, VOXEL_SIZE, BOUNDS).coords) < len(xyz) / 1000:
        parser.error(f"{args.scan} must be in metres, with the sensor at the origin and z up")

    model = Segmenter().to(args.device)
    before = mean_iou(predict(model, street, args.device), labels)
    train(model.train(), args.steps, args.device)
    after = mean_iou(predict(model, street, args.device), labels)
    print(f"Mean IoU on an unseen street: {before:.1%} before training, {after:.1%} after")
    found = predict(model, xyz, args.device)
    save_picture(xyz, found, args.picture)
    print(f"Saved {args.picture}; {(found >= 0).sum()} of {len(xyz)} points are in view")


if __name__ == "__main__":
    main()
