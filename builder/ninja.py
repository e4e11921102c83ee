"""Has Ninja run the steps that are stale, and puts their libraries in the package."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from builder import cuda, steps
from builder.pytorch import PyTorch

RULES = """\
builddir = {folder}
pool nvcc
  depth = {nvccs}
rule compile
  command = $run -MD -MF $out.d -o $out
  depfile = $out.d
  deps = gcc
rule link
  command = $run -o $out
"""


def build(torches: list[PyTorch], folder: Path, package: Path) -> list[Path]:
    """Compiles in `folder`, and returns the files that it has put in `package`."""
    # An environment need not be active for its pip to be run.
    ninja = shutil.which("ninja") or shutil.which("ninja", path=Path(sys.executable).parent)
    if not ninja:
        sys.exit("pointops needs Ninja to build: pip install ninja")
    jobs = int(os.environ.get("MAX_JOBS") or len(os.sched_getaffinity(0)))
    chosen = cuda.choose(torches[0])
    # One nvcc takes its GPUs side by side, or the longest file would keep all other cores waiting.
    threads = min(jobs, len({name.split("_")[1] for name in chosen.targets})) if chosen else 1
    plan = steps.plan(torches, chosen, folder, threads)

    rules = RULES.format(folder=_escaped(folder), nvccs=-(-2 * jobs // threads))
    (folder / "build.ninja").write_text(rules + "".join(map(_statement, plan)))
    if subprocess.run([ninja, "-f", folder / "build.ninja", f"-j{jobs}"]).returncode:
        sys.exit("pointops failed to compile. The compiler's messages are above")

    # A layer that an earlier build left might not fit these kernels.
    compiled = package / "_compiled"
    shutil.rmtree(compiled, ignore_errors=True)
    compiled.mkdir(parents=True)
    return [
        Path(shutil.copy(step.output, compiled)) for step in plan if step.output.suffix == ".so"
    ]


def _escaped(path: Path) -> str:
    return re.sub(r"[$ :]", r"$\g<0>", str(path))


def _statement(step: steps.Step) -> str:
    rule = "link" if step.output.suffix == ".so" else "compile"
    source = step.inputs[0]
    return (
        f"build {_escaped(step.output)}: {rule} {' '.join(map(_escaped, step.inputs))}\n"
        f"  run = {shlex.join(step.command).replace('$', '$$')}\n"
        f"  description = {source if source.is_relative_to(steps.CSRC) else step.output.name}\n"
        f"  pool = {'nvcc' if source.suffix == '.cu' else ''}\n"
    )
