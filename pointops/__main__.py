"""`python -m pointops` describes this installation, and checks every op on each device."""

import platform
import sys

import torch

from pointops import __version__
from pointops._dispatch.extension import _C
from pointops._self_check import CHECKS, failures

_REINSTALL_WITH_CUDA = "POINTOPS_CUDA=1 pip install --force-reinstall --no-deps ."


def _cuda_kernels() -> str:
    if not _C.with_cuda:
        return "none. To build them, run in the source folder: " + _REINSTALL_WITH_CUDA
    targets = _C.cuda_targets.replace("compute_", "PTX ").split("+")
    return f"CUDA {_C.cuda_version} for {', '.join(targets)}"


def _gpu(index: int) -> str:
    major, minor = torch.cuda.get_device_capability(index)
    return f"{torch.cuda.get_device_name(index)} (sm_{major}{minor})"


def _show(label: str, value: str) -> None:
    print(f"{label:<14}{value}", flush=True)


def _main() -> int:
    gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    _show("pointops", __version__)
    _show("Python", platform.python_version())
    _show("PyTorch", f"{torch.__version__} (CUDA {torch.version.cuda or 'none'})")
    _show("CPU kernels", f"{_C.current_isa()} (of {', '.join(_C.supported_isas())})")
    _show("CUDA kernels", _cuda_kernels())
    _show("GPUs", ", ".join(map(_gpu, gpus)) or "none")

    status = 0
    for device in ["cpu", *(f"cuda:{index}" for index in gpus if _C.with_cuda)]:
        failed = failures(device)
        _show(f"Check {device}", f"{len(CHECKS) - len(failed)} of {len(CHECKS)} ops are right")
        for name, reason in failed.items():
            print(f"  {name} FAILED: {reason}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(_main())
