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

from pointops._dispatch.arguments import check_type
from pointops._ops.norm.modules import normalize, normalize_and_pool, try_mlp
from pointops._ops.norm.ops import MAX_SLOTS
from pointops.nn._fusion import is_plain, is_plain_norm, is_plain_relu, is_unobserved

# Up to this many input channels, gathering them costs less than gathering their products.
NARROW = 16


class Stage(NamedTuple):
    weight: Any
    """(outputs, inputs), a convolution's (outputs, inputs, 1, 1), or None if already applied."""
    bias: Tensor | None
    norm: Any
    """A batch norm, or None."""


def check_at_least(least: int, **sizes: int) -> None:
    for name, size in sizes.items():
        check_type(name, size, "int")
        if size < least:
            raise ValueError(f"{name} must be at least {least}, got {size}")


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
    if not rows.is_cuda or rows.numel() == 0 or rows.shape[-1] <= NARROW:
        return functional.linear(rows, weight.flatten(1), bias)
    # By default convolutions may use TF32, and matrix products may not.
    image = rows if rows.dim() == 4 else rows.reshape(1, -1, 1, rows.shape[-1])
    mapped = functional.conv2d(image.permute(0, 3, 1, 2), weight, bias).permute(0, 2, 3, 1)
    return mapped if rows.dim() == 4 else mapped.reshape(*rows.shape[:-1], len(weight))


def after_first_linear(stages: Sequence[Stage]) -> list[Stage]:
    return [Stage(None, None, stages[0].norm), *stages[1:]]


def run(
    stages: Sequence[Stage], rows: Tensor, mask: Tensor | None = None, pools: bool = False
) -> Tensor:
    """The MLP of `rows` (..., C), or with `pools` its maximum over the slots of (..., K, C).

    Rows outside `mask` count in no statistic, and give 0.
    """
    if pools and not can_pool(stages, rows):
        return run(stages, rows, mask).max(-2).values
    found = try_mlp(stages, rows, mask, pools)
    if found is not None:
        return found
    for stage in stages[:-1]:
        rows = _run_stage(stage, rows, mask, False)
    return _run_stage(stages[-1], rows, mask, pools)


def can_pool(stages: Sequence[Stage], rows: Tensor) -> bool:
    """Whether the last stage's norm can take the maximum itself."""
    return stages[-1].norm is not None and rows.shape[-2] <= MAX_SLOTS


def _run_stage(stage: Stage, rows: Tensor, mask: Tensor | None, pools: bool) -> Tensor:
    weight, bias, norm = stage
    if weight is not None:
        rows = linear(rows, weight, bias)
    if norm is None:
        return rows.relu() if mask is None else torch.where(mask[..., None], rows.relu(), 0)
    return normalize_and_pool(norm, rows, mask) if pools else normalize(norm, rows, True, mask=mask)


def call_on_rows(mlp: nn.Module, rows: Tensor, mask: Tensor) -> Tensor:
    """Really calls the module, on the `rows` (..., C) that `mask` keeps. The others give 0."""
    kept: Tensor = mlp(rows[mask])
    return kept.new_zeros(*mask.shape, kept.shape[-1]).index_put((mask,), kept)


def call_and_pool(mlp: nn.Module, rows: Tensor, mask: Tensor) -> Tensor:
    """The maximum of `call_on_rows` over the slots in use, or 0 where there are none."""
    mapped = call_on_rows(mlp, rows, mask).masked_fill(~mask[..., None], -torch.inf)
    return torch.where(mask.any(-1, keepdim=True), mapped.max(-2).values, 0)
