"""Redirects imports of the originals to the adapters.

Child processes load this package by its path as they start, without pointops or PyTorch. So it
imports only the standard library and, relatively, itself.
"""

import os
import sys
from pathlib import Path
from typing import Any

from . import detection, flow, points, transport
from .finder import Finder

ROWS = [*points.ROWS, *transport.ROWS, *detection.ROWS, *flow.ROWS]


def redirect_here(verbose: bool) -> None:
    """Redirects this process's imports."""
    finder: Any = next((f for f in sys.meta_path if hasattr(f, "serves_pointops")), None)
    if finder is None:
        finder = Finder(ROWS)
        sys.meta_path.insert(0, finder)
        finder.apply_to_imported()
    finder.verbose |= verbose


def redirect_children(verbose: bool) -> None:
    """Has the processes that this one starts run startup/sitecustomize.py."""
    startup = str(Path(__file__).parent / "startup")
    paths = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    os.environ["PYTHONPATH"] = os.pathsep.join([startup, *(p for p in paths if p != startup)])
    os.environ["_POINTOPS_PREFIX"] = sys.prefix
    if verbose:
        os.environ["_POINTOPS_VERBOSE"] = "1"
