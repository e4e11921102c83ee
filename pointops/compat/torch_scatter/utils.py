"""The interface of `torch_scatter.utils`."""

from torch import Tensor

from pointops.compat.torch_scatter._layout import aligned, checked_axis

__all__ = ["broadcast"]


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """`src` expanded to the shape of `other`, as the scatters expand an index."""
    return aligned(src, other.dim(), checked_axis(dim, other.dim())).expand_as(other)
