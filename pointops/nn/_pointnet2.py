"""The two layers of PointNet++ (Qi et al., 2017)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pointops._dispatch.arguments import check_type
from pointops._ops.grouping import group
from pointops._ops.neighbors.search import knn, radius_neighbors
from pointops._ops.sampling import farthest_points
from pointops._ops.weights import inverse_distance_weights
from pointops.nn import _mlp, _pointnet2_stages


class Points(NamedTuple):
    """Clouds and their features, as `SetAbstraction` and `FeaturePropagation` pass them on."""

    xyz: Tensor
    """(B, N, D), or with `offsets` (total, D)."""
    features: Tensor | None = None
    """(B, N, C) or (total, C), or None for no channels."""
    lengths: Tensor | None = None
    """(B,), the points in use in each padded cloud. The padding may hold anything."""
    offsets: Tensor | None = None
    """(B + 1,), where each cloud of a packed batch starts, and then `total`."""


class SetAbstraction(nn.Module):
    """Samples centres, and gives each the maximum of a shared MLP over its neighbours.

    The MLP takes a neighbour's offset from the centre, and then its features. Unused slots count
    in neither the statistics nor the maximum, and a centre with no neighbour gets zeros.

    Args:
        in_channels: C, the channels of the features, without the coordinates. It may be 0.
        widths: The outputs of each stage of `self.mlp`: a linear map, a batch norm and a ReLU.
        count: How many centres `farthest_points` picks from each cloud.
        ratio: In place of `count`, the share of each cloud. With neither, all points are centres.
        neighbors: The most neighbours of a centre, which are its nearest.
        radius: If given, only neighbours within it count.
        dims: D, the number of coordinates.

    Examples:
        >>> down = pointops.nn.SetAbstraction(0, [16, 32], ratio=0.25, radius=0.3)
        >>> coarse = down(pointops.nn.Points(torch.rand(2, 100, 3)))
        >>> tuple(coarse.xyz.shape), tuple(coarse.features.shape)
        ((2, 25, 3), (2, 25, 32))
    """

    def __init__(
        self,
        in_channels: int,
        widths: Sequence[int],
        *,
        count: int | None = None,
        ratio: float | None = None,
        neighbors: int = 32,
        radius: float | None = None,
        dims: int = 3,
    ) -> None:
        super().__init__()
        _mlp.check_at_least(0, in_channels=in_channels)
        _mlp.check_at_least(1, neighbors=neighbors, dims=dims)
        if count is not None and ratio is not None:
            raise ValueError(f"count and ratio must not both be given, got {count} and {ratio}")
        self.in_channels, self.dims = in_channels, dims
        self.count, self.ratio, self.neighbors, self.radius = count, ratio, neighbors, radius
        self.mlp = _mlp.shared_mlp(dims + in_channels, widths)

    def forward(self, points: Points, centres: Points | None = None) -> Points:
        """Summarises the neighbourhoods of a batch.

        Args:
            points: The clouds and their features.
            centres: Clouds to use in place of a sample, such as another scale's result. Their
                features are ignored.

        Returns:
            The centres, with `widths[-1]` features, padded or packed as `points` is.
        """
        _check_channels(self.in_channels, points=points)
        if points.xyz.shape[-1] != self.dims:
            raise ValueError(f"xyz must have {self.dims} coordinates, got {points.xyz.shape[-1]}")
        if centres is None:
            centres = self._sample(points)
        _check_points("centres", centres)
        _, idx = _search(centres, points, self.neighbors, self.radius)
        used, features = idx >= 0, _without_padding(points)
        offsets = _pointnet2_stages.local_offsets(points.xyz, centres.xyz, idx)
        like = next(self.mlp.parameters(), offsets) if features is None else features
        offsets = torch.where(used[..., None], offsets, 0).to(like.dtype)
        if stages := _mlp.stages_of(self.mlp):
            pooled = _pointnet2_stages.run_grouped(stages, offsets, features, idx, used, pools=True)
        else:
            rows = _pointnet2_stages.grouped_rows(offsets, features, idx)
            pooled = _mlp.call_and_pool(self.mlp, rows, used)
        return Points(centres.xyz, pooled, centres.lengths, centres.offsets)

    def _sample(self, points: Points) -> Points:
        xyz, _, lengths, offsets = points
        if self.count is None and self.ratio is None:
            return points
        options: dict[str, Any] = {"ratio": self.ratio, "lengths": lengths, "offsets": offsets}
        if offsets is None:
            idx = farthest_points(xyz, self.count, **options)
        else:
            idx, offsets = farthest_points(xyz, self.count, **options, return_offsets=True)
        if lengths is not None:
            return Points(group(xyz, idx), None, (idx >= 0).sum(-1))
        # A cloud may run out of points. A centre of NaN has no neighbours, and is nobody's.
        return Points(group(xyz, idx).masked_fill(idx[..., None] < 0, math.nan), offsets=offsets)

    def extra_repr(self) -> str:
        names = "count", "ratio", "neighbors", "radius"
        return ", ".join(f"{n}={getattr(self, n)}" for n in names if getattr(self, n) is not None)


class FeaturePropagation(nn.Module):
    """Interpolates coarse features at fine points, appends the fine ones, and applies a shared MLP.

    Args:
        in_channels: The coarse and the fine channels together.
        widths: The outputs of each stage of `self.mlp`: a linear map, a batch norm and a ReLU.
        neighbors: The most coarse points that a fine one takes from, which are its nearest.
        radius: If given, only coarse points within it count. A fine point with none takes zeros.
        power: The weights fall with this power of the distance, as in `inverse_distance_weights`.

    Examples:
        >>> fine = pointops.nn.Points(torch.rand(2, 100, 3), torch.rand(2, 100, 4))
        >>> coarse = pointops.nn.Points(fine.xyz[:, :25], torch.rand(2, 25, 32))
        >>> tuple(pointops.nn.FeaturePropagation(32 + 4, [16])(fine, coarse).features.shape)
        (2, 100, 16)
    """

    def __init__(
        self,
        in_channels: int,
        widths: Sequence[int],
        *,
        neighbors: int = 3,
        radius: float | None = None,
        power: float = 2,
    ) -> None:
        super().__init__()
        _mlp.check_at_least(1, in_channels=in_channels, neighbors=neighbors)
        self.in_channels = in_channels
        self.neighbors, self.radius, self.power = neighbors, radius, power
        self.mlp = _mlp.shared_mlp(in_channels, widths)

    def forward(self, fine: Points, coarse: Points) -> Points:
        """Carries features from one level of a batch to another.

        Args:
            fine: The clouds that get features. They need not have any yet.
            coarse: The clouds that give them.

        Returns:
            `fine`, with `widths[-1]` features. Padding, and points that are not finite, get zeros.
        """
        _check_channels(self.in_channels, fine=fine, coarse=coarse)
        known, skipped = _without_padding(coarse), _without_padding(fine)
        if known is None:
            raise ValueError("coarse must have features, got None")
        dist, idx = _search(fine, coarse, self.neighbors, self.radius)
        weight = inverse_distance_weights(dist, idx, self.power)
        used = fine.xyz.isfinite().all(-1)
        if fine.lengths is not None:
            used = used & _in_use(fine.xyz, fine.lengths)
        if stages := _mlp.stages_of(self.mlp):
            features = _pointnet2_stages.run_interpolated(stages, known, idx, weight, skipped, used)
        else:
            rows = _pointnet2_stages.interpolated_rows(known, idx, weight, skipped)
            features = _mlp.call_on_rows(self.mlp, rows, used)
        return Points(fine.xyz, features, fine.lengths, fine.offsets)

    def extra_repr(self) -> str:
        return f"neighbors={self.neighbors}, radius={self.radius}, power={self.power}"


def _search(x: Points, y: Points, neighbors: int, radius: float | None) -> tuple[Tensor, Tensor]:
    options: dict[str, Any] = {
        "x_lengths": x.lengths,
        "y_lengths": y.lengths,
        "x_offsets": x.offsets,
        "y_offsets": y.offsets,
    }
    if radius is None:
        return knn(x.xyz, y.xyz, neighbors, **options)
    return radius_neighbors(x.xyz, y.xyz, radius, neighbors, **options)[:2]


def _in_use(xyz: Tensor, lengths: Tensor) -> Tensor:
    return torch.arange(xyz.shape[-2], device=xyz.device) < lengths[:, None]


def _without_padding(points: Points) -> Tensor | None:
    """The features. Padding is never read, but a NaN there would reach a weight's gradient."""
    if points.features is None or points.lengths is None:
        return points.features
    return torch.where(_in_use(points.xyz, points.lengths)[..., None], points.features, 0)


def _check_points(name: str, points: Points) -> None:
    if not isinstance(points, Points):
        raise TypeError(f"{name} must be a pointops.nn.Points, got {type(points).__name__}")
    xyz, features, lengths, _ = points
    check_type(f"{name}.xyz", xyz, "Tensor")
    check_type(f"{name}.features", features, "Optional[Tensor]")
    check_type(f"{name}.lengths", lengths, "Optional[Tensor]")
    if xyz.dim() not in (2, 3):
        raise ValueError(f"xyz must have shape (B, N, D) or (total, D), got {tuple(xyz.shape)}")
    if features is not None and features.shape[:-1] != xyz.shape[:-1]:
        raise ValueError(
            f"{name}.features must have a row for each of xyz {tuple(xyz.shape)}, "
            f"got {tuple(features.shape)}"
        )
    if lengths is not None and (xyz.dim() != 3 or lengths.shape != xyz.shape[:1]):
        raise ValueError(
            f"{name}.lengths must have shape (B,) beside xyz (B, N, D), "
            f"got {tuple(lengths.shape)} and {tuple(xyz.shape)}"
        )


def _check_channels(expected: int, **batches: Points) -> None:
    channels = 0
    for name, points in batches.items():
        _check_points(name, points)
        channels += 0 if points.features is None else points.features.shape[-1]
    if channels != expected:
        raise ValueError(
            f"{' and '.join(batches)} must have {expected} channels of features, got {channels}"
        )
