"""Redirects for sparse convolution."""

from ..rows import Extension, Part, Redirect, Replace

_SPCONV = "pointops.compat.spconv"

_SAME_PATHS = [".constants", ".core", ".pytorch", ".utils"]
_SAME_PATHS += [f".pytorch.{name}" for name in ["conv", "core", "modules", "pool", "utils"]]

ROWS: list[Redirect] = [
    Replace("spconv", _SPCONV),
    *(Part(f"spconv{path}", f"{_SPCONV}{path}") for path in _SAME_PATHS),
    # CenterPoint imports this module, and uses nothing of it.
    Part("spconv.pytorch.ops", f"{_SPCONV}.core"),
    # These are 1.x's.
    *(Part(f"spconv.{name}", f"{_SPCONV}._legacy") for name in ["conv", "modules", "pool"]),
    # An installed cumm is left alone, since spconv needs it wherever spconv is excluded.
    Extension("cumm.tensorview", f"{_SPCONV}.tensorview"),
]
