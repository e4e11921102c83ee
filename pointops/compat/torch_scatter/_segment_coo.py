"""Reductions by a sorted index, along its last axis. They are the scatters."""

from torch import Tensor

from pointops.compat.torch_scatter._layout import (
    aligned,
    check_out,
    check_tensors,
    check_that,
    from_rows,
    layout_of,
    to_rows,
)
from pointops.compat.torch_scatter._ops import gather_rows
from pointops.compat.torch_scatter._scatter import (
    scatter,
    scatter_max,
    scatter_mean,
    scatter_min,
    scatter_sum,
)


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """`reduce` is "sum", "add", "mean", "min" or "max"."""
    return scatter(src, index, _last_axis(src, index), out, dim_size, reduce)


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    return scatter_sum(src, index, _last_axis(src, index), out, dim_size)


def segment_add_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    return scatter_sum(src, index, _last_axis(src, index), out, dim_size)


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    return scatter_mean(src, index, _last_axis(src, index), out, dim_size)


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    return scatter_min(src, index, _last_axis(src, index), out, dim_size)


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    return scatter_max(src, index, _last_axis(src, index), out, dim_size)


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """For each entry of `index`, the row of its group."""
    dim = _last_axis(src, index)
    check_that(index >= 0, "index must not be negative")
    if out is not None:
        check_out(out, src, dim, index.size(dim))
    layout = layout_of(src, aligned(index, src.dim(), dim), dim, src.size(dim), False)
    gathered = from_rows(gather_rows(to_rows(src, layout), layout.ids), layout, index.size(dim))
    return gathered if out is None else out.copy_(gathered)


def _last_axis(src: Tensor, index: Tensor) -> int:
    check_tensors(src, "index", index)
    if index.dim() == 0:
        raise ValueError("index must have at least one axis, got none")
    return index.dim() - 1
