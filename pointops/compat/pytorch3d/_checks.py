"""Errors that hold the key words of pytorch3d's, which callers match."""

from torch import Tensor

__all__ = ["check_norm", "check_per_cloud"]


def check_norm(norm: int) -> None:
    if norm not in (1, 2):
        raise ValueError(f"Support for 1 or 2 norm. Got norm={norm!r}")


def check_per_cloud(name: str, values: Tensor | None, batch: int, problem: str) -> None:
    if values is not None and values.shape != (batch,):
        raise ValueError(f"{problem}: {name} must have shape ({batch},), got {tuple(values.shape)}")
