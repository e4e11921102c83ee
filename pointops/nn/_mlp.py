"""The shared MLP that the point layers, and the adapters' PointNet++ modules, are made of.

It is a `Sequential` of PyTorch's own modules, which fixes its checkpoint keys and lets tools such
as `convert_sync_batchnorm` work on it. `stages_of` reads it as stages of a linear map, a norm and a
ReLU, and the functions here run those with fused kernels, on rows with channels last.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pointops._ops.norm.modules import normalize, normalize_and_pool
from pointops._ops.norm.ops import MAX_SLOTS
from pointops.nn._fusion import is_plain, is_plain_norm, is_plain_relu, is_unobserved

# Up to this many input channels, gathering them costs less than gathering their products.
NARROW = 16


class Stage(NamedTuple):
    weight: Tensor
    """(outputs, inputs), or a convolution's (outputs, inputs, 1, 1)."""
    bias: Tensor | None
    norm: Any
    """A batch norm, or None."""


def shared_mlp(in_channels: int, widths: Sequence[int]) -> nn.Sequential:
    if not isinstance(widths, Sequence) or not all(isinstance(width, int) for width in widths):
        raise TypeError(f"widths must be a list of ints, got {widths!r}")
    if not widths or min(widths) < 1:
        raise ValueError(f"widths must be one or more positive numbers, got {widths}")
    mlp = nn.Sequential()
    for inputs, outputs in pairwise([in_channels, *widths]):
        mlp.extend([nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU()])
    return mlp


def stages_of(mlp: nn.Module) -> list[Stage] | None:
    """None if a module has a hook or has been replaced, so that all must really be called."""
    if not isinstance(mlp, nn.Sequential) or type(mlp).__module__ != nn.Sequential.__module__:
        return None
    stages = []
    layers: Any = iter(mlp)
    for layer in layers:
        norm, after = None, next(layers, None)
        if is_plain_norm(after):
            norm, after = after, next(layers, None)
        if not (_is_plain_linear(layer) and is_plain_relu(after)):
            return None
        stages.append(Stage(layer.weight, layer.bias, norm))
    return stages if stages and is_unobserved(mlp) else None


def _is_plain_linear(layer: Any) -> bool:
    return is_plain(layer, nn.Linear) or (
        is_plain(layer, nn.Conv2d)
        and layer.kernel_size == layer.stride == (1, 1)
        and layer.padding == (0, 0)
        and layer.groups == 1
    )


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A stage's linear map of (..., inputs)."""
    if weight.dim() == 2:
        return functional.linear(rows, weight, bias)
    if not rows.is_cuda or rows.numel() == 0:
        return functional.linear(rows, weight.flatten(1), bias)
    # By default convolutions may use TF32, and matrix products may not.
    image = rows if rows.dim() == 4 else rows.reshape(1, -1, 1, rows.shape[-1])
    mapped = functional.conv2d(image.permute(0, 3, 1, 2), weight, bias).permute(0, 2, 3, 1)
    return mapped if rows.dim() == 4 else mapped.reshape(*rows.shape[:-1], len(weight))


def add_linear_(total: Tensor, rows: Tensor, weight: Tensor) -> Tensor:
    """Adds `linear(rows, weight)` to `total` in place. Both are (B, N, C), or (N, C)."""
    if rows.shape[-1] > NARROW:
        return total.add_(linear(rows, weight))
    rows, matrix = rows.to(total.dtype), weight.flatten(1).T.to(total.dtype)
    if total.dim() == 2:
        return total.addmm_(rows, matrix)
    return total.baddbmm_(rows, matrix.expand(len(rows), -1, -1))


def finish(stages: Sequence[Stage], mapped: Tensor, mask: Tensor | None = None) -> Tensor:
    """Runs the stages on rows that have been through the first linear map."""
    return _activate(stages[-1], _to_last_norm(stages, mapped, mask), mask)


def finish_and_pool(stages: Sequence[Stage], mapped: Tensor, mask: Tensor | None = None) -> Tensor:
    """The maximum of `finish` over the slots of `mapped` (..., K, C)."""
    mapped = _to_last_norm(stages, mapped, mask)
    if stages[-1].norm is not None and mapped.shape[-2] <= MAX_SLOTS:
        return normalize_and_pool(stages[-1].norm, mapped, mask)
    return _activate(stages[-1], mapped, mask).max(-2).values


def _to_last_norm(stages: Sequence[Stage], mapped: Tensor, mask: Tensor | None) -> Tensor:
    for stage, following in pairwise(stages):
        mapped = linear(_activate(stage, mapped, mask), following.weight, following.bias)
    return mapped


def _activate(stage: Stage, mapped: Tensor, mask: Tensor | None) -> Tensor:
    if stage.norm is not None:
        return normalize(stage.norm, mapped, True, mask=mask)
    return mapped.relu() if mask is None else torch.where(mask[..., None], mapped.relu(), 0)


def call_on_rows(mlp: nn.Module, rows: Tensor, mask: Tensor | None) -> Tensor:
    """Really calls the module, on the `rows` (..., C) that `mask` keeps. The others give 0."""
    if mask is None:
        return mlp(rows.flatten(0, -2)).unflatten(0, rows.shape[:-1])  # type: ignore[no-any-return]
    kept: Tensor = mlp(rows[mask])
    return kept.new_zeros(*mask.shape, kept.shape[-1]).index_put((mask,), kept)


def call_and_pool(mlp: nn.Module, rows: Tensor, mask: Tensor) -> Tensor:
    """The maximum of `call_on_rows` over the slots in use, or 0 where there are none."""
    mapped = call_on_rows(mlp, rows, mask).masked_fill(~mask[..., None], -torch.inf)
    return torch.where(mask.any(-1, keepdim=True), mapped.max(-2).values, 0)
