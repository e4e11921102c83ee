"""The ops that the adapter calls. TorchScript cannot compile `Op`, so it takes them by name."""

import torch
from torch import Tensor
from torch.jit import is_scripting  # type: ignore[attr-defined]

from pointops._ops.grouping import _group
from pointops._ops.reductions.reduce import _scatter_reduce, _segment_reduce
from pointops._ops.reductions.softmax import _scatter_softmax


def scatter_rows(
    rows: Tensor, index: Tensor, size: int, reduce: str, allows_unused: bool = False
) -> tuple[Tensor, Tensor]:
    """The values, and for an extreme the rows that won."""
    if is_scripting():
        values, record = torch.ops.pointops.scatter_reduce(rows, index, size, reduce, allows_unused)
    else:
        values, record = _scatter_reduce(rows, index, size, reduce, allows_unused)
    return values, record


def reduce_runs(rows: Tensor, offsets: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
    """The same for offsets, which may leave out rows at either end."""
    if is_scripting():
        values, record, _ = torch.ops.pointops.segment_reduce(rows, offsets, reduce, False)
    else:
        values, record, _ = _segment_reduce(rows, offsets, reduce, False)
    return values, record


def softmax_rows(rows: Tensor, index: Tensor, size: int) -> Tensor:
    if is_scripting():
        shares: Tensor = torch.ops.pointops.scatter_softmax(rows, index, size, False)[0]
    else:
        shares = _scatter_softmax(rows, index, size, False)[0]
    return shares


def gather_rows(rows: Tensor, index: Tensor) -> Tensor:
    """`rows[index]` for rows of any shape, with zeros for -1."""
    matrix = rows.unsqueeze(-1).flatten(1)
    if is_scripting():
        gathered: Tensor = torch.ops.pointops.group(matrix, index)
    else:
        gathered = _group(matrix, index)
    shape = list(rows.shape)
    shape[0] = index.size(0)
    return gathered.view(shape)


def count_rows(rows: Tensor, index: Tensor, size: int) -> Tensor:
    """The int64 size of each group, shaped to broadcast against its reduced `rows`."""
    shape = [1 for _ in range(rows.dim())]
    shape[0] = size
    ones = torch.ones_like(index, dtype=torch.int64)
    return scatter_rows(ones, index, size, "sum", True)[0].view(shape)
