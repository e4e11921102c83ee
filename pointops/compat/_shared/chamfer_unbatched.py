"""OpenSceneFlow's compiled `chamfer3D`, which takes one pair of clouds, (N, 3) and (M, 3)."""

from torch import Tensor

from pointops.compat._shared import chamfer_extension
from pointops.compat._shared.checks import check_shape

__all__ = ["backward", "forward"]


def forward(
    a: Tensor, b: Tensor, dist_a: Tensor, dist_b: Tensor, idx_a: Tensor, idx_b: Tensor
) -> int:
    """Fills the squared distance and the index of each point's nearest in the other cloud."""
    chamfer_extension.forward(*_as_batch(a, b, dist_a, dist_b, idx_a, idx_b))
    return 1


def backward(
    a: Tensor,
    b: Tensor,
    idx_a: Tensor,
    idx_b: Tensor,
    grad_dist_a: Tensor,
    grad_dist_b: Tensor,
    grad_a: Tensor,
    grad_b: Tensor,
) -> int:
    """Adds to `grad_a` and `grad_b`."""
    tensors = _as_batch(a, b, grad_a, grad_b, grad_dist_a, grad_dist_b, idx_a, idx_b)
    chamfer_extension.backward(*tensors)
    return 1


def _as_batch(a: Tensor, b: Tensor, *others: Tensor) -> list[Tensor]:
    check_shape("a", a, "N, 3")
    check_shape("b", b, "M, 3")
    return [tensor.detach()[None] for tensor in (a, b, *others)]
