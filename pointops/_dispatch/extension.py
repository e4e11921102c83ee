"""Loads `pointops._C`: the ATen layer that was built for this PyTorch, and with it the kernels."""

import importlib.util
import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import torch  # The layer links to libraries that this loads.

__all__ = ["_C"]

_REBUILD = "in a clone of pointops, run: pip install --force-reinstall --no-deps ."


def _layers(folder: Path) -> dict[str, Path]:
    """The layers for this Python by their PyTorch, such as 2.14 or 2.6-old-abi, oldest first."""
    suffix = EXTENSION_SUFFIXES[0]
    paths = sorted(folder.glob(f"torch-*{suffix}"), key=lambda path: _number(path.name))
    return {path.name.removeprefix("torch-").removesuffix(suffix): path for path in paths}


def _number(name: str) -> list[int]:
    return [int(part) for part in name.replace("-", ".").split(".")[1:3]]


def _load(folder: Path) -> ModuleType:
    layers = _layers(folder)
    if not layers:
        raise ImportError(
            f"{folder.parent} holds no compiled module for this Python. If you have installed "
            "pointops, start Python outside its source folder; if not, run: pip install ."
        )
    name = ".".join(torch.__version__.split(".")[:2])
    name += "" if torch.compiled_with_cxx11_abi() else "-old-abi"
    if name not in layers:
        raise ImportError(
            f"pointops was built for another PyTorch than this {torch.__version__}: it needs a "
            f"layer for {name}, and has {', '.join(layers)}. To build that, {_REBUILD}"
        )
    spec = importlib.util.spec_from_file_location("pointops._C", layers[name])
    assert spec is not None
    assert spec.loader is not None
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        raise ImportError(
            f"pointops does not load beside this build of PyTorch {torch.__version__}: {error}. "
            f"To build it for this one, {_REBUILD}"
        ) from error
    return module


if TYPE_CHECKING:
    from pointops import _C
else:
    _C = _load(Path(__file__).parents[1] / "_compiled")
    sys.modules["pointops._C"] = sys.modules["pointops"]._C = _C

if _isa := os.environ.get("POINTOPS_CPU_ISA"):
    _C.select_isa(_isa)
