"""Draws docs/sampling.png: rounds of farthest-point sampling on a small flat cloud."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

ROOT = Path(__file__).parent.parent
COUNT = 200
SHOWN_ROUNDS = 9, 12, 14
RED, BLUE, GREY = "#d1495b", "#30638e", "#c9ccd0"


def rounds_of(points: np.ndarray) -> list[dict[int, float]]:
    """Each round's picks, with their squared distances, until the first COUNT are certain."""
    table = np.square(points[:, None] - points).sum(2)
    rounds, distances = [{0: np.inf}], table[0]
    while sum(d > distances.max() for picks in rounds for d in picks.values()) < COUNT:
        ranked = np.argsort(-distances, kind="stable")
        picks = {
            int(point): distances[point]
            for rank, point in enumerate(ranked)
            if distances[point] >= distances.max() / 2
            and not (table[point, ranked[:rank]] < distances[ranked[:rank]]).any()
        }
        rounds.append(picks)
        distances = np.minimum(distances, table[list(picks)].min(0))
    return rounds


def draw_round(axes: Axes, points: np.ndarray, rounds: list[dict[int, float]], number: int) -> None:
    earlier = [point for picks in rounds[: number - 1] for point in picks]
    picks = rounds[number - 1]
    distances = {point: distance for found in rounds for point, distance in found.items()}
    places = {
        point: 1 + i for i, point in enumerate(sorted(distances, key=lambda p: -distances[p]))
    }
    axes.scatter(*points.T, s=2, color=GREY, linewidths=0)
    axes.scatter(*points[earlier].T, s=12, color=BLUE, linewidths=0, label="earlier picks")
    axes.scatter(*points[list(picks)].T, s=16, color=RED, linewidths=0, label="this round's picks")
    for point, distance in picks.items():
        axes.add_patch(Circle(points[point], distance**0.5, color=RED, alpha=0.13, linewidth=0))
        axes.annotate(
            places[point], points[point], (0, 3), textcoords="offset points", ha="center", size=7
        )
    axes.set(xlim=(-0.05, 1.05), ylim=(-0.05, 1.05), aspect=1)
    axes.set_title(f"Round {number}: {len(picks)} picks at once", fontsize=10)
    axes.set_axis_off()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--into", type=Path, default=ROOT / "docs", metavar="DIR")
    into = parser.parse_args().into
    points = np.random.default_rng(0).random((2500, 2))
    rounds = rounds_of(points)
    figure = Figure(figsize=(9, 3.7), layout="constrained")
    for axes, number in zip(figure.subplots(1, len(SHOWN_ROUNDS)), SHOWN_ROUNDS, strict=True):
        draw_round(axes, points, rounds, number)
    keys = axes.get_legend_handles_labels()
    figure.legend(*keys, loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(into / "sampling.png", dpi=100)


if __name__ == "__main__":
    main()
