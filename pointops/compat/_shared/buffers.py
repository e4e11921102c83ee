"""Results for compiled modules, whose callers allocate them and pass them in."""

import torch
from torch import Tensor

from pointops._ops._shared.checks import check_values


def fill(name: str, out: Tensor, values: Tensor, where: Tensor | None = None) -> int:
    """Copies `values` to `out`, which keeps what it held wherever `where` is false. Returns 1."""
    values = _shaped_as(name, out, values.detach())
    if where is not None:
        values = torch.where(where, values, out)
    out.detach().copy_(values)
    return 1


def add(name: str, out: Tensor, values: Tensor) -> int:
    """Adds `values` to `out`, as a kernel's atomics would. Returns 1."""
    out.detach().add_(_shaped_as(name, out, values.detach()))
    return 1


def check_unseeded(temp: Tensor) -> None:
    """A sampler's distances so far could steer it, and would be ignored here."""
    check_values(temp >= 1e9, "temp must start at 1e10: pointops takes no other starting distances")


def _shaped_as(name: str, out: Tensor, values: Tensor) -> Tensor:
    if not isinstance(out, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(out).__name__}")
    if out.numel() != values.numel():
        raise ValueError(f"{name} must have shape {tuple(values.shape)}, got {tuple(out.shape)}")
    return values.reshape(out.shape)
