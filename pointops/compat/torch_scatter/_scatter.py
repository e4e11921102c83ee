"""Reductions by an index in any order. The contents of `out` take part as one more term."""

import torch
from torch import Tensor

from pointops.compat.torch_scatter._layout import (
    Layout,
    aligned,
    from_rows,
    positions,
    scatter_layout,
    to_rows,
    widened,
    written,
)
from pointops.compat.torch_scatter._ops import count_rows, scatter_rows


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """`reduce` is "sum", "add", "mean", "mul", "min" or "max"."""
    if reduce in ["sum", "add"]:
        return scatter_sum(src, index, dim, out, dim_size)
    if reduce == "mean":
        return scatter_mean(src, index, dim, out, dim_size)
    if reduce == "mul":
        return scatter_mul(src, index, dim, out, dim_size)
    if reduce not in ["min", "max"]:
        raise ValueError(f"reduce must be sum, add, mean, mul, min or max, got {reduce}")
    return _extreme(src, scatter_layout(src, index, dim, out, dim_size), out, reduce)[0]


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    layout = scatter_layout(src, index, dim, out, dim_size)
    sums, _ = scatter_rows(to_rows(src, layout), layout.ids, layout.groups, "sum")
    sums = from_rows(sums, layout, layout.size)
    return sums if out is None else out.add_(sums)


def scatter_add(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    return scatter_sum(src, index, dim, out, dim_size)


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The contents of `out` join the sum but not the count. Integers are rounded down."""
    layout = scatter_layout(src, index, dim, out, dim_size)
    rows = to_rows(src, layout)
    if out is None and src.is_floating_point():
        return written(scatter_rows(rows, layout.ids, layout.groups, "mean")[0], layout, out)
    rows = widened(rows) if src.is_floating_point() else rows.long()
    sums, _ = scatter_rows(rows, layout.ids, layout.groups, "sum")
    if out is not None:
        sums = sums + to_rows(out, layout)
    counts = count_rows(rows, layout.ids, layout.groups).clamp(min=1)
    means = sums / counts if src.is_floating_point() else sums.div(counts, rounding_mode="floor")
    return written(means.to(src.dtype), layout, out)


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """An empty group gives 1."""
    layout = scatter_layout(src, index, dim, out, dim_size)
    products = _products(to_rows(src, layout), layout.ids, layout.groups)
    products = from_rows(products, layout, layout.size)
    return products if out is None else out.mul_(products)


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The values, and their first places along `dim`. An empty group has 0 at `src.size(dim)`."""
    layout = scatter_layout(src, index, dim, out, dim_size)
    values, winners = _extreme(src, layout, out, "max")
    return values, positions(winners, layout, src.size(dim))


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """As `scatter_max`."""
    layout = scatter_layout(src, index, dim, out, dim_size)
    values, winners = _extreme(src, layout, out, "min")
    return values, positions(winners, layout, src.size(dim))


def _extreme(src: Tensor, layout: Layout, out: Tensor | None, reduce: str) -> tuple[Tensor, Tensor]:
    """The result, and the rows that won or -1. The contents of `out` win ties."""
    values, winners = scatter_rows(to_rows(src, layout), layout.ids, layout.groups, reduce)
    if out is not None:
        old = to_rows(out, layout)
        stays = (old >= values if reduce == "max" else old <= values) | old.isnan() | (winners < 0)
        values, winners = torch.where(stays, old, values), winners.masked_fill(stays, -1)
    return written(values, layout, out), winners


def _products(rows: Tensor, ids: Tensor, groups: int) -> Tensor:
    """PyTorch's own, in a fixed order wherever the order matters."""
    lengths, _ = scatter_rows(torch.ones_like(ids, dtype=torch.int64), ids, groups, "sum")
    if rows.is_floating_point() and rows.numel() > 0:
        in_order = widened(rows).index_select(0, ids.argsort(stable=True))
        return torch.segment_reduce(in_order, "prod", lengths=lengths, unsafe=True).to(rows.dtype)
    shape = list(rows.shape)
    shape[0] = groups
    targets = aligned(ids.long(), rows.dim(), 0).expand_as(rows)
    return rows.new_ones(shape).scatter_reduce(0, targets, rows, "prod")
