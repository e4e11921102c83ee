"""The checks that pytorch3d's loss and ops share."""

from torch import Tensor

__all__ = ["check_per_cloud", "check_same_batch_and_dims"]


def check_per_cloud(name: str, values: Tensor | None, batch: int) -> None:
    if values is not None and values.shape != (batch,):
        raise ValueError(
            f"{name} must hold one number for each cloud, ({batch},), got {tuple(values.shape)}"
        )


def check_same_batch_and_dims(names: str, first: Tensor, second: Tensor) -> None:
    if first.shape[::2] != second.shape[::2]:
        raise ValueError(
            f"{names} must be (B, N, D) and (B, M, D), "
            f"got {tuple(first.shape)} and {tuple(second.shape)}"
        )
