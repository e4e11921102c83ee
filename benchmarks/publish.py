"""Writes the tables and charts of the README and the docs, from benchmarks/results.

Each table replaces the lines between `<!-- NAME -->` and `<!-- end -->` in its page.
"""

import argparse
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image

from benchmarks import charts, records, selection
from benchmarks.records import OURS, Record

ROOT = Path(__file__).parent.parent
# These callers have columns of their own, and those with True also one for their memory.
COLUMNS = {OURS: True, "Original": False, "PyTorch": True, "torch.compile": False}
SCAN_POINTS = 125_000


class Results:
    """One device's records, by case and caller."""

    def __init__(self, found: Sequence[Record]) -> None:
        ours = {record.case: record for record in found if record.caller == OURS}
        self.families = {case: record.family for case, record in ours.items()}
        self.cases: dict[str, dict[str, Record]] = {case: {} for case in ours}
        # A peer may have several records, such as "fpsample, h=5" and "fpsample, h=7". The quickest
        # of those from the same machine as pointops' counts.
        for record in sorted(
            (record for record in found if record.case in ours),
            key=lambda record: (record.machine != ours[record.case].machine, record.ms),
        ):
            self.cases[record.case].setdefault(record.caller.partition(",")[0], record)


class Caption:
    """Says where times were measured, and marks those that are not from the usual machine."""

    def __init__(self, shown: Sequence[Record]) -> None:
        ours = [record for record in shown if record.caller == OURS]
        [(usual, _)] = Counter(map(self._place, ours)).most_common(1)
        others = sorted(set(map(self._place, shown)) - {usual})
        self._marks = {usual: ""} | {place: "†" * (i + 1) for i, place in enumerate(others)}
        versions = " and ".join(sorted({record.version for record in ours}))
        self.text = f"Milliseconds with pointops {versions}, on {usual}."
        for place in others:
            self.text += f"\nTimes marked {self._marks[place]} are from {place} instead."

    def time(self, record: Record) -> str:
        return rounded(record.ms, 3, 3) + self._marks[self._place(record)]

    @staticmethod
    def _place(record: Record) -> str:
        return f"{record.machine} ({record.software})"


def rounded(value: float, digits: int, most_decimals: int) -> str:
    """To so many significant digits, but never coarser than a whole number."""
    whole_digits = len(str(int(float(f"{value:.{digits}g}"))).lstrip("0"))
    return f"{value:.{min(most_decimals, max(0, digits - whole_digits))}f}"


def markdown(head: Sequence[str], rows: Iterable[Sequence[str]], texts: Sequence[str]) -> str:
    """A table without its empty columns. Those that are not named in `texts` hold numbers."""
    columns = [column for column in zip(head, *rows, strict=True) if any(column[1:])]
    lines = ["| " + " | ".join(line) + " |" for line in zip(*columns, strict=True)]
    rule = "".join("|---" if column[0] in texts else "|--:" for column in columns) + "|"
    return "\n".join([lines[0], rule, *lines[1:]])


def table_row(case: str, callers: dict[str, Record], caption: Caption) -> list[str]:
    cells = [case]
    for name, with_memory in COLUMNS.items():
        record = callers.get(name)
        cells.append(caption.time(record) if record else "")
        if with_memory:
            cells.append(rounded(record.mb, 2, 1) if record and record.mb is not None else "")
    others = (f"{name} {caption.time(r)}" for name, r in callers.items() if name not in COLUMNS)
    return [*cells, ", ".join(others)]


def device_tables(results: Results, device: str) -> str:
    tables = {
        title: {case: results.cases[case] for case in cases if case in results.cases}
        for title, cases in selection.tables(device, results.families).items()
    }
    caption = Caption([r for rows in tables.values() for c in rows.values() for r in c.values()])
    head = ["Case", *(h for name, mb in COLUMNS.items() for h in [name, "MB"][: 1 + mb]), "Others"]
    parts = [caption.text]
    for title, cases in tables.items():
        rows = [table_row(case, callers, caption) for case, callers in cases.items()]
        if rows:
            parts.append((title and f"### {title}\n\n") + markdown(head, rows, ["Case", "Others"]))
    return "\n\n".join(parts)


def versions_table(peers: Sequence[Record]) -> str:
    """An original's version names the repositories of which it is the fastest."""
    names: dict[str, set[str]] = {}
    for record in peers:
        if record.caller == "Original":
            names.setdefault("Originals", set()).update(record.version.split(", "))
        elif record.version:
            names.setdefault("Others", set()).add(f"{record.caller} {record.version}")
    rows = [[kind, ", ".join(sorted(found, key=str.lower))] for kind, found in names.items()]
    return markdown(["Peers", "Versions"], rows, ["Peers", "Versions"])


def headlines(gpu: Results) -> dict[str, tuple[Record, Record]]:
    return {
        label: (gpu.cases[case][OURS], gpu.cases[case][peer])
        for label, case, peer in selection.README
        if case in gpu.cases
    }


def headline_table(pairs: dict[str, tuple[Record, Record]]) -> str:
    caption = Caption([record for pair in pairs.values() for record in pair])
    rows = [
        [label, caption.time(ours), caption.time(peer), peer.caller]
        for label, (ours, peer) in pairs.items()
    ]
    table = markdown(["", OURS, "Peer", "Which is"], rows, ["", "Which is"])
    return f"{caption.text}\n\n{table}"


def gains(pairs: dict[str, tuple[Record, Record]]) -> charts.Gains:
    ours, peers = (
        " and ".join(sorted({record.machine for record in side}))
        for side in zip(*pairs.values(), strict=True)
    )
    where = f"both on {ours}" if ours == peers else f"pointops on {ours},\npeers on {peers}"
    ratios = {label: peer.ms / own.ms for label, (own, peer) in pairs.items()}
    return charts.Gains(ratios, f"times faster than the peer\n({where})")


def transport_times(*devices: Results) -> charts.Lines:
    pattern = r"certified_transport, (?:(\d+) points of each scan|two scans)"
    lines: charts.Lines = {}
    for results in devices:
        for case, callers in results.cases.items():
            if found := re.fullmatch(pattern, case):
                point = int(found[1] or SCAN_POINTS), callers[OURS].ms
                lines.setdefault(callers[OURS].machine, []).append(point)
    return {machine: sorted(points) for machine, points in lines.items()}


def step_times(parts: Sequence[Record]) -> charts.StepTimes:
    bars: dict[str, dict[str, float]] = {}
    for record in parts:
        bars.setdefault(record.caller, {})[record.case] = record.ms
    return charts.StepTimes(bars, f"ms of kernels on {parts[0].machine} ({parts[0].software})")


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
    gpu, cpu = Results(on_gpu + recorded), Results(on_cpu)
    pages = {
        root / "README.md": {"headlines": headline_table(headlines(gpu))},
        root / "docs/benchmarks.md": {
            "gpu": device_tables(gpu, "cuda"),
            "cpu": device_tables(cpu, "cpu"),
            "versions": versions_table(recorded),
        },
    }
    pictures = {
        root / "docs/speed.png": (charts.headlines, gains(headlines(gpu))),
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


def main() -> None:
    argparse.ArgumentParser("python -m benchmarks.publish", description=__doc__).parse_args()
    for path in publish():
        print(f"Wrote {path.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
