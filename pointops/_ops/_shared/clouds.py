"""What the ops on point clouds share."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from pointops._dispatch.op import Op

Reduction = Literal["mean", "sum", "none"]

_HALF = (torch.float16, torch.bfloat16)


def widened(*tensors: Tensor) -> Sequence[Tensor]:
    """Half precision as float32. Beside float64 it stays, so that the op's error can name it."""
    dtypes = [getattr(tensor, "dtype", None) for tensor in tensors]
    if (torch.float16 not in dtypes and torch.bfloat16 not in dtypes) or torch.float64 in dtypes:
        return tensors
    return [t.float() if dtype in _HALF else t for t, dtype in zip(tensors, dtypes, strict=True)]


def empty_loss(x: Tensor, reduction: str) -> Tensor:
    return x.new_empty(x.shape[:-2] if reduction == "none" else ())


def empty_grads(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), y.new_empty(y.shape)


def fake_loss_backward(grad: Tensor, x: Tensor, y: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return empty_grads(x, y)


def scale_saved_grads(
    grad: Tensor, x: Tensor, y: Tensor, x_grads: Tensor, y_grads: Tensor, reduction: str
) -> tuple[Tensor, Tensor]:
    """The backward pass of a loss that found each pair's gradients in its forward pass."""
    grads: tuple[Tensor, Tensor] = fixed_match_backward(grad, x, y, x_grads, y_grads, reduction)
    return grads


fixed_match_backward = Op("fixed_match_backward", fake_loss_backward)
