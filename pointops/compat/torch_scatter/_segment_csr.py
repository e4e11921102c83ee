"""Reductions between the entries of `indptr`, along its last axis. They overwrite `out`.

An `indptr` need not start at 0 or end at the last row.
"""

import torch
from torch import Tensor

from pointops.compat.torch_scatter._layout import (
    Layout,
    aligned,
    check_out,
    check_tensors,
    check_that,
    from_rows,
    layout_of,
    positions,
    to_rows,
    written,
)
from pointops.compat.torch_scatter._ops import gather_rows, reduce_runs, scatter_rows


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """`reduce` is "sum", "add", "mean", "min" or "max". An integer mean is rounded toward zero."""
    if reduce == "mean" and not src.is_floating_point():
        sums, _, layout = _reduce(src.long(), indptr, None, "sum")
        counts = aligned(indptr.diff().clamp(min=1), src.dim(), layout.dim)
        means = from_rows(sums, layout, layout.size).div(counts, rounding_mode="trunc")
        if out is None:
            return means.to(src.dtype)
        check_out(out, src, layout.dim, layout.size)
        return out.copy_(means)
    values, _, layout = _reduce(src, indptr, out, "sum" if reduce == "add" else reduce)
    return written(values, layout, out)


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    return segment_csr(src, indptr, out, "sum")


def segment_add_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    return segment_csr(src, indptr, out, "sum")


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    return segment_csr(src, indptr, out, "mean")


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    values, winners, layout = _reduce(src, indptr, out, "min")
    return written(values, layout, out), positions(winners, layout, src.size(layout.dim))


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    values, winners, layout = _reduce(src, indptr, out, "max")
    return written(values, layout, out), positions(winners, layout, src.size(layout.dim))


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Each segment's row at each of its places. Other places get 0, or keep that of `out`."""
    dim = _last_axis(src, indptr)
    if indptr.size(dim) != src.size(dim) + 1:
        raise ValueError(f"indptr must have {src.size(dim) + 1} bounds, got {indptr.size(dim)}")
    if out is None:
        length = max(int(indptr.max()), 0) if indptr.numel() > 0 else 0
    else:
        length = out.size(dim) if out.dim() == src.dim() else 0
        check_out(out, src, dim, length)
    index = aligned(_segment_of_each(indptr, length), src.dim(), dim)
    layout = layout_of(src, index, dim, src.size(dim), True)
    gathered = from_rows(gather_rows(to_rows(src, layout), layout.ids), layout, length)
    return gathered if out is None else out.copy_(torch.where(index < 0, out, gathered))


def _reduce(
    src: Tensor, indptr: Tensor, out: Tensor | None, reduce: str
) -> tuple[Tensor, Tensor, Layout]:
    """A row for each segment, and for an extreme the rows that won."""
    dim = _last_axis(src, indptr)
    size = indptr.size(dim) - 1
    if out is not None:
        check_out(out, src, dim, size)
    if dim == 0:
        no_batch: list[int] = []
        values, winners = reduce_runs(src, indptr, reduce)
        return values, winners, Layout(0, list(range(src.dim())), no_batch, size, size, indptr)
    index = aligned(_segment_of_each(indptr, src.size(dim)), src.dim(), dim)
    layout = layout_of(src, index, dim, size, True)
    values, winners = scatter_rows(to_rows(src, layout), layout.ids, layout.groups, reduce, True)
    return values, winners, layout


def _segment_of_each(indptr: Tensor, length: int) -> Tensor:
    """Shaped as `indptr`, but for `length` along the last axis. It is -1 outside all segments."""
    rises = indptr.diff(prepend=torch.zeros_like(indptr[..., :1])) >= 0
    check_that(
        rises & (indptr <= length), "indptr must never fall, and lie from 0 to the number of rows"
    )
    shape = list(indptr.shape)
    shape[-1] = length
    places = torch.arange(length, device=indptr.device).expand(shape).contiguous()
    passed = torch.searchsorted(indptr.long().contiguous(), places, right=True)
    return torch.where(passed < indptr.size(-1), passed - 1, -1)


def _last_axis(src: Tensor, indptr: Tensor) -> int:
    check_tensors(src, "indptr", indptr)
    if indptr.dim() == 0 or indptr.size(-1) == 0:
        raise ValueError(f"indptr must have shape (..., segments + 1), got {list(indptr.shape)}")
    return indptr.dim() - 1
