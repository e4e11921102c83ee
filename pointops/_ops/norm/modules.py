"""Runs the fused kernels with the parameters and buffers of a batch norm module.

These functions do what the module's `forward` does, its running statistics included, and never call
the module. Plain eager calls go to an autograd node in C++, and all others to the registered ops.
"""

import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from pointops._dispatch.eager import is_eager
from pointops._dispatch.extension import _C
from pointops._ops.norm import ops

# The values of `norm::Kind` in C++.
_CHANNELS_LAST, _CHANNELS_SECOND, _POOLED = range(3)

# NVIDIA's libraries obey this whatever PyTorch asks of them.
_FORBIDS_TF32 = os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"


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


def try_mlp(
    stages: Sequence[Any],
    rows: Tensor,
    mask: Tensor | None,
    pools: bool,
    gathered: tuple[Tensor | None, Tensor | None, Tensor | None] = (None, None, None),
) -> Tensor | None:
    """Runs `(linear, bias, norm)` stages as one autograd node, or gives None if it cannot.

    `gathered` is the `features`, `idx` and `shares` of `norm::Mlp` in C++, which has the details.
    """
    if not is_plain_eager(rows) or any(b is not None or norm is None for _, b, norm in stages):
        return None
    if mask is None and rows.numel() == rows.shape[-1]:
        for *_, norm in stages:
            _check_size(norm, rows)
    flat = [(linear, norm.weight, norm.bias, norm.eps, *_mode(norm)) for linear, _, norm in stages]
    return _C.run_mlp(rows, *gathered, mask, pools, flat, allows_tf32(stages[-1][0]))


def allows_tf32(linear: Tensor | None) -> bool:
    """Whether it is the weight of a convolution that PyTorch would run in TF32 where it can."""
    if linear is None or linear.dim() != 4 or not linear.is_cuda or _FORBIDS_TF32:
        return False
    cudnn: Any = torch.backends.cudnn
    # The older flag may raise once the newer one, of PyTorch 2.9, has been set.
    allows = cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32
    return bool(allows and cudnn.enabled)


def try_channels_second(norm: Any, x: Tensor, relu: bool) -> Tensor | None:
    """As `normalize` for (N, C, ...). It gives None for any call that is better left to PyTorch."""
    if not is_plain_eager(x) or not (x.is_cpu or (x.is_cuda and _C.with_cuda)):
        return None
    if x.numel() <= norm.num_features or not norm.eps > 0:
        return None
    if not relu and _suits_pytorch(x, norm.training or norm.running_mean is None):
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
) -> Tensor | None:
    if not is_plain_eager(x):
        return None
    measures, *running = _mode(norm)
    tensors = x, norm.weight, norm.bias, mask, residual, idx
    return _C.run_norm(kind, norm.eps, relu, measures, *tensors, *running)


def _mode(norm: Any) -> tuple[Any, ...]:
    """Whether it uses the batch's statistics, and then the members of `norm::Running` in C++."""
    if not norm.training:
        mean = norm.running_mean
        return mean is None, mean, norm.running_var, None, None
    if not norm.track_running_stats:
        return True, None, None, None, None
    return True, norm.running_mean, norm.running_var, norm.num_batches_tracked, norm.momentum


def _suits_pytorch(x: Tensor, training: bool) -> bool:
    """Whether PyTorch's norm alone is as fast, or faster, on this (N, C, ...).

    With many channels, cuDNN fills a GPU with a block for each, and may read its planes only once.
    Wide rows that do not divide into vectors slow our kernels. On the CPU, `eval()` is one plain
    pass wherever PyTorch has long enough runs for its vectors. Small tensors are bound by the host.
    """
    if not x.is_cuda:
        run = x.shape[1] if x.stride(1) == 1 else x.stride(1)
        return not training and x.numel() >= 2**19 and run >= 16
    if x.numel() < 2**23:
        return False
    is_ragged = x.shape[1] * x.stride(1) % 8 != 0
    if x.shape[1] <= 256:
        return is_ragged and not training and x.shape[1] >= 128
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
