"""The README's tables, and the values of its chart."""

from collections.abc import Iterator

from benchmarks import charts, selection
from benchmarks.measure import KERNELS, WALL
from benchmarks.publish.results import Callers, Caption, place
from benchmarks.publish.tables import markdown
from benchmarks.records import OURS


class Headlines:
    """Each row holds pointops and one peer. A step has that pair for each of its two clocks."""

    def __init__(self, cases: dict[str, Callers]) -> None:
        def pair(case: str, peer: str) -> Callers:
            return {name: r for name, r in cases.get(case, {}).items() if name in (OURS, peer)}

        def steps() -> Iterator[tuple[str, str, Callers, Callers]]:
            for label, step, peer in selection.README_STEPS:
                kernels, wall = pair(step + KERNELS, peer), pair(step + WALL, peer)
                # Hosts differ too much for a wall time from another run to be a headline.
                if peer in wall and place(wall[peer]) != place(wall[OURS]):
                    del wall[peer]
                if peer in kernels:
                    yield label, peer, kernels, wall

        self.steps = list(steps())
        ops = ((label, peer, pair(case, peer)) for label, case, peer in selection.README_OPS)
        self.ops = [(label, peer, callers) for label, peer, callers in ops if peer in callers]
        self.caption = Caption(callers for row in [*self.steps, *self.ops] for callers in row[2:])

    def tables(self) -> str:
        def times(callers: Callers, peer: str) -> list[str]:
            return [self.caption.time(callers, name) for name in (OURS, peer)]

        head = ["Network", "Against", f"Kernels: {OURS}", "Peer", f"Wall: {OURS}", "Peer"]
        steps = [
            [label, peer, *times(a, peer), *times(b, peer)] for label, peer, a, b in self.steps
        ]
        ops = [[label, peer, *times(callers, peer)] for label, peer, callers in self.ops]
        tables = markdown(head, steps), markdown(["Op", "Against", OURS, "Peer"], ops)
        return "\n\n".join([self.caption.text, *tables])

    def gains(self) -> charts.Gains:
        def bars(label: str, peer: str, *clocks: Callers) -> tuple[str, list[float]]:
            ratios = [round(c[peer].ms / c[OURS].ms, 3) for c in clocks if peer in c]
            name = "the original" if peer == "Original" else peer
            return f"{label}, against {name}{self.caption.mark(clocks[0][peer])}", ratios

        steps, ops = (dict(bars(*row) for row in rows) for rows in (self.steps, self.ops))
        return charts.Gains(steps, ops, self.caption.text.replace("Milliseconds with ", ""))
