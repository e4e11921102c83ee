"""The names that only saved files still hold, and what each stands for today.

A pickle names the module of each function and class in it, and an exported program names its ops.
`tests/project/test_saved_programs.py` loads files that hold every row.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import torch

_ops = torch.ops.pointops

# Modules that are gone, and where their functions and classes are found.
MODULES = {
    "pointops._approx_emd": "pointops",
    "pointops._boxes": "pointops",
    "pointops._certified_emd": "pointops",
    "pointops._chamfer": "pointops",
    "pointops._correlation": "pointops._ops.correlation",  # A pyramid holds private classes.
    "pointops._grouping": "pointops",
    "pointops._neighbor_index": "pointops",
    "pointops._neighbors": "pointops",
    "pointops._roi": "pointops",
    "pointops._sampling": "pointops",
    "pointops._stereo": "pointops._ops.stereo",
    "pointops._transport": "pointops",
    "pointops._voxel": "pointops",
    "pointops._voxelize": "pointops",
    "pointops.compat._chamfer_extension": "pointops.compat._shared.chamfer_extension",
    "pointops.compat._channels_first": "pointops.compat._shared.channels_first",
    "pointops.compat._pyg": "pointops.compat._shared.pyg",
}

# Functions and classes of those modules that have another name there.
NAMES = {"voxel_group": "group"}


def _reduce_packed(values: torch.Tensor, offsets: torch.Tensor, maximum: bool) -> Any:
    return _ops.segment_reduce(values, offsets, "max" if maximum else "sum")[0]


# The schemas of ops that are gone, and how today's ops give their results.
OPS: dict[str, Callable[..., torch.Tensor]] = {
    "reduce_packed(Tensor values, Tensor offsets, bool maximum) -> Tensor": _reduce_packed,
    "voxel_group(Tensor features, Tensor idx) -> Tensor": lambda *inputs: _ops.group(*inputs),
}

_library = torch.library.Library("pointops", "FRAGMENT")


class _MovedModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Tools that scan `sys.modules` must not import the adapters.
            raise AttributeError(name)
        return getattr(import_module(MODULES[self.__name__]), NAMES.get(name, name))


def install() -> None:
    sys.modules.update({name: _MovedModule(name) for name in MODULES})
    for schema, successor in OPS.items():
        _library.impl(_library.define(schema), successor, "CompositeImplicitAutograd")
