"""The layers that OpenPCDet's PointNet++ modules are made of. Their order fixes checkpoint keys."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from pointops.compat._shared.detection.checks import check_choice


def shared_mlp(widths: Sequence[int], dims: int = 2) -> nn.Sequential:
    """A pointwise convolution, a batch norm and a ReLU for each step between `widths`."""
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [*conv_norm(before, after, dims), nn.ReLU()]
    return nn.Sequential(*layers)


def conv_norm(before: int, after: int, dims: int, groups: int = 1) -> list[nn.Module]:
    conv, norm = (nn.Conv1d, nn.BatchNorm1d) if dims == 1 else (nn.Conv2d, nn.BatchNorm2d)
    return [conv(before, after, 1, groups=groups, bias=False), norm(after)]


def kaiming_init(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Conv1d | nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            nn.init.ones_(layer.weight)
            nn.init.zeros_(layer.bias)


def takes_max(pool_method: str) -> bool:
    check_choice("pool_method", pool_method, "max_pool", "avg_pool")
    return pool_method == "max_pool"


def pool_neighbors(features: Tensor, pool_method: str) -> Tensor:
    """Over the last axis. A tied maximum has one winner, as in `max_pool2d`."""
    return features.max(-1).values if takes_max(pool_method) else features.mean(-1)


def on_rows(mlp: nn.Module, rows: Tensor) -> Tensor:
    """Applies 2D layers to (N, C)."""
    result: Tensor = mlp(rows.T[None, :, :, None])
    return result[0, :, :, 0].T


def inverse_distance_weights(dist: Tensor) -> Tensor:
    """They sum to 1 along the last axis, or to 0 where every distance is infinite."""
    weights = (dist + 1e-8).reciprocal()
    return weights / weights.sum(-1, keepdim=True).clamp(min=1e-8)


def check_scales(**lists: Sequence[object]) -> None:
    lengths = {name: len(values) for name, values in lists.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"each scale needs one entry in each list, got lengths {lengths}")
