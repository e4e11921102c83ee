"""Loads the compiled module."""

import os

import torch  # noqa: F401  The module links to libraries that this loads.

from pointops import _C

__all__ = ["_C"]

if _isa := os.environ.get("POINTOPS_CPU_ISA"):
    _C.select_isa(_isa)
