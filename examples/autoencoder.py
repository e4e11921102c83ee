"""Trains a small point-cloud autoencoder, and saves a before-and-after picture."""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from tqdm import trange

import pointops

LOSSES = {"chamfer": pointops.chamfer_distance, "emd": pointops.approx_emd}
BATCH = 16
SHOWN = 8


class Autoencoder(nn.Module):
    def __init__(self, points: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(3, 64), nn.ReLU(), nn.Linear(64, 128))
        self.decoder = nn.Sequential(
            nn.BatchNorm1d(128), nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, points * 3)
        )

    def forward(self, clouds: Tensor) -> Tensor:
        return 0.1 * self.decoder(self.encoder(clouds).amax(1)).view(len(clouds), -1, 3)


def made_up_shapes(count: int = SHOWN, points: int = 8192) -> Tensor:
    """Wavy rings of different thickness."""
    around, across = 2 * torch.pi * torch.rand(2, count, points)
    tube = torch.linspace(0.02, 0.15, count)[:, None]
    waves = 0.12 * torch.sin(torch.arange(count)[:, None] % 4 * around)
    radius = 0.35 + tube * across.cos()
    return torch.stack(
        [radius * around.cos(), waves + tube * across.sin(), radius * around.sin()], 2
    )


def load_shapes(path: Path) -> Tensor:
    """Each shape is centred and scaled to unit size, which the model and the picture expect."""
    if path.suffix != ".npy" or not path.is_file():
        raise SystemExit(f"{path} must be a .npy file, as numpy.save writes it")
    try:
        shapes = torch.from_numpy(np.load(path).astype(np.float64))
    except ValueError as error:
        raise SystemExit(f"{path} must hold one array of numbers: {error}") from None
    if shapes.dim() != 3 or shapes.shape[2] != 3 or shapes.numel() == 0:
        raise SystemExit(f"{path} must hold (shapes, points, 3), got {tuple(shapes.shape)}")
    low, high = shapes.aminmax(dim=1, keepdim=True)
    shapes = (shapes - (low + high) / 2) / (high - low).amax(2, keepdim=True)
    if not shapes.isfinite().all():
        raise SystemExit(f"{path} holds NaN, infinity or a shape whose points are all the same")
    return shapes.float()


def sample(shapes: Tensor, points: int) -> Tensor:
    """A batch of random points: of every shape in order, or of random shapes if there are many."""
    which = torch.arange(BATCH) if len(shapes) <= BATCH else torch.randperm(len(shapes))[:BATCH]
    return shapes[which[:, None] % len(shapes), torch.randint(shapes.shape[1], (BATCH, points))]


def save_picture(rows: dict[str, Tensor], path: Path) -> None:
    figure = Figure(figsize=(2 * SHOWN, 2 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), SHOWN)
    for plots, (title, clouds) in zip(grid, rows.items(), strict=True):
        plots[0].set_ylabel(title)
        for plot, (x, y, z) in zip(plots, clouds[:SHOWN].detach().cpu().mT, strict=True):
            plot.scatter(0.8 * x + 0.6 * z, 0.9 * y + 0.25 * x - 0.35 * z, s=1, c=z)
            plot.set(xlim=(-0.6, 0.6), ylim=(-0.6, 0.6), xticks=[], yticks=[], aspect=1)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="?", type=Path, help=".npy file of (shapes, points, 3)")
    parser.add_argument("--loss", choices=LOSSES, default="chamfer")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--points", type=int, default=1024)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--picture", type=Path, default=Path("autoencoder.png"))
    args = parser.parse_args()

    torch.manual_seed(0)
    shapes = (load_shapes(args.shapes) if args.shapes else made_up_shapes()).to(args.device)
    model = Autoencoder(args.points).to(args.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)
    loss_of = LOSSES[args.loss]
    shown = sample(shapes, args.points)
    before = model(shown)

    for step in (progress := trange(args.steps)):
        clouds = sample(shapes, args.points)
        loss = loss_of(model(clouds), clouds)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 20 == 0:
            progress.set_postfix(loss=f"{loss.item():.5f}")

    after = model(shown)
    save_picture({"target": shown, "before": before, "after": after}, args.picture)
    first, last = (loss_of(clouds, shown).item() for clouds in (before, after))
    print(f"{args.loss} loss: {first:.5f} before, {last:.5f} after. Saved {args.picture}")


if __name__ == "__main__":
    main()
