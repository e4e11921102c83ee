"""Sparse convolution and pooling over a kernel map."""

from typing import Any, Literal

import torch
from torch import Tensor

from pointops._dispatch.extension import _C
from pointops._dispatch.op import Gradient, Op
from pointops._ops.norm.modules import is_plain_eager
from pointops._ops.reductions.reduce import repeatable_group_reduce
from pointops._ops.voxel.kernel_map import KernelMap

_PLAIN = Tensor, torch.nn.Parameter


def sparse_conv(
    features: Tensor,
    weight: Tensor,
    m: KernelMap,
    bias: Tensor | None = None,
    *,
    allow_tf32: bool | None = None,
) -> Tensor:
    """PyTorch's dense convolution of a grid that is zero elsewhere, read at the map's outputs.

    Results and gradients repeat bit for bit. Under autocast the features take its type, as in
    `conv3d`.

    Args:
        features: (V, C_in), a row for each of the map's inputs, of any floating type.
        weight: (C_out, *kernel_size, C_in / groups), whose shape tells the number of groups. It has
            the type of `features`, or float32 beside half precision.
        m: From `kernel_map`.
        bias: (C_out,), typed likewise.
        allow_tf32: Whether a GPU may round float32 to TF32. By default it does when PyTorch's
            convolutions would.

    Returns:
        (V_out, C_out), of the type of `features`, summed in at least float32.

    Examples:
        >>> m = pointops.kernel_map(torch.tensor([[0, 0], [0, 1], [0, 5]]), (1, 8), 3)
        >>> features = torch.tensor([[1.0], [2], [3]])
        >>> weight = torch.tensor([100.0, 10, 1]).view(1, 3, 1)
        >>> pointops.sparse_conv(features, weight, m).tolist()
        [[12.0], [120.0], [30.0]]
    """
    _check_map(m)
    mode = m._mode
    if isinstance(features, Tensor) and isinstance(weight, Tensor):
        if weight.shape[1:-1] != m._kernel_size:
            raise ValueError(
                f"weight must have shape (C_out, *kernel_size, C_in / groups) with the map's "
                f"kernel_size {m._kernel_size}, got {tuple(weight.shape)}"
            )
        if torch._C._is_any_autocast_enabled():
            features, weight, bias = _autocast(features, weight, bias)
        if mode == "inverse submanifold":  # Its table would be this one with the columns reversed.
            weight, mode = weight.flip(tuple(range(1, weight.dim() - 1))), "submanifold"
    inputs, outputs = m._inputs, m._outputs
    tables = outputs.table, outputs.plan, inputs.table, inputs.plan, m._duplicates
    is_plain = (
        is_plain_eager(features)
        and type(weight) in _PLAIN
        and (bias is None or type(bias) in _PLAIN)
        and (allow_tf32 is None or type(allow_tf32) is bool)
        and not (features.is_nested or features.is_sparse)
    )
    run = _C.run_sparse_conv if is_plain else _sparse_conv
    result: Tensor = run(features, weight, bias, *tables, mode, allow_tf32)
    return result


def sparse_pool(features: Tensor, m: KernelMap, reduce: Literal["max", "mean", "sum"]) -> Tensor:
    """Pools the occupied inputs of each of the map's outputs. Empty cells do not count.

    Results and gradients repeat bit for bit. A tied maximum goes to the kernel's first offset.

    Args:
        features: (V, C), a row for each of the map's inputs, of any floating type.
        m: From `kernel_map`.
        reduce: "max", "mean" or "sum".

    Returns:
        (V_out, C), of the type of `features`, summed in at least float32.

    Examples:
        >>> coords = torch.tensor([[0, 0], [0, 1], [0, 5]])
        >>> m = pointops.kernel_map(coords, (1, 8), 2, stride=2, mode="regular")
        >>> pointops.sparse_pool(torch.tensor([[-3.0], [-2], [4]]), m, "mean").tolist()
        [[-2.5], [4.0]]
    """
    _check_map(m)
    if reduce not in ("max", "mean", "sum"):
        raise ValueError(f"reduce must be 'max', 'mean' or 'sum', got {reduce!r}")
    if isinstance(features, Tensor) and not features.is_nested:  # The op names the others.
        rows = m._inputs.table.shape[0]
        if not features.is_floating_point():
            raise TypeError(f"features must be a floating-point tensor, got {features.dtype}")
        if features.dim() != 2 or features.shape[0] != rows:
            raise ValueError(
                f"features must have shape (V, C) with a row for each of the kernel map's {rows} "
                f"inputs, got {tuple(features.shape)}"
            )
    return repeatable_group_reduce(features, m._outputs.table, reduce)


def _check_map(m: Any) -> None:
    if not isinstance(m, KernelMap):
        raise TypeError(f"m must be a KernelMap from kernel_map, got {type(m).__name__}")


def _autocast(features: Tensor, weight: Tensor, bias: Any) -> tuple[Tensor, Tensor, Any]:
    """The kernels round float32 parameters themselves, which saves a copy each way."""
    device = features.device.type
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return features, weight, bias
    dtype = torch.get_autocast_dtype(device)
    if features.dtype is dtype and weight.dtype is torch.float32 and bias is None:
        return features, weight, bias

    def cast(tensor: Any, *types: torch.dtype) -> Any:
        return tensor.to(dtype) if getattr(tensor, "dtype", None) in types else tensor

    halves = torch.float16, torch.bfloat16
    return cast(features, torch.float32, *halves), cast(weight, *halves), cast(bias, *halves)


def _backward(
    grad: Tensor,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    table: Tensor,
    plan: Tensor,
    back_table: Tensor,
    back_plan: Tensor | None,
    duplicates: Tensor,
    mode: str,
    allow_tf32: bool | None,
    needs_grad: set[str],
) -> list[Tensor | None]:
    wanted = "features" in needs_grad, "weight" in needs_grad
    tables = table, plan, back_table, back_plan, duplicates
    grads = _sparse_conv_backward(grad, features, weight, *tables, mode, allow_tf32, *wanted)
    return [
        grads[0] if wanted[0] else None,
        grads[1] if wanted[1] else None,
        grad.contiguous().sum(0, dtype=bias.dtype)
        if bias is not None and "bias" in needs_grad
        else None,
    ]


def _fake(features: Tensor, weight: Tensor, bias: Any, table: Tensor, *others: Any) -> Tensor:
    return features.new_empty((table.shape[0], weight.shape[0]))


def _fake_backward(
    grad: Tensor, features: Tensor, weight: Tensor, *others: Any
) -> tuple[Tensor, Tensor]:
    *_, for_features, for_weight = others
    return (
        features.new_empty(features.shape if for_features else (0,)),
        weight.new_empty(weight.shape if for_weight else (0,)),
    )


_sparse_conv = Op("sparse_conv", _fake, Gradient(_backward))
_sparse_conv_backward = Op("sparse_conv_backward", _fake_backward)
