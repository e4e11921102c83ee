"""The layer of DGCNN (Wang et al., 2019)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pointops._dispatch.arguments import check_type
from pointops._ops.grouping import group
from pointops._ops.norm.modules import normalize_and_pool
from pointops._ops.norm.ops import MAX_SLOTS
from pointops.nn import _mlp


class EdgeConv(nn.Module):
    """The maximum, over each point's neighbours, of a shared MLP of `[x_i, x_j - x_i]`.

    Args:
        in_channels: C, the channels of the features.
        widths: The outputs of each stage of `self.mlp`: a linear map, a batch norm and a ReLU.

    Examples:
        >>> x = torch.rand(2, 100, 3)
        >>> layer = pointops.nn.EdgeConv(3, [64])
        >>> tuple(layer(x, pointops.knn(x, x, 20).idx).shape)
        (2, 100, 64)
    """

    def __init__(self, in_channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        _mlp.check_at_least(1, in_channels=in_channels)
        self.in_channels = in_channels
        self.mlp = _mlp.shared_mlp(2 * in_channels, widths)

    def forward(self, features: Tensor, idx: Tensor) -> Tensor:
        """Gives each point a summary of its edges.

        Args:
            features: (B, N, C), or packed (total, C).
            idx: (B, N, K) or (total, K), as `knn` gives it. Slots of -1 count in neither the
                statistics nor the maximum.

        Returns:
            (B, N, widths[-1]) or (total, widths[-1]). A point with no neighbour gives 0.
        """
        self._check(features, idx)
        features = _without_padding(features, idx)
        stages = _mlp.stages_of(self.mlp)
        if stages is None:
            return _mlp.call_and_pool(self.mlp, _edges(features, idx), idx >= 0)
        weight, bias, norm = stages[0]
        # Coordinates may lie far from the origin, so they are subtracted before they are mapped.
        if self.in_channels <= _mlp.NARROW or bias is not None:
            return _mlp.run(stages, _edges(features, idx), idx >= 0, pools=True)

        # A x_i + B (x_j - x_i) is (A - B) x_i + B x_j, which takes K times fewer products.
        a, b = weight.chunk(2, 1)
        halves = _mlp.linear(features, torch.cat([a - b, b]))
        if len(stages) == 1 and norm is not None and idx.shape[-1] <= MAX_SLOTS:
            return normalize_and_pool(norm, halves, idx=idx)
        own, shared = halves.chunk(2, -1)
        mapped = group(shared, idx).add_(own[..., None, :])
        return _mlp.run(_mlp.after_first_linear(stages), mapped, idx >= 0, pools=True)

    def _check(self, features: Tensor, idx: Tensor) -> None:
        check_type("features", features, "Tensor")
        check_type("idx", idx, "Tensor")
        if features.dim() not in (2, 3) or features.shape[-1] != self.in_channels:
            raise ValueError(
                f"features must have shape (B, N, {self.in_channels}) or "
                f"(total, {self.in_channels}), got {tuple(features.shape)}"
            )
        if idx.shape[:-1] != features.shape[:-1] or idx.shape[-1] == 0:
            rows = ", ".join(map(str, features.shape[:-1]))
            raise ValueError(f"idx must have shape ({rows}, K) with K > 0, got {tuple(idx.shape)}")


def _edges(features: Tensor, idx: Tensor) -> Tensor:
    own = features[..., None, :].expand(*idx.shape, -1)
    return torch.cat([own, group(features, idx) - own], -1)


def _without_padding(features: Tensor, idx: Tensor) -> Tensor:
    """Padding has no edges, but a NaN there would still reach the gradient of the weight."""
    is_finite = features.detach().sum(-1, keepdim=True, dtype=torch.float32).abs() < torch.inf
    return torch.where(is_finite | (idx.amax(-1, keepdim=True) >= 0), features, 0)
