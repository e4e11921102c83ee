"""ONNX export. While `torch.onnx.export` records a model, `Op` sends its calls here.

ONNX cannot hold the kernels, so an op either has an equivalent in plain PyTorch or raises. An
equivalent takes the arguments of the op's schema. Both exporters trace it, so it may branch on a
tensor's rank and type, but not on a size that could be dynamic.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

__all__ = ["call", "is_exporting", "refusal"]


def is_exporting() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()  # It is slow to import.


# The exporter falls back on Dynamo, which would take `is_in_onnx_export()` for False if it traced
# it. The decorator `assume_constant_result` does the same as this line, but imports Dynamo.
is_exporting._dynamo_marked_constant = True  # type: ignore[attr-defined]


def call(name: str, inputs: Sequence[Any]) -> Any:
    from pointops._onnx import grouping, lookups, neighbors  # Only an export pays for these.
    from pointops._ops.norm import formula as norm

    equivalents: dict[str, Callable[..., Any]] = {
        "batch_norm": norm.batch_norm,
        "build_bvh": neighbors.build_bvh,
        "corr_index": lookups.corr_index,
        "corr_lookup": lookups.corr_lookup,
        "group": grouping.group,
        "group_reduce": grouping.group_reduce,
        "interpolate": grouping.interpolate,
        "knn": neighbors.knn,
        "pooled_norm": norm.pooled_norm,
        "stereo_lookup": lookups.stereo_lookup,
        "stereo_pool": lookups.stereo_pool,
        "stereo_volume": lookups.stereo_volume,
    }
    if name not in equivalents:
        raise refusal(name)
    return equivalents[name](*inputs)


def refusal(name: str) -> NotImplementedError:
    return NotImplementedError(
        f"the pointops op {name} has no ONNX export: only knn, group, group_reduce, interpolate, "
        "corr_index, the pyramids, BatchNorm and EdgeConv do. Call it outside the exported model."
    )
