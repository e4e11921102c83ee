"""The norms in plain PyTorch, for their second derivatives and for ONNX export.

Each takes the arguments of its op, and returns the op's first two results.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pointops._ops.grouping import group


def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    mask: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    eps: float,
    relu: bool,
) -> tuple[Tensor, Tensor]:
    def kept(values: Tensor) -> Tensor:
        return values if mask is None else torch.where(mask[..., None], values, 0)

    axes = list(range(x.dim() - 1))
    y = kept(x.to(torch.promote_types(x.dtype, torch.float32)))
    if mean is None or variance is None:
        count = kept(torch.ones_like(y)).sum(axes)
        mean = y.sum(axes) / count.clamp(min=1)
        variance = kept(y - mean).square().sum(axes) / count.clamp(min=1)
    else:
        mean, variance = mean.to(y.dtype), variance.to(y.dtype)
        count = torch.zeros_like(mean)
    y = (y - mean) * (variance + eps).rsqrt()
    y = y if weight is None else y * weight
    y = y if bias is None else y + bias
    y = y if residual is None else y + residual
    return kept(y.relu() if relu else y).to(x.dtype), torch.stack([mean, variance, count])


def pooled_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    idx: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    eps: float,
) -> tuple[Tensor, Tensor]:
    if idx is not None:
        own, shared = x.unflatten(-1, (2, -1)).unbind(-2)
        x, mask = own[..., None, :] + group(shared, idx), idx >= 0
    y, statistics = batch_norm(x, weight, bias, None, mask, mean, variance, eps, True)
    # Unused slots hold 0, which ties only with slots that have no gradient either.
    return y.max(-2).values, statistics


def second_derivative(
    formula: Callable[..., Tensor],
    grad: Tensor,
    inputs: Sequence[Tensor | None],
    outers: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """The gradients of `grad` and `inputs`, from `outers`, those of the first gradients."""
    given = {place: value for place, value in enumerate(inputs) if value is not None}

    def forward(values: dict[int, Tensor]) -> Tensor:
        return formula(*(values.get(place) for place in range(len(inputs))))

    def backward(grad: Tensor, values: dict[int, Tensor]) -> list[Tensor]:
        (grads,) = torch.func.vjp(forward, values)[1](grad)
        return [grads[place] for place in values if outers[place] is not None]

    used = [outers[place] for place in given if outers[place] is not None]
    grad_of_grad, grads = torch.func.vjp(backward, grad, given)[1](used)
    return [grad_of_grad, *(grads.get(place) for place in range(len(inputs)))]
