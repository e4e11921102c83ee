"""Checks for the calls that are made of PyTorch's own ops, and so have no kernel to check them."""

import torch
from torch import Tensor

from pointops._dispatch.arguments import check_type


def check_indices(name: str, value: Tensor) -> None:
    check_type(name, value, "Tensor")
    if value.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} must be torch.int32 or torch.int64, got {value.dtype}")


def check_values(valid: Tensor, message: str) -> None:
    """Raises on the CPU. On a GPU it trips a device assertion, so that the host need not wait."""
    if not valid.is_cpu or is_recording():
        torch._assert_async(valid.all(), message)
    elif not valid.all():
        raise ValueError(message)


def is_recording() -> bool:
    """Whether the compiler or the tracer is making a graph, which cannot branch on values."""
    return torch.compiler.is_compiling() or torch._C._is_tracing()
