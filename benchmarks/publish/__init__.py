"""Writes the tables and charts of the README and the docs, from benchmarks/results.

Each table replaces the lines between `<!-- NAME -->` and `<!-- end -->` in its page.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from benchmarks import charts, records, selection
from benchmarks.publish import tables
from benchmarks.publish.headlines import Headlines
from benchmarks.publish.results import Callers, Caption, Recorded, by_case
from benchmarks.records import OURS, Record

ROOT = Path(__file__).parents[2]
SCAN_POINTS = 125_000


def transport_times(*devices: dict[str, Callers]) -> charts.Lines:
    pattern = r"certified_transport, (?:(\d+) points of each scan|two scans)"
    lines: charts.Lines = {}
    for cases in devices:
        for case, callers in cases.items():
            if found := re.fullmatch(pattern, case):
                point = int(found[1] or SCAN_POINTS), callers[OURS].ms
                lines.setdefault(callers[OURS].machine, []).append(point)
    return {machine: sorted(points) for machine, points in lines.items()}


def step_times(parts: Sequence[Record]) -> charts.StepTimes:
    bars: dict[str, dict[str, float]] = {}
    for record in parts:
        bars.setdefault(record.caller, {})[record.case] = record.ms
    return charts.StepTimes(bars, f"ms of kernels on {parts[0].machine} ({parts[0].software})")


def caption_for(cases: dict[str, Callers], device: str) -> Caption:
    return Caption(cases[c] for c in cases.keys() & selection.shown(device) | {*tables.lost(cases)})


def filled(page: Path, parts: dict[str, str]) -> str:
    text = page.read_text(encoding="utf-8")
    for name, part in parts.items():
        before, start, rest = text.partition(f"<!-- {name} -->\n")
        _, end, after = rest.partition("<!-- end -->\n")
        if not end:
            raise ValueError(f"{page} has no lines <!-- {name} --> and <!-- end -->")
        text = f"{before}{start}{part}\n\n{end}{after}"
    return text


def publish(root: Path = ROOT, *, write: bool = True) -> list[Path]:
    """Brings the pages and charts under `root` up to date, and returns those that were not."""
    folder = root / records.FOLDER.relative_to(ROOT)
    on_gpu, on_cpu, recorded = (
        records.read(folder / f"{n}.csv") for n in ("gpu", "cpu", "recorded")
    )
    gpu, cpu = by_case([*on_gpu, *map(Recorded._make, recorded)]), by_case(on_cpu)
    gpu_caption, cpu_caption = caption_for(gpu, "cuda"), caption_for(cpu, "cpu")
    headlines = Headlines(gpu)
    link = "[A peer is faster](docs/benchmarks.md#where-a-peer-is-faster)"
    pages = {
        root / "README.md": {
            "headlines": f"{headlines.tables()}\n\n{link} on {tables.tally(gpu, cpu)}."
        },
        root / "docs/benchmarks.md": {
            "gpu": tables.gpu_tables(gpu, gpu_caption),
            "cpu": f"{cpu_caption.text}\n\n{tables.op_table(selection.CPU, cpu, cpu_caption)}",
            "lost": tables.lost_table({"GPU": (gpu, gpu_caption), "CPU": (cpu, cpu_caption)}),
            "versions": tables.versions_table(
                record for callers in [*gpu.values(), *cpu.values()] for record in callers.values()
            ),
        },
    }
    pictures = {
        root / "docs/speed.png": (charts.headlines, headlines.gains()),
        root / "docs/transport.png": (charts.transport, transport_times(cpu, gpu)),
        root / "docs/step.png": (charts.step, step_times(records.read(folder / "step.csv"))),
    }
    stale = []
    for path, parts in pages.items():
        if (text := filled(path, parts)) != path.read_text(encoding="utf-8"):
            stale.append(path)
            if write:
                path.write_text(text, encoding="utf-8")
    for path, (draw, values) in pictures.items():
        # Pixels vary with Matplotlib's version, so a chart carries the values that it shows.
        if drawn_values(path) != repr(values):
            stale.append(path)
            if write:
                draw(values).savefig(path, dpi=110, metadata={"Description": repr(values)})
    return stale


def drawn_values(path: Path) -> str | None:
    if not path.exists():
        return None
    with Image.open(path) as image:
        return image.info.get("Description")
