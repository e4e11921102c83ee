"""From any axis and any broadcast index to the ops' rows, and back.

The axes along which the index is constant become channels. Those along which it varies join the
reduced axis, and each of their entries gets its own range of groups.
"""

# TorchScript has no starred list items.
# ruff: noqa: RUF005

from typing import NamedTuple

import torch
from torch import Tensor
from torch.jit import is_scripting  # type: ignore[attr-defined]

from pointops._dispatch.arguments import check_type
from pointops._ops._shared.checks import check_values


class Layout(NamedTuple):
    dim: int
    order: list[int]  # The axes of `src`: those of the batch, `dim`, and then the channels'.
    batch: list[int]  # The sizes of the first.
    size: int  # Groups for each entry of the batch.
    groups: int  # In all.
    ids: Tensor  # The group of each row.


def check_tensors(src: Tensor, name: str, index: Tensor) -> None:
    if not is_scripting():
        check_type("src", src, "Tensor")
        check_type(name, index, "Tensor")
    if index.dtype != torch.int64 and index.dtype != torch.int32:
        raise TypeError(f"{name} must be int32 or int64, got {index.dtype}")
    if index.dim() > src.dim():
        raise ValueError(f"{name} must have at most src's {src.dim()} axes, got {index.dim()}")


def check_that(holds: Tensor, message: str) -> None:
    if is_scripting():
        torch._assert_async(holds.all(), message)
    else:
        check_values(holds, message)


def checked_axis(dim: int, rank: int) -> int:
    if dim < -rank or dim >= rank:
        raise ValueError(f"dim must be one of src's {rank} axes, got {dim}")
    return dim % rank


def aligned(index: Tensor, rank: int, dim: int) -> Tensor:
    """An index of one axis is laid along `dim`. Any other gains trailing axes."""
    if index.dim() == 1:
        for _ in range(dim):
            index = index.unsqueeze(0)
    for _ in range(index.dim(), rank):
        index = index.unsqueeze(-1)
    return index


def layout_of(src: Tensor, index: Tensor, dim: int, size: int, allows_unused: bool) -> Layout:
    """`index` has the axes of `src`, and any length along `dim`."""
    varying: list[int] = []
    constant: list[int] = []
    for axis in range(src.dim()):
        length = index.size(axis)
        if axis == dim:
            pass
        elif length != 1 and length != src.size(axis):
            raise ValueError(
                f"the index must broadcast to {list(src.shape)}, got {list(index.shape)}"
            )
        elif length == 1 or (length > 1 and index.stride(axis) == 0):
            constant.append(axis)
            index = index.narrow(axis, 0, 1)
        else:
            varying.append(axis)
    order = varying + [dim] + constant
    batch = [src.size(axis) for axis in varying]
    entries = 1
    for length in batch:
        entries *= length
    ids = index.permute(order).reshape(entries, index.size(dim))
    if len(batch) > 0:
        # An index out of range would land in another entry's groups, where no op could tell.
        lowest = -1 if allows_unused else 0
        check_that((ids >= lowest) & (ids < size), "index must lie between 0 and the last group")
        starts = torch.arange(entries, device=ids.device).unsqueeze(1) * size
        ids = torch.where(ids < 0, -1, ids + starts)
    return Layout(dim, order, batch, size, entries * size, ids.flatten())


def scatter_layout(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> Layout:
    check_tensors(src, "index", index)
    dim = checked_axis(dim, src.dim())
    if out is not None:
        size = out.size(dim) if out.dim() == src.dim() else 0
        check_out(out, src, dim, size)
    elif dim_size is not None:
        size = dim_size
    else:
        size = max(int(index.max()) + 1, 0) if index.numel() > 0 else 0
    if size < 0:
        raise ValueError(f"dim_size must not be negative, got {size}")
    if dim == 0 and index.dim() == 1 and index.size(0) == src.size(0):  # The ops' own layout.
        no_batch: list[int] = []
        return Layout(0, list(range(src.dim())), no_batch, size, size, index)

    index = aligned(index, src.dim(), dim)
    shape = list(index.shape)
    if shape[dim] != 1 and shape[dim] != src.size(dim):
        raise ValueError(f"index must broadcast to {list(src.shape)}, got {shape}")
    shape[dim] = src.size(dim)
    return layout_of(src, index.expand(shape), dim, size, False)


def check_out(out: Tensor, src: Tensor, dim: int, length: int) -> None:
    shape = list(src.shape)
    shape[dim] = length
    if list(out.shape) != shape:
        raise ValueError(f"out must have shape {shape}, got {list(out.shape)}")
    if out.dtype != src.dtype:
        raise TypeError(f"out must have the dtype of src, {src.dtype}, got {out.dtype}")


def to_rows(values: Tensor, layout: Layout) -> Tensor:
    """From the layout of `src` or of `out`, to (rows, ...)."""
    if layout.dim == 0 and len(layout.batch) == 0:
        return values
    return values.permute(layout.order).flatten(0, len(layout.batch))


def from_rows(rows: Tensor, layout: Layout, length: int) -> Tensor:
    """The reverse, with `length` along the reduced axis."""
    if layout.dim == 0 and len(layout.batch) == 0:
        return rows
    back = [layout.order.index(axis) for axis in range(len(layout.order))]
    return torch.unflatten(rows, 0, layout.batch + [length]).permute(back).contiguous()


def written(rows: Tensor, layout: Layout, out: Tensor | None) -> Tensor:
    """A row for each group, as the result, which is `out` if there is one."""
    result = from_rows(rows, layout, layout.size)
    return result if out is None else out.copy_(result)


def positions(winners: Tensor, layout: Layout, length: int) -> Tensor:
    """From the rows that won, or -1, to places along the axis, or its `length`."""
    places = winners.long()
    if len(layout.batch) > 0:
        places = places % max(length, 1)
    return from_rows(places.masked_fill_(winners < 0, length), layout, layout.size)


def widened(values: Tensor) -> Tensor:
    return values if values.dtype == torch.float64 else values.float()
