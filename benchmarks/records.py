"""The files in `benchmarks/results`, which hold one line for each caller of each case.

`python -m benchmarks` writes `gpu.csv` and `cpu.csv`. `recorded.csv` holds the GPU times of the
peers that were timed separately, and is edited by hand. `python -m benchmarks.step` writes
`step.csv`, whose cases are the parts of one training step.
"""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parent / "results"
OURS = "pointops"


class Record(NamedTuple):
    family: str
    case: str
    caller: str  # pointops, or a peer.
    ms: float
    mb: float | None  # The peak of GPU memory above the inputs.
    machine: str
    software: str
    version: str  # The caller's.


def read(path: Path) -> list[Record]:
    with path.open(newline="") as file:
        return [
            Record(**row | {"ms": float(row["ms"]), "mb": float(row["mb"]) if row["mb"] else None})
            for row in csv.DictReader(file)
        ]


def update(path: Path, measured: Iterable[Record], order: Sequence[str]) -> None:
    """Replaces the lines that were measured, keeps the others, and sorts the cases by `order`."""
    known = read(path) if path.exists() else []
    records = {(record.case, record.caller): record for record in [*known, *measured]}
    places = {case: place for place, case in enumerate(order)}
    lines = sorted(records.values(), key=lambda record: places.get(record.case, len(places)))
    # An interrupt in the middle of writing must not lose the earlier results.
    draft = path.with_name(f"{path.name}.new")
    with draft.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([Record._fields, *lines])
    draft.replace(path)
