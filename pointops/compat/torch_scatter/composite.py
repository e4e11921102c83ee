"""The interface of `torch_scatter.composite`. Half precision is computed in float32."""

import math

import torch
from torch import Tensor

from pointops.compat.torch_scatter._layout import (
    Layout,
    from_rows,
    scatter_layout,
    to_rows,
    widened,
    written,
)
from pointops.compat.torch_scatter._ops import count_rows, gather_rows, scatter_rows, softmax_rows

__all__ = ["scatter_log_softmax", "scatter_logsumexp", "scatter_softmax", "scatter_std"]


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    layout = scatter_layout(src, index, dim, None, dim_size)
    _check_floating(src)
    shares = softmax_rows(to_rows(src, layout), layout.ids, layout.groups)
    return from_rows(shares, layout, src.size(dim))


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    layout = scatter_layout(src, index, dim, None, dim_size)
    centred, _, logs = _log_sums(src, layout, eps)
    results = centred - gather_rows(logs, layout.ids)
    return from_rows(results.to(src.dtype), layout, src.size(dim))


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """An empty group gives 0. The contents of `out` are one more term."""
    layout = scatter_layout(src, index, dim, out, dim_size)
    centred, shifts, logs = _log_sums(src, layout, eps)
    results = shifts + logs
    is_empty = count_rows(centred, layout.ids, layout.groups) == 0
    if out is None:
        results = results.masked_fill(is_empty, 0)
    else:
        old = to_rows(out, layout).to(results.dtype, copy=True)
        results = torch.where(is_empty, old, torch.logaddexp(old, results))
    return written(results.to(src.dtype), layout, out)


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """The divisor has the original's 1e-6 added. The contents of `out` join the sum of squares."""
    layout = scatter_layout(src, index, dim, out, dim_size)
    rows = widened(to_rows(src, layout))
    means, _ = scatter_rows(rows, layout.ids, layout.groups, "mean")
    deviations = rows - gather_rows(means, layout.ids)
    squares, _ = scatter_rows(deviations.square(), layout.ids, layout.groups, "sum")
    if out is not None:
        squares = squares + to_rows(out, layout)
    divisors = (count_rows(rows, layout.ids, layout.groups) - int(unbiased)).clamp(min=1)
    variances = squares / (divisors.to(rows.dtype) + 1e-6)
    # The root of 0 has an infinite slope, which would make every gradient of its group NaN.
    is_zero = variances == 0
    results = variances.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0)
    return written(results.to(src.dtype) if src.is_floating_point() else results, layout, out)


def _log_sums(src: Tensor, layout: Layout, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """The rows less a shift, each group's shift, and the logarithm of its sum of exponentials."""
    _check_floating(src)
    rows = widened(to_rows(src, layout))
    maxima, _ = scatter_rows(rows.detach(), layout.ids, layout.groups, "max")
    shifts = maxima.masked_fill(maxima.isinf(), 0)
    centred = rows - gather_rows(shifts, layout.ids)
    sums, _ = scatter_rows(centred.exp(), layout.ids, layout.groups, "sum")
    return centred, shifts, (sums + eps).log().masked_fill(maxima == -math.inf, -math.inf)


def _check_floating(src: Tensor) -> None:
    if not src.is_floating_point():
        raise ValueError(f"src must be of a floating type, got {src.dtype}")
