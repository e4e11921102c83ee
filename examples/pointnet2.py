"""Trains a small PointNet++ to tell the shapes of a scene apart, and saves a picture.

The network follows Qi, Yi, Su and Guibas (2017). It sees only where points lie relative to their
neighbours, so it has to learn each shape from its surface.
"""

import argparse
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn import functional
from tqdm import trange

from pointops.nn import FeaturePropagation, Points, SetAbstraction

SHAPES = {"sphere": "#d1495b", "cube": "#30638e", "ring": "#edae49", "cone": "#00a08a"}
BATCH = 8
SHOWN = 4


class Segmenter(nn.Module):
    """From points (B, N, 3) to class scores (B, N, 4), by way of N / 4 and N / 16 points."""

    def __init__(self, neighbors: int = 16, width: int = 32) -> None:
        super().__init__()
        narrow, wide = [width] * 2, [2 * width] * 2
        self.down1 = SetAbstraction(0, narrow, ratio=0.25, radius=0.5, neighbors=neighbors)
        self.down2 = SetAbstraction(width, wide, ratio=0.25, radius=1.0, neighbors=neighbors)
        self.up2 = FeaturePropagation(3 * width, wide)
        self.up1 = FeaturePropagation(2 * width, narrow)
        self.head = nn.Linear(width, len(SHAPES))

    def forward(self, xyz: Tensor) -> Tensor:
        fine = Points(xyz)
        middle = self.down1(fine)
        middle = self.up2(middle, self.down2(middle))
        return self.head(self.up1(fine, middle).features)


def surfaces(*size: int) -> Tensor:
    """(4, *size, 3): random points on each of SHAPES, which are about 2 across."""
    sphere = functional.normalize(torch.randn(*size, 3), dim=-1)
    cube = 0.75 * functional.normalize(torch.rand(*size, 3) - 0.5, p=torch.inf, dim=-1)
    around, across = 2 * torch.pi * torch.rand(2, *size)
    depth = torch.rand(size).sqrt()

    def revolved(radius: Tensor, height: Tensor) -> Tensor:
        return torch.stack([radius * around.cos(), radius * around.sin(), height], -1)

    ring = revolved(0.85 + 0.25 * across.cos(), 0.25 * across.sin())
    return torch.stack([sphere, cube, ring, revolved(0.85 * depth, 1.2 - 2 * depth)])


def made_up_scenes(count: int, points: int) -> tuple[Tensor, Tensor]:
    """Points (count, points, 3) and their labels: four shapes a scene, each turned at random."""
    labels = torch.randint(len(SHAPES), (count, 4))
    shapes = surfaces(count, 4, points // 4).take_along_dim(labels[None, ..., None, None], 0)[0]
    turns = torch.linalg.qr(torch.randn(count, 4, 3, 3)).Q
    sizes = 0.85 + 0.3 * torch.rand(count, 4, 1, 1)
    places = 1.3 * torch.tensor([[-1, -1, 0], [-1, 1, 0], [1, -1, 0], [1, 1, 0]])
    xyz = sizes * shapes @ turns + places[:, None] + 0.005 * torch.randn_like(shapes)
    return xyz.flatten(1, 2), labels.repeat_interleave(points // 4, 1)


def train_step(
    model: nn.Module, optimizer: torch.optim.Optimizer, xyz: Tensor, labels: Tensor
) -> Tensor:
    loss = functional.cross_entropy(model(xyz).flatten(0, 1), labels.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


@torch.no_grad()
def predict(model: nn.Module, xyz: Tensor) -> Tensor:
    labels = model.eval()(xyz).argmax(-1)
    model.train()
    return labels


def save_picture(xyz: Tensor, rows: dict[str, Tensor], path: Path) -> None:
    figure = Figure(figsize=(3 * SHOWN, 3 * len(rows)), layout="constrained")
    colours = list(SHAPES.values())
    for plots, (title, labels) in zip(figure.subplots(len(rows), SHOWN), rows.items(), strict=True):
        plots[0].set_ylabel(title)
        for plot, (x, y, _), scene in zip(plots, xyz.cpu().mT, labels.tolist(), strict=False):
            plot.scatter(x, y, s=4, c=[colours[label] for label in scene])
            plot.set(xlim=(-2.8, 2.8), ylim=(-2.8, 2.8), xticks=[], yticks=[], aspect=1)
    keys = [figure.axes[0].scatter([], [], c=colour) for colour in colours]
    figure.legend(keys, SHAPES, loc="outside upper center", ncols=len(keys), frameon=False)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--points", type=int, default=1024, help="in a scene")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--picture", type=Path, default=Path("pointnet2.png"))
    args = parser.parse_args()
    if args.steps < 1 or args.points < 64:
        parser.error("--steps must be at least 1, and --points at least 64")

    def scenes(count: int) -> list[Tensor]:
        return [part.to(args.device) for part in made_up_scenes(count, args.points)]

    torch.manual_seed(0)
    model = Segmenter().to(args.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)
    unseen, truth = scenes(32)
    before = predict(model, unseen)

    for step in (progress := trange(args.steps)):
        loss = train_step(model, optimizer, *scenes(BATCH))
        schedule.step()
        if step % 20 == 0:
            progress.set_postfix(loss=f"{loss.item():.3f}")

    after = predict(model, unseen)
    save_picture(unseen, {"truth": truth, "before": before, "after": after}, args.picture)
    first, last = ((labels == truth).float().mean().item() for labels in (before, after))
    print(f"Accuracy on unseen scenes: {first:.1%} before, {last:.1%} after. Saved {args.picture}")


if __name__ == "__main__":
    main()
