"""Draws the charts of the docs, from their own tables and from the sweep's CSV."""

import argparse
import csv
import re
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

ROOT = Path(__file__).parent.parent
COLOURS = {"pointops": "#d1495b", "torch.compile": "#30638e", "PyTorch": "#a0a4a8"}
SCAN_POINTS = 125_000


def headlines() -> Figure:
    pattern = r"^\| (.+?) \| ([\d.]+) \| ([\d.]+) \|$"
    rows = re.findall(pattern, (ROOT / "README.md").read_text(), re.MULTILINE)
    gains = {case: float(original) / float(ours) for case, ours, original in rows}
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(gains), list(gains.values()), color=COLOURS["pointops"])
    axes.bar_label(bars, fmt=lambda gain: f"{gain:.{int(gain < 10)}f}x", padding=3)
    axes.set(xscale="log", xlim=(1, 5000), xlabel="times faster than the original, on one H100")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def transport() -> Figure:
    pattern = r"^\| certified_transport, (?:(\d+) points of each scan|two scans) \| ([\d.]+) \|"
    gpu, cpu = (ROOT / "docs" / "benchmarks.md").read_text().split("\n## CPU")
    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.subplots()
    for table, device, style in [(cpu, "one CPU core", ".--"), (gpu, "one H100", ".-")]:
        rows = re.findall(pattern, table, re.MULTILINE)
        sizes, times = zip(*((int(n or SCAN_POINTS), float(ms)) for n, ms in rows), strict=True)
        axes.loglog(sizes, times, style, color=COLOURS["pointops"], label=device)
    axes.set(xlabel="points of each scan", ylabel="ms")
    axes.grid(True, alpha=0.25)
    axes.legend(frameon=False)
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
    parser.add_argument("--sweep", type=Path, metavar="CSV", help="what benchmarks.sweep printed")
    parser.add_argument("--into", type=Path, default=ROOT / "docs", metavar="DIR")
    arguments = parser.parse_args()
    headlines().savefig(arguments.into / "speed.png", dpi=110)
    transport().savefig(arguments.into / "transport.png", dpi=110)
    if arguments.sweep:
        sweep(arguments.sweep).savefig(arguments.into / "sweep.png", dpi=90)


if __name__ == "__main__":
    main()
