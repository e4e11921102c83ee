"""Decides whether CUDA kernels are built, by which nvcc, and for which GPUs."""

import contextlib
import ctypes
import os
import re
import shutil
import subprocess
import sys
from typing import NamedTuple

from builder.pytorch import PyTorch

OLDEST = (12, 4)

# For a machine with no GPU. The PTX of the last serves GPUs that are newer still.
FALLBACK = "7.5 8.0 8.6 9.0+PTX"

# PyTorch's words in TORCH_CUDA_ARCH_LIST.
FAMILIES = {
    "Volta": "7.0+PTX",
    "Turing": "7.5+PTX",
    "Ampere": "8.0 8.6+PTX",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0 12.0+PTX",
}


class Cuda(NamedTuple):
    nvcc: str
    version: str
    targets: list[str]  # As nvcc names them: sm_90 for machine code, compute_90 for PTX.


class Driver(NamedTuple):
    cuda: int  # The newest major version that it runs.
    gpus: list[int]  # 90 for compute capability 9.0.


def find_driver() -> Driver | None:
    """None unless a GPU is visible."""
    with contextlib.suppress(OSError):
        library = ctypes.CDLL("libcuda.so.1")

        def ask(function: str, *arguments: int) -> int:
            value = ctypes.c_int()
            getattr(library, function)(ctypes.byref(value), *arguments)
            return value.value

        library.cuInit(0)
        major, minor, get = 75, 76, "cuDeviceGetAttribute"  # CU_DEVICE_ATTRIBUTE_COMPUTE_...
        devices = range(ask("cuDeviceGetCount"))
        if gpus := {10 * ask(get, major, device) + ask(get, minor, device) for device in devices}:
            return Driver(ask("cuDriverGetVersion") // 1000, sorted(gpus))
    return None


def find_nvcc() -> str | None:
    if home := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        return shutil.which(os.path.join(home, "bin", "nvcc"))
    return shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def choose(torch: PyTorch) -> Cuda | None:
    """None for a build of the CPU kernels alone, which says why."""
    switch = os.environ.get("POINTOPS_CUDA", "")
    if switch not in ("", "0", "1"):
        sys.exit(f"POINTOPS_CUDA must be 0 or 1, got {switch!r}")
    asked = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace("native", "").strip()
    nvcc = find_nvcc()
    driver = None if asked or switch == "0" else find_driver()
    if switch == "0":
        obstacle = "POINTOPS_CUDA is 0"
    elif not switch and torch.cuda is None:
        obstacle = f"PyTorch {torch.version} is not a CUDA build"
    elif nvcc is None:
        obstacle = "nvcc was not found (put it on the PATH, or set CUDA_HOME)"
    elif not (switch or asked or driver) and os.environ.get("POINTOPS_NATIVE") == "1":
        obstacle = "there is no GPU (POINTOPS_CUDA=1 builds for one anyway)"
    else:
        version = _usable_version(nvcc, driver, torch)
        targets = _visible_targets(nvcc, driver) if driver else _listed_targets(asked or FALLBACK)
        return Cuda(nvcc, version, targets)
    if switch == "1":
        sys.exit(f"POINTOPS_CUDA is 1, but {obstacle}")
    print(f"pointops: building the CPU kernels only, because {obstacle}", file=sys.stderr)
    return None


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout


def _usable_version(nvcc: str, driver: Driver | None, torch: PyTorch) -> str:
    """It need not be PyTorch's, since the kernels bring their own runtime."""
    release = re.search(r"release ((\d+)\.(\d+))", _output(nvcc, "--version"))
    if not release:
        problem = "does not tell its version"
    elif (int(release[2]), int(release[3])) < OLDEST:
        problem = "is for CUDA {}, but pointops needs {}.{} or newer".format(release[1], *OLDEST)
    elif driver and int(release[2]) > driver.cuda:
        problem = f"is for CUDA {release[1]}, but the driver runs nothing above CUDA {driver.cuda}"
    else:
        return release[1]
    sys.exit(
        f"{nvcc} {problem}.\n"
        "Install another CUDA toolkit, and name its folder:\n"
        f"  CUDA_HOME=/usr/local/cuda-{torch.cuda or '12.8'} pip install .\n"
        "Or build the CPU kernels only:\n"
        "  POINTOPS_CUDA=0 pip install ."
    )


def _visible_targets(nvcc: str, driver: Driver) -> list[str]:
    """A GPU that is newer than nvcc gets the newest code that it can run."""
    known = [int(code) for code in re.findall(r"sm_(\d+)", _output(nvcc, "--list-gpu-code"))]
    codes = sorted({max((k for k in known if k <= gpu), default=gpu) for gpu in driver.gpus})
    return [*(f"sm_{code}" for code in codes), f"compute_{codes[-1]}"]


def _listed_targets(listed: str) -> list[str]:
    words = listed.replace(";", " ").split()
    targets = []
    for word in " ".join(FAMILIES.get(word, word) for word in words).split():
        found = re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", word)
        if not found:
            sys.exit(f"TORCH_CUDA_ARCH_LIST must be like '8.6 9.0+PTX', got {listed!r}")
        code = found[1] + found[2]
        targets += [f"sm_{code}", f"compute_{code}"] if found[3] else [f"sm_{code}"]
    return list(dict.fromkeys(targets))
