"""Draws the charts of the docs. As a program, it draws what `benchmarks.sweep` printed."""

import argparse
import csv
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

ROOT = Path(__file__).parent.parent
COLOURS = {"pointops": "#d1495b", "torch.compile": "#30638e", "PyTorch": "#a0a4a8"}

Lines = dict[str, list[tuple[int, float]]]  # Each machine's sizes and times.


class Gains(NamedTuple):
    steps: dict[str, list[float]]  # Each row's gain in kernel time, and perhaps in wall time.
    ops: dict[str, list[float]]
    caption: str


class StepTimes(NamedTuple):
    bars: dict[str, dict[str, float]]  # For each way to write a network, the time of each part.
    caption: str


def headlines(gains: Gains) -> Figure:
    heights = [0.42 * len(gains.steps), 0.27 * len(gains.ops)]
    figure = Figure(figsize=(9, 2 + sum(heights)), layout="constrained")
    steps, ops = figure.subplots(2, height_ratios=heights)
    clocks = {"kernels": COLOURS["pointops"], "wall": COLOURS["torch.compile"]}
    gain_bars(steps, gains.steps, clocks, "Whole training steps: times faster")
    steps.set_xlim(0, 1.15 * steps.get_xlim()[1])
    steps.legend(frameon=False, loc="upper right")
    ops.set_xscale("log")
    gain_bars(ops, gains.ops, {"": "#edae49"}, "Single ops: times faster, on a log scale")
    ops.set_xlim(min(0.7, ops.get_xlim()[0]), 2.5 * ops.get_xlim()[1])
    ops.xaxis.set_major_formatter("{x:g}")
    figure.supxlabel(gains.caption, fontsize=8, x=0.01, ha="left")
    return figure


def gain_bars(
    axes: Axes, rows: dict[str, list[float]], colours: dict[str, str], title: str
) -> None:
    height = 0.8 / len(colours)
    for i, (clock, colour) in enumerate(colours.items()):
        places = {
            row + (i - (len(gains) - 1) / 2) * height: gains[i]
            for row, gains in enumerate(rows.values())
            if i < len(gains)
        }
        bars = axes.barh(list(places), list(places.values()), height, color=colour, label=clock)
        axes.bar_label(bars, fmt=lambda gain: f"{gain:.{int(gain < 10)}f}x", padding=3, fontsize=9)
    axes.axvline(1, color="black", linewidth=0.6)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_title(title, loc="left", fontweight="bold", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)


def transport(lines: Lines) -> Figure:
    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.subplots()
    for machine, points in lines.items():
        axes.loglog(*zip(*points, strict=True), ".-", label=machine)
    axes.set(xlabel="points of each scan", ylabel="ms")
    axes.grid(True, alpha=0.25)
    axes.legend(frameon=False)
    return figure


def step(times: StepTimes) -> Figure:
    figure = Figure(figsize=(8, 1.3 + 0.45 * len(times.bars)), layout="constrained")
    axes = figure.subplots()
    ends = [0.0] * len(times.bars)
    colours = COLOURS["pointops"], COLOURS["torch.compile"], "#edae49", COLOURS["PyTorch"]
    for part, colour in zip(next(iter(times.bars.values())), colours, strict=True):
        widths = [parts[part] for parts in times.bars.values()]
        bars = axes.barh(list(times.bars), widths, left=ends, color=colour, label=part)
        ends = [end + width for end, width in zip(ends, widths, strict=True)]
    axes.bar_label(bars, [f"{end:.1f}" for end in ends], padding=3)
    axes.set(xlim=(0, 1.08 * max(ends)), xlabel=times.caption)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize=9)
    return figure


def sweep(times: Path) -> Figure:
    lines: dict[tuple[str, ...], list[tuple[int, float]]] = defaultdict(list)
    for row in csv.DictReader(times.read_text().splitlines()):
        key = row["op"], row["axis"], row["dims"], row["caller"]
        lines[key].append((int(row[row["axis"]]), float(row["ms"])))
    rows = list(dict.fromkeys(key[:2] for key in lines))
    columns = list(dict.fromkeys(key[2] for key in lines))

    figure = Figure(figsize=(13, 2.5 * len(rows)), layout="constrained")
    panels = figure.subplots(len(rows), len(columns), sharex="row", sharey="row", squeeze=False)
    for (op, axis, dims, caller), points in lines.items():
        axes = panels[rows.index((op, axis)), columns.index(dims)]
        axes.loglog(*zip(*points, strict=True), ".-", color=COLOURS[caller], label=caller)
        axes.set_xlabel("points, in one pair" if axis == "points" else "pairs of 1024 points")
        axes.set_title(f"D = {dims}", fontsize=10)
        axes.grid(True, alpha=0.25)
    for axes, (op, _) in zip(panels[:, 0], rows, strict=True):
        axes.set_ylabel(f"{op}\nms")
    panels[0, 0].legend(frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.charts", description=__doc__)
    parser.add_argument("--sweep", type=Path, metavar="CSV", required=True)
    parser.add_argument("--into", type=Path, default=ROOT / "docs", metavar="DIR")
    arguments = parser.parse_args()
    sweep(arguments.sweep).savefig(arguments.into / "sweep.png", dpi=90)


if __name__ == "__main__":
    main()
