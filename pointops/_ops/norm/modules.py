"""Runs the fused kernels with the parameters and buffers of a batch norm module.

These functions do what the module's `forward` does, its running statistics included, and never call
the module. Plain eager calls go to an autograd node in C++, and all others to the registered ops.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from pointops._dispatch.eager import is_eager
from pointops._dispatch.extension import _C
from pointops._ops.norm import ops

# The values of `norm::Kind` in C++.
_CHANNELS_LAST, _CHANNELS_SECOND, _POOLED = range(3)


def normalize(
    norm: Any,
    x: Tensor,
    relu: bool = False,
    residual: Tensor | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """`relu(norm(x) + residual)` for `x` (..., C). Rows outside `mask` (...) give 0, uncounted."""
    if residual is not None and residual.dtype != x.dtype:
        dtype = torch.result_type(x, residual)  # Under autocast, a shortcut may still be float32.
        x, residual = x.to(dtype), residual.to(dtype)
    if mask is None:
        _check_size(norm, x)
    y = _run_eagerly(_CHANNELS_LAST, norm, x, relu, residual, mask)
    if y is None:
        y, statistics = ops.batch_norm(
            x, norm.weight, norm.bias, residual, mask, *_fixed(norm), norm.eps, relu
        )
        _update(norm, statistics)
    return y


def normalize_and_pool(
    norm: Any, x: Tensor, mask: Tensor | None = None, idx: Tensor | None = None
) -> Tensor:
    """The maximum of `normalize(norm, x, True, mask=mask)` over K, for `x` (..., K, C).

    With `idx` (..., N, K), `x` (..., N, 2 C) is the halves `own` and `shared`, and stands for
    `own[..., None, :] + group(shared, idx)`. K is at most `ops.MAX_SLOTS`.
    """
    if mask is None and idx is None:
        _check_size(norm, x)
    y = _run_eagerly(_POOLED, norm, x, True, None, mask, idx)
    if y is None:
        y, statistics, *_ = ops.pooled_norm(
            x, norm.weight, norm.bias, mask, idx, *_fixed(norm), norm.eps
        )
        _update(norm, statistics)
    return y


def try_stage(
    norm: Any, rows: Tensor, linear: Tensor, mask: Tensor | None, pools: bool
) -> Tensor | None:
    """A linear map, the norm, a ReLU and perhaps the maximum as one node, or None unless eager."""
    if mask is None:
        _check_size(norm, rows)
    return _run_eagerly(
        _POOLED if pools else _CHANNELS_LAST, norm, rows, True, None, mask, None, linear
    )


def try_channels_second(norm: Any, x: Tensor, relu: bool) -> Tensor | None:
    """As `normalize` for (N, C, ...). It gives None for any call that is better left to PyTorch."""
    if not is_plain_eager(x) or not (x.is_cpu or (x.is_cuda and _C.with_cuda)):
        return None
    if x.numel() <= norm.num_features or not norm.eps > 0:
        return None
    if not relu and _suits_pytorch(x, norm.training):
        return None
    try:
        return _run_eagerly(_CHANNELS_SECOND, norm, x, relu)
    except (TypeError, ValueError):  # The checks come before any change to the buffers.
        return None


def is_plain_eager(x: Tensor) -> bool:
    """Whether nothing records or transforms the calls on `x`."""
    return is_eager() and type(x) is Tensor and forward_ad._current_level < 0


def _run_eagerly(
    kind: int,
    norm: Any,
    x: Tensor,
    relu: bool,
    residual: Tensor | None = None,
    mask: Tensor | None = None,
    idx: Tensor | None = None,
    linear: Tensor | None = None,
) -> Tensor | None:
    if not is_plain_eager(x):
        return None
    mean = variance = batches = None
    if not norm.training:
        mean, variance = norm.running_mean, norm.running_var
    elif norm.track_running_stats:
        mean, variance, batches = norm.running_mean, norm.running_var, norm.num_batches_tracked
    measures = norm.training or mean is None
    tensors = x, norm.weight, norm.bias, mask, residual, idx, mean, variance, batches
    return _C.run_norm(kind, norm.eps, relu, measures, *tensors, norm.momentum, linear)


def _suits_pytorch(x: Tensor, training: bool) -> bool:
    """Whether PyTorch's norm alone is as fast, or up to a quarter faster, on this (N, C, ...).

    With many channels, cuDNN fills a GPU with a block for each, and may read its planes only once.
    Rows that do not divide into vectors slow our kernels. Small tensors are bound by the host.
    """
    if x.numel() < 2**23 or not x.is_cuda:
        return False
    is_ragged = x.shape[1] * x.stride(1) % 8 != 0
    if x.shape[1] <= 256:
        return is_ragged and not training
    return is_ragged or x.stride(1) >= 256


def _fixed(norm: Any) -> tuple[Tensor | None, Tensor | None]:
    return (None, None) if norm.training else (norm.running_mean, norm.running_var)


def _check_size(norm: Any, x: Tensor) -> None:
    if (norm.training or norm.running_mean is None) and x.numel() == x.shape[-1] > 0:
        raise ValueError("x must have more than one value for each channel in training, got one")


def _update(norm: Any, statistics: Tensor) -> None:
    """What `StatisticsSink` does in the eager path's kernels."""
    if not (norm.training and norm.track_running_stats) or norm.running_mean is None:
        return
    mean, variance, count = statistics.detach()
    if norm.num_batches_tracked is not None:
        norm.num_batches_tracked.add_(1)
    share = (count > 1).to(mean.dtype)
    share = share / norm.num_batches_tracked if norm.momentum is None else share * norm.momentum
    unbiased = variance * count / (count - 1).clamp(min=1)
    for running, value in ((norm.running_mean, mean), (norm.running_var, unbiased)):
        running.copy_((1 - share) * running + share * value)
