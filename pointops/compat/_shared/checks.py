"""Checks that name an adapter's own arguments, where the op's error would name the op's."""

from typing import Any

from torch import Tensor

__all__ = ["check_shape"]


def check_shape(name: str, value: Any, axes: str) -> None:
    """`axes` reads like "B, N, 3": a letter stands for any size."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    wanted = axes.split(", ")
    if value.dim() != len(wanted) or any(
        axis.isdigit() and int(axis) != size for axis, size in zip(wanted, value.shape, strict=True)
    ):
        raise ValueError(f"{name} must have shape ({axes}), got {tuple(value.shape)}")
