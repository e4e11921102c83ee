"""Redirects for MSN's and PointFlow's transport losses."""

from ..rows import Extension, Redirect, Wrapper

_MSN = "pointops.compat.msn"
_POINTFLOW = "pointops.compat.pointflow"

ROWS: list[Redirect] = [
    Wrapper("emd_module", _MSN),
    Extension("emd", _MSN),
    Wrapper("*.StructuralLosses", _POINTFLOW, unbuilt=["pytorch_structural_losses"]),
    Wrapper("*.StructuralLosses.match_cost", _POINTFLOW),
    Wrapper("*.StructuralLosses.nn_distance", _POINTFLOW),
    Extension("*.StructuralLosses.StructuralLossesBackend", _POINTFLOW),
]
