"""Fits rotated boxes to their targets by gradient descent on the IoU loss, and saves a picture."""

import argparse
import math
from pathlib import Path

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

import pointops


def made_up_boxes() -> tuple[Tensor, Tensor]:
    """Twelve targets and rough guesses. The loss has no gradient until a guess overlaps."""
    places = torch.cartesian_prod(torch.arange(4.0), torch.arange(3.0), torch.zeros(1)) * 7
    sizes = torch.tensor([4, 1.8, 1.5]) * (0.8 + 0.4 * torch.rand(12, 3))
    targets = torch.cat([places, sizes, torch.rand(12, 1) * math.pi], 1)
    errors = (2 * torch.rand(12, 7) - 1) * torch.tensor([1, 1, 0.4, 1, 0.6, 0.4, 0.6])
    return targets, targets + errors


def fit(guesses: Tensor, targets: Tensor, steps: int) -> Tensor:
    boxes = guesses.clone().requires_grad_()
    optimizer = torch.optim.Adam([boxes], lr=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        loss = (1 - pointops.box_iou(boxes, targets, aligned=True)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return boxes.detach()


def save_picture(targets: Tensor, stages: dict[str, Tensor], path: Path) -> None:
    figure = Figure(figsize=(12, 5), layout="constrained")
    for plot, (title, boxes) in zip(figure.subplots(1, 2), stages.items(), strict=True):
        for drawn, style in [(targets, {"color": "silver"}), (boxes, {"fill": False})]:
            for x, y, _, dx, dy, _, heading in drawn.tolist():
                turn = {"angle": math.degrees(heading), "rotation_point": "center"}
                plot.add_patch(Rectangle((x - dx / 2, y - dy / 2), dx, dy, **turn, **style))
        plot.set(title=title, aspect=1)
        plot.autoscale()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--picture", type=Path, default=Path("fit_boxes.png"))
    args = parser.parse_args()

    torch.manual_seed(0)
    targets, guesses = (boxes.to(args.device) for boxes in made_up_boxes())
    stages = {"Before": guesses, "After": fit(guesses, targets, args.steps)}
    for title, boxes in stages.items():
        print(f"{title}: mean IoU {pointops.box_iou(boxes, targets, aligned=True).mean():.3f}")
    save_picture(targets, stages, args.picture)
    print(f"Saved {args.picture}")


if __name__ == "__main__":
    main()
