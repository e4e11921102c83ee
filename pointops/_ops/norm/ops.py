"""The registered norms, which take channels last and change none of their arguments.

Each uses `mean` and `variance` if it gets them, and otherwise the batch's own. Its second result,
(3, C), holds the mean, the biased variance and the number of values, which is 0 if they were given.
"""

from typing import Any

import torch
from torch import Tensor

from pointops._dispatch.op import Gradient, Op
from pointops._ops.norm import formula

Maybe = Tensor | None

MAX_SLOTS = 255
"""The largest group that `pooled_norm` takes."""


def _batch_norm_gradient(
    grad: Tensor,
    x: Tensor,
    weight: Maybe,
    bias: Maybe,
    residual: Maybe,
    mask: Maybe,
    mean: Maybe,
    statistics: Tensor,
    eps: float,
    relu: bool,
) -> list[Maybe]:
    inputs = x, weight, bias, residual
    grads = _batch_norm_backward(grad, *inputs, mask, statistics, eps, relu, mean is None)
    return [None if value is None else found for value, found in zip(inputs, grads, strict=True)]


def _pooled_norm_gradient(
    grad: Tensor,
    x: Tensor,
    weight: Maybe,
    bias: Maybe,
    mask: Maybe,
    idx: Maybe,
    mean: Maybe,
    statistics: Tensor,
    extremes: Tensor,
    slots: Tensor,
    counts: Tensor,
    means: Tensor,
    eps: float,
) -> list[Maybe]:
    inputs, saved = (x, weight, bias), (statistics, extremes, slots, counts, means)
    grads = _pooled_norm_backward(grad, *inputs, mask, idx, *saved, eps, mean is None)
    return [None if value is None else found for value, found in zip(inputs, grads, strict=True)]


def _batch_norm_backward_gradient(
    outer_x: Maybe,
    outer_weight: Maybe,
    outer_bias: Maybe,
    outer_residual: Maybe,
    grad: Tensor,
    x: Tensor,
    weight: Maybe,
    bias: Maybe,
    residual: Maybe,
    mask: Maybe,
    statistics: Tensor,
    eps: float,
    relu: bool,
    training: bool,
) -> list[Maybe]:
    def forward(x: Tensor, weight: Maybe, bias: Maybe, residual: Maybe) -> Tensor:
        fixed = _fixed(statistics, training)
        return formula.batch_norm(x, weight, bias, residual, mask, *fixed, eps, relu)[0]

    outers = outer_x, outer_weight, outer_bias, outer_residual
    return formula.second_derivative(forward, grad, (x, weight, bias, residual), outers)


def _pooled_norm_backward_gradient(
    outer_x: Maybe,
    outer_weight: Maybe,
    outer_bias: Maybe,
    grad: Tensor,
    x: Tensor,
    weight: Maybe,
    bias: Maybe,
    mask: Maybe,
    idx: Maybe,
    statistics: Tensor,
    eps: float,
    training: bool,
) -> list[Maybe]:
    def forward(x: Tensor, weight: Maybe, bias: Maybe) -> Tensor:
        fixed = _fixed(statistics, training)
        return formula.pooled_norm(x, weight, bias, mask, idx, *fixed, eps)[0]

    outers = outer_x, outer_weight, outer_bias
    return formula.second_derivative(forward, grad, (x, weight, bias), outers)


def _fixed(statistics: Tensor, training: bool) -> tuple[Maybe, Maybe]:
    return (None, None) if training else (statistics[0], statistics[1])


def _wide(x: Tensor, *shape: int) -> Tensor:
    return x.new_empty(shape, dtype=torch.promote_types(x.dtype, torch.float32))


def _fake_batch_norm(x: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return x.new_empty(x.shape), _wide(x, 3, x.shape[-1])


def _fake_pooled_norm(
    x: Tensor, weight: Maybe, bias: Maybe, mask: Maybe, idx: Maybe, *_: Any
) -> tuple[Tensor, ...]:
    shape = (*x.shape[:-2], x.shape[-1]) if idx is None else (*x.shape[:-1], x.shape[-1] // 2)
    return (
        x.new_empty(shape),
        _wide(x, 3, shape[-1]),
        x.new_empty(shape),
        x.new_empty(shape, dtype=torch.uint8),
        x.new_empty(shape[:-1], dtype=torch.uint8),
        _wide(x, 0) if idx is None else _wide(x, *shape),
    )


def _fake_gradients(
    grad: Tensor, x: Tensor, weight: Maybe, bias: Maybe, *_: Any
) -> tuple[Tensor, ...]:
    channels = grad.shape[-1]
    parameters = [
        _wide(x, channels) if p is None else p.new_empty(channels) for p in (weight, bias)
    ]
    return x.new_empty(x.shape), *parameters


def _fake_batch_norm_backward(
    grad: Tensor, x: Tensor, weight: Maybe, bias: Maybe, residual: Maybe, *_: Any
) -> tuple[Tensor, ...]:
    return *_fake_gradients(grad, x, weight, bias), x.new_empty(0 if residual is None else x.shape)


batch_norm = Op(
    "batch_norm", _fake_batch_norm, Gradient(_batch_norm_gradient, results=("y", "statistics"))
)
pooled_norm = Op(
    "pooled_norm",
    _fake_pooled_norm,
    Gradient(
        _pooled_norm_gradient, results=("y", "statistics", "extremes", "slots", "counts", "means")
    ),
)
_batch_norm_backward = Op(
    "batch_norm_backward",
    _fake_batch_norm_backward,
    Gradient(_batch_norm_backward_gradient, differentiable=4),
)
_pooled_norm_backward = Op(
    "pooled_norm_backward",
    _fake_gradients,
    Gradient(_pooled_norm_backward_gradient, differentiable=3),
)
