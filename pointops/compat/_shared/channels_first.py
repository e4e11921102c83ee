"""Grouping and interpolation of features (B, C, N), with contiguous results.

The grouped tensor is many times larger than the features, so `torch.gather` writes it channels
first, with no transpose. On CUDA the backward pass does transpose: the sum then needs no atomics,
which a ball query's repeated indices would serialise.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor

import pointops
from pointops import _onnx
from pointops._ops.grouping import _group_backward
from pointops._ops.norm.modules import is_plain_eager
from pointops._ops.norm.pointnet2 import join_transposed
from pointops.compat._shared.checks import check_shape

__all__ = ["group", "interpolate", "scatter"]

# Narrower matrices leave most of a tile of `join_transposed` empty, and PyTorch's copy wins.
_NARROWEST_TILED = 32


def group(features: Tensor, idx: Tensor) -> Tensor:
    """(B, C, ...) from `features` (B, C, N) and `idx` (B, ...), which lies in [0, N)."""
    check_shape("features", features, "B, C, N")
    if idx.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"idx must be int32 or int64, got {idx.dtype}")
    if idx.dim() < 2 or len(idx) != len(features):
        raise ValueError(f"idx must have shape ({len(features)}, ...), got {tuple(idx.shape)}")
    grouped: Tensor = _Group.apply(features, idx)
    return grouped


def interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    """(B, C, M) from `features` (B, C, N), and `idx` and `weight` (B, M, K)."""
    check_shape("features", features, "B, C, N")
    check_shape("idx", idx, "B, M, K")
    return _transposed(pointops.interpolate(_transposed(features), idx, weight))


def scatter(grad: Tensor, idx: Tensor, weight: Tensor | None, points: int) -> Tensor:
    """The gradient (B, C, points) of the features of `interpolate`, or with no weight `group`."""
    if grad.dim() < 3:
        raise ValueError(f"grad must have shape (B, C, M, ...), got {tuple(grad.shape)}")
    rows = _transposed(grad.flatten(2)).unflatten(1, grad.shape[2:])
    return _transposed(_group_backward(rows, idx, weight, (len(grad), points, grad.shape[1])))


class _Group(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, idx: Tensor) -> Tensor:
        ctx.save_for_backward(idx)
        ctx.points = features.shape[2]
        # Written through a view, since callers edit the result in place, which a view forbids.
        grouped = features.new_empty((*features.shape[:2], *idx.shape[1:]))
        torch.gather(features, 2, _for_each_channel(idx, features), out=grouped.flatten(2))
        return grouped

    @staticmethod
    def symbolic(*_: Any) -> NoReturn:
        """The TorchScript exporter would miss the write through a view, and record zeros."""
        raise _onnx.refusal("grouping_operation")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (idx,) = ctx.saved_tensors
        if grad.is_cuda:
            return scatter(grad, idx, None, ctx.points), None
        # On the CPU, the transpose alone would take several times as long as this.
        terms = grad.flatten(2).to(torch.promote_types(grad.dtype, torch.float32))
        sums = terms.new_zeros((*grad.shape[:2], ctx.points))
        return sums.scatter_add_(2, _for_each_channel(idx, grad), terms).to(grad.dtype), None


def _transposed(x: Tensor) -> Tensor:
    # A compiler or tracer must not see the test of the sizes, which would tie it to them.
    is_tiled = is_plain_eager(x) and min(x.shape[1:]) >= _NARROWEST_TILED
    return join_transposed(x) if is_tiled else x.mT.contiguous()


def _for_each_channel(idx: Tensor, features: Tensor) -> Tensor:
    return idx.long().flatten(1)[:, None].expand(-1, features.shape[1], -1)
