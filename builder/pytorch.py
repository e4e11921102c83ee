"""Finds the PyTorch to build for, and reads what it was built with."""

import importlib.util
import os
import runpy
import subprocess
import sys
from pathlib import Path

OLDEST = (2, 6)
REQUIREMENT = "torch>={}.{}".format(*OLDEST)
MISSING = "pointops needs PyTorch to build: pip install torch"

# A function of c10 that takes a std::string, which the old ABI mangles as "Ss".
_OLD_ABI_SYMBOL = b"torchCheckFailEPKcS2_jRKSs"

_WHERE = "from importlib.util import find_spec; print(find_spec('torch').origin)"


class PyTorch:
    """The `torch` folder of an installation, or of an unpacked wheel."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        facts = runpy.run_path(str(folder / "version.py"))
        self.version: str = facts["__version__"]
        self.cuda: str | None = facts["cuda"]
        self.minor = tuple(map(int, self.version.split(".")[:2]))
        if self.minor < OLDEST:
            sys.exit(
                "pointops needs PyTorch {}.{} or newer, found {}".format(*OLDEST, self.version)
            )
        self.has_new_abi = _OLD_ABI_SYMBOL not in self.library("c10").read_bytes()

    @property
    def layer(self) -> str:
        """The name by which pointops/_dispatch/extension.py finds the layer for this PyTorch."""
        return "torch-{}.{}".format(*self.minor) + ("" if self.has_new_abi else "-old-abi")

    def library(self, name: str) -> Path:
        path = self.folder / "lib" / f"lib{name}.so"
        return path if path.exists() else self._prefix / "lib" / path.name

    def compiler_flags(self) -> list[str]:
        include = self.folder / "include"
        flags = ["-isystem", str(include), "-isystem", str(include / "torch/csrc/api/include")]
        if (self._prefix / "conda-meta").exists():
            flags += ["-isystem", str(self._prefix / "include")]
        return flags

    @property
    def _prefix(self) -> Path:
        """Where conda keeps some of PyTorch's headers and libraries."""
        return (self.folder / "../../../..").resolve()


def targets() -> list[PyTorch]:
    """The PyTorches to build a layer for: the user's, unless scripts/wheel names others."""
    if named := os.environ.get("POINTOPS_TORCH_FOLDERS"):
        return [PyTorch(Path(folder).resolve()) for folder in named.split(os.pathsep)]
    folder = _installers_torch() or _importable_torch()
    if not folder and any(part.startswith("builds-v") for part in Path(sys.prefix).parts):
        sys.exit(
            "uv hides your PyTorch from this build. Run:\n"
            "  uv pip install torch 'setuptools>=77' ninja && uv pip install --no-build-isolation ."
        )
    return [PyTorch(folder)] if folder else []


def _importable_torch() -> Path | None:
    spec = importlib.util.find_spec("torch")
    return Path(spec.origin).parent if spec and spec.origin else None


def _installers_torch() -> Path | None:
    """The PyTorch that pip itself sees.

    pip hides it from a build, by replacing PYTHONPATH or by running another Python. It passes on
    neither of its own, so they are read from its process, which is this one's parent.
    """
    if (
        "_PYPROJECT_HOOKS_BUILD_BACKEND" not in os.environ
        and "PEP517_BUILD_BACKEND" not in os.environ
    ):
        return None
    parent = Path("/proc", str(os.getppid()))
    try:
        python = os.fsdecode((parent / "cmdline").read_bytes().split(b"\0")[0])
        entries = os.fsdecode((parent / "environ").read_bytes()).split("\0")
        started_in = (parent / "cwd").resolve(strict=True)
    except OSError:
        return None
    if not Path(python).name.startswith("python"):
        return None
    variables = dict(entry.split("=", 1) for entry in entries if "=" in entry)
    # Without the first entry of its path, a folder named torch beside the user is not mistaken.
    program = f"import sys; sys.path = [path for path in sys.path if path]; {_WHERE}"
    answer = subprocess.run(
        [python, "-c", program], env=variables, cwd=started_in, capture_output=True, text=True
    )
    origin = Path(answer.stdout.strip().rpartition("\n")[2])
    return origin.parent if origin.is_file() else None
