"""Loads the compiled module."""

import importlib.util
import os

import torch  # The module links to libraries that this loads.

__all__ = ["_C"]

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_REINSTALL = "In its source folder, run: pip install --force-reinstall --no-deps ."
_MISMATCH = f"pointops was built for another PyTorch than this {torch.__version__}. {_REINSTALL}"

if importlib.util.find_spec("pointops._C") is None:
    raise ImportError(
        f"{_PACKAGE} holds no compiled module. If you have installed pointops, "
        "start Python outside its source folder; if not, run: pip install ."
    )
try:
    from pointops import _C
except ImportError as error:
    raise ImportError(_MISMATCH) from error
if not torch.__version__.startswith(_C.torch_version):
    raise ImportError(_MISMATCH)

if _isa := os.environ.get("POINTOPS_CPU_ISA"):
    _C.select_isa(_isa)
