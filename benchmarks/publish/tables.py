"""The tables of docs/benchmarks.md."""

from collections.abc import Iterable, Sequence

from benchmarks import selection
from benchmarks.measure import KERNELS, WALL
from benchmarks.publish.results import Callers, Caption, Recorded, rounded
from benchmarks.records import OURS, Record

# These callers have columns of their own, and those with True also one for their memory.
COLUMNS = {OURS: True, "Original": False, "PyTorch": True, "torch.compile": False}
TEXTS = "Against", "Case", "Device", "Faster peer", "Network", "Op", "Others", "Peers", "Versions"


def markdown(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table without its empty columns. Those that are not named in `TEXTS` hold numbers."""
    columns = [column for column in zip(head, *rows, strict=True) if any(column[1:])]
    lines = ["| " + " | ".join(line) + " |" for line in zip(*columns, strict=True)]
    rule = "".join("|---" if column[0] in TEXTS else "|--:" for column in columns) + "|"
    return "\n".join([lines[0], rule, *lines[1:]])


def megabytes(record: Record | None) -> str:
    return rounded(record.mb, 2, 1) if record and record.mb is not None else ""


def op_table(names: Sequence[str], cases: dict[str, Callers], caption: Caption) -> str:
    def row(name: str, callers: Callers) -> list[str]:
        cells = [name]
        for caller, with_memory in COLUMNS.items():
            cells.append(caption.time(callers, caller))
            if with_memory:
                cells.append(megabytes(callers.get(caller)))
        others = (f"{c} {caption.time(callers, c)}" for c in callers if c not in COLUMNS)
        return [*cells, ", ".join(others)]

    head = ["Case", *(h for name, mb in COLUMNS.items() for h in [name, "MB"][: 1 + mb]), "Others"]
    return markdown(head, [row(name, cases[name]) for name in names if name in cases])


def step_table(cases: dict[str, Callers], caption: Caption) -> str:
    rows = []
    for name in selection.STEPS:
        kernels, wall = (cases.get(name + clock, {}) for clock in (KERNELS, WALL))
        peers = [caller for caller in {**kernels, **wall} if caller != OURS]
        others = (
            f"{peer} {caption.time(kernels, peer) or '?'} / {caption.time(wall, peer) or '?'}"
            + (f" in {mb} MB" if (mb := megabytes(wall.get(peer))) else "")
            for peer in peers
        )
        ours = caption.time(kernels, OURS), caption.time(wall, OURS), megabytes(wall.get(OURS))
        rows.append([name, *ours, ", ".join(others)])
    return markdown(["Network", "Kernels", "Wall", "MB", "Peers"], rows)


def gpu_tables(cases: dict[str, Callers], caption: Caption) -> str:
    parts = [caption.text, "### Training steps", step_table(cases, caption)]
    for title, names in selection.GPU.items():
        parts += [f"### {title}", op_table(names, cases, caption)]
    return "\n\n".join(parts)


def lost(cases: dict[str, Callers]) -> dict[str, str]:
    """The fastest peer of each case on which one beats pointops."""
    fastest = {case: min(found, key=lambda c: found[c].ms) for case, found in cases.items()}
    return {case: caller for case, caller in fastest.items() if caller != OURS}


def tally(*devices: dict[str, Callers]) -> str:
    compared = sum(len(callers) > 1 for cases in devices for callers in cases.values())
    losses = sum(len(lost(cases)) for cases in devices)
    return f"{losses or 'none'} of the {compared} measured cases that have one"


def lost_table(devices: dict[str, tuple[dict[str, Callers], Caption]]) -> str:
    rows = [
        [device, case, caption.time(cases[case], OURS), f"{peer} {caption.time(cases[case], peer)}"]
        for device, (cases, caption) in devices.items()
        for case, peer in lost(cases).items()
    ]
    text = f"A peer is faster on {tally(*(cases for cases, _ in devices.values()))}."
    return text + (f"\n\n{markdown(['Device', 'Case', OURS, 'Faster peer'], rows)}" if rows else "")


def versions_table(peers: Iterable[Record]) -> str:
    """An original's version names the repositories of which it is the fastest."""
    names: dict[str, set[str]] = {
        "Run beside pointops": set(),
        "Recorded": set(),
        "Original": set(),
    }
    for record in peers:
        if record.caller == "Original":
            names["Original"].update(record.version.split(", "))
        elif record.version and record.caller != OURS:
            kind = "Recorded" if isinstance(record, Recorded) else "Run beside pointops"
            names[kind].add(f"{record.caller.partition(',')[0]} {record.version}")
    rows = [[kind, ", ".join(sorted(found, key=str.lower))] for kind, found in names.items()]
    return markdown(["Peers", "Versions"], rows)
