"""Times each op beside its peers, and saves the times and peak memory in benchmarks/results.

A run replaces only the figures that it measures. `python -m benchmarks.publish` then puts them into
the docs.
"""

import argparse
import platform
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks import records, selection
from benchmarks.cases import FAMILIES, Entry, find_cases
from benchmarks.data import CachedData
from benchmarks.measure import KERNELS, QUICK_SECONDS, SECONDS, kernel_times, measure
from benchmarks.records import OURS, Record
from pointops import _C


def parse_arguments() -> argparse.Namespace:
    has_gpu = torch.cuda.is_available() and _C.with_cuda
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, metavar="DIR", help="real shapes and scans: see docs/benchmarks.md")
    add("--device", choices=["cpu", "cuda"], default="cuda" if has_gpu else "cpu")
    add("--families", nargs="+", default=FAMILIES, metavar="NAME", help=", ".join(FAMILIES))
    add("--only", type=regex, default="", metavar="REGEX", help="the cases to run")
    add("--shown", action="store_true", help="run only the cases that the docs show")
    add("--peers", type=regex, default="", metavar="REGEX", help="the peers to run, or 'none'")
    add("--quick", action="store_true", help=f"time each caller for {QUICK_SECONDS} s, not 1 s")
    add("--results", type=Path, metavar="CSV", help="the file to update, or to create")
    arguments = parser.parse_args()
    if unknown := set(arguments.families) - set(FAMILIES):
        parser.error(f"{min(unknown)} is none of the families: {', '.join(FAMILIES)}")
    if arguments.data and not (arguments.data / "shapes.npy").is_file():
        parser.error(f"{arguments.data} holds no shapes.npy")
    if arguments.device == "cuda" and not has_gpu:
        parser.error("--device cuda needs a GPU and a CUDA build of pointops")
    if arguments.results is None:
        # Times on made-up inputs cannot be compared with the published ones.
        suffix = "" if arguments.data else "-stand-ins"
        stem = "gpu" if arguments.device == "cuda" else "cpu"
        arguments.results = records.FOLDER / f"{stem}{suffix}.csv"
    if not arguments.results.parent.is_dir():
        parser.error(f"{arguments.results.parent} is not a folder")
    return arguments


def regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def describe(device: str) -> tuple[str, str]:
    """The machine and the software, as the docs name them."""
    software = "PyTorch " + ".".join(torch.__version__.split(".")[:2])
    if device == "cuda":
        card = torch.cuda.get_device_name().removeprefix("NVIDIA ")
        return card, f"{software}, CUDA {torch.version.cuda}"
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    threads = torch.get_num_threads()
    return f"{processor}, {_C.current_isa()}, {threads} thread{'s' * (threads > 1)}", software


def version_of(caller: str) -> str:
    """Empty for a peer that is no package of its own, such as torch.compile."""
    name = caller.partition(",")[0]
    module = sys.modules.get({"KeOps": "pykeops", "POT": "ot"}.get(name, name.lower()))
    return getattr(module, "__version__", "")


def time_callers(entry: Entry, arguments: argparse.Namespace) -> Iterator[Record]:
    case, device = entry.make(), arguments.device
    peers = {name: call for name, call in case.peers.items() if arguments.peers.search(name)}
    if any("compile" in name for name in peers):
        torch.compiler.reset()  # After eight shapes of a function, Dynamo would stop compiling it.
    ours, seconds = None, QUICK_SECONDS if arguments.quick else SECONDS
    for name, call in {OURS: case.ours, **peers}.items():
        try:
            if case.kernels:
                ms, mb = sum(kernel_times(call).values()), None
            else:
                ms, mb = measure(call, device, case.wall, seconds)
        except torch.OutOfMemoryError:
            print(f"  {name:16}out of memory")
            continue
        ours = ms if name == OURS else ours
        memory = "" if mb is None else f"{mb:10.1f} MB"
        ratio = f"{ms / ours:9.1f}x" if ours and name != OURS else ""
        print(f"  {name:16}{ms:10.3f} ms{memory}{ratio}")
        ms, mb = float(f"{ms:.4g}"), mb and round(mb, 1)
        yield Record(entry.family, entry.name, name, ms, mb, *describe(device), version_of(name))


def main() -> None:
    arguments = parse_arguments()
    print(*describe(arguments.device), sep="; ")
    if arguments.data is None:
        print("No --data given: the shapes and scans are made-up stand-ins.")
    entries = find_cases(CachedData(arguments.data), arguments.device)
    shown = selection.shown(arguments.device)
    chosen = [
        entry
        for entry in entries
        if entry.family in arguments.families
        and arguments.only.search(entry.name)
        and (entry.name in shown or not arguments.shown)
    ]
    # A run that is cut short then still has the figures that the docs show. Profiled cases come
    # last even so, since the profiler slows all later launches.
    chosen.sort(key=lambda entry: (entry.name.endswith(KERNELS), entry.name not in shown))
    if not chosen:
        sys.exit(f"No case on {arguments.device} matches these options.")

    failed = []
    for entry in chosen:
        print(entry.name, flush=True)
        try:
            measured = list(time_callers(entry, arguments))
        except Exception:  # The other cases are still worth their time on the machine.
            traceback.print_exc()
            failed.append(entry.name)
        else:
            records.update(arguments.results, measured, [entry.name for entry in entries])
    if failed:
        sys.exit("These cases failed, and keep their old figures:\n  " + "\n  ".join(failed))
    print(f"Saved in {arguments.results}")


if __name__ == "__main__":
    main()
