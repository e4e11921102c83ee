"""Redirects for MSN's and PointFlow's transport losses."""

from .rows import Extension, Redirect, Replace

_MSN = "pointops.compat.msn"
_POINTFLOW = "pointops.compat.pointflow"

ROWS: list[Redirect] = [
    Replace("emd_module", _MSN),
    Extension("emd", _MSN),
    Replace("*.StructuralLosses", _POINTFLOW),
    Replace("*.StructuralLosses.match_cost", _POINTFLOW),
    Replace("*.StructuralLosses.nn_distance", _POINTFLOW),
]
