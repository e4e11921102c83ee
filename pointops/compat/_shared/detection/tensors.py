"""Small conversions in plain PyTorch."""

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
