"""Chooses one record for each caller of each case, and says where it was measured."""

from collections import Counter
from collections.abc import Iterable, Sequence

from benchmarks.records import OURS, Record

Callers = dict[str, Record]

# Some cases also time our own op by another route, or a call that does no work. Those are no peers.
YARDSTICKS = {"native", "transposed", "any order", "empty autograd"}


class Recorded(Record):
    """A peer's time that `python -m benchmarks` did not measure."""


def by_case(found: Sequence[Record]) -> dict[str, Callers]:
    """Leaves out the cases on which pointops was not timed.

    A peer may have several records, such as "fpsample, h=5" and "fpsample, h=7". The quickest of
    those that were measured beside pointops counts.
    """
    ours = {record.case: record for record in found if record.caller == OURS}
    cases: dict[str, Callers] = {case: {OURS: record} for case, record in ours.items()}
    for record in sorted(
        (record for record in found if record.case in ours and record.caller not in YARDSTICKS),
        key=lambda record: (place(record) != place(ours[record.case]), record.ms),
    ):
        cases[record.case].setdefault(record.caller.partition(",")[0], record)
    return cases


def place(record: Record) -> str:
    how = "recorded separately, on" if isinstance(record, Recorded) else "on"
    return f"{how} {record.machine} ({record.software})"


class Caption:
    """Says where times were measured, and marks those that are not from the usual run."""

    def __init__(self, cases: Iterable[Callers]) -> None:
        shown = [record for callers in cases for record in callers.values()]
        ours = [record for record in shown if record.caller == OURS]
        [(usual, _)] = Counter(map(place, ours)).most_common(1)
        others = sorted(set(map(place, shown)) - {usual})
        signs = (sign * (1 + i // 3) for i, sign in enumerate("†‡§" * len(others)))
        self._marks = dict(zip(others, signs, strict=False))
        versions = " and ".join(sorted({record.version for record in ours}))
        self.text = f"Milliseconds with pointops {versions}, {usual}."
        for other, mark in self._marks.items():
            self.text += f"\n{mark} {other[0].upper()}{other[1:]}."

    def mark(self, record: Record) -> str:
        return self._marks.get(place(record), "")

    def time(self, callers: Callers, name: str) -> str:
        """Bold for a peer that is faster than pointops, and empty for one that was not timed."""
        if name not in callers:
            return ""
        text = rounded(callers[name].ms, 3, 3)
        is_faster = callers[name].ms < callers[OURS].ms
        return (f"**{text}**" if is_faster else text) + self.mark(callers[name])


def rounded(value: float, digits: int, most_decimals: int) -> str:
    """To so many significant digits, but never coarser than a whole number."""
    whole_digits = len(str(int(float(f"{value:.{digits}g}"))).lstrip("0"))
    return f"{value:.{min(most_decimals, max(0, digits - whole_digits))}f}"
