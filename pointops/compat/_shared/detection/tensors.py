"""Small conversions and reductions in plain PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def as_tensor(values: Any) -> Any:
    """NumPy arrays are copied, since they may be read-only or have negative strides."""
    return torch.from_numpy(values.copy()) if hasattr(values, "__array_interface__") else values


def constant(values: Sequence[float], like: Tensor) -> Tensor:
    """As `like.new_tensor(values)`, which would wait for the GPU."""
    return torch.as_tensor(values, dtype=like.dtype).to(like.device, non_blocking=True)


def at_least_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def scatter_rows(values: Tensor, targets: Tensor, size: int, *, mean: bool = False) -> Tensor:
    """Sums or averages the rows of `values` (N, C) into `size` rows; zeros where none goes.

    Unlike `index_add` it adds in a fixed order, so results repeat. `targets` lie in [0, size).
    """
    if not values.numel():
        return values.new_zeros(size, values.shape[1]) + values.sum()  # Stays in the graph.
    targets, order = targets.long().sort(stable=True)
    lengths = torch.searchsorted(targets, torch.arange(size + 1, device=targets.device)).diff()
    rows = at_least_float32(values.index_select(0, order))
    sums = torch.segment_reduce(rows, "sum", lengths=lengths, unsafe=True)
    return (sums / lengths.clamp(min=1)[:, None] if mean else sums).to(values.dtype)
