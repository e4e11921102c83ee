"""Farthest-point sampling."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple, NoReturn, overload

import torch
from torch import Tensor

from pointops._dispatch.arguments import check_type
from pointops._dispatch.op import NO_GRADIENT, Gradient, Op
from pointops._ops._shared.clouds import widened

Count = int | Sequence[int] | Tensor


class FarthestPoints(NamedTuple):
    """A sample, in the order in which it was picked."""

    dist: Tensor
    """(B, count), the squared distance to the earlier picks: infinity at first, 0 where unused."""
    idx: Tensor
    """(B, count), the picks; -1 once a cloud has run out."""


class PackedSample(NamedTuple):
    """A sample of a packed batch, which is packed itself."""

    idx: Tensor
    """(picks,), rows of `x`, cloud after cloud."""
    offsets: Tensor
    """(B + 1,), where each cloud's picks start, and then their number."""


class PackedFarthestPoints(NamedTuple):
    """A `PackedSample` with the `dist` of `FarthestPoints`."""

    dist: Tensor
    """(picks,), the squared distance to the earlier picks of the same cloud."""
    idx: Tensor
    """(picks,), rows of `x`, cloud after cloud."""
    offsets: Tensor
    """(B + 1,), where each cloud's picks start, and then their number."""


@overload
def farthest_points(
    x: Tensor,
    count: Count | None = None,
    *,
    ratio: float | None = None,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    start: int | Tensor | None = None,
    return_dist: Literal[False] = False,
    return_offsets: Literal[False] = False,
) -> Tensor: ...


@overload
def farthest_points(
    x: Tensor,
    count: Count | None = None,
    *,
    ratio: float | None = None,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    start: int | Tensor | None = None,
    return_dist: Literal[True],
    return_offsets: Literal[False] = False,
) -> FarthestPoints: ...


@overload
def farthest_points(
    x: Tensor,
    count: Count | None = None,
    *,
    ratio: float | None = None,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    start: int | Tensor | None = None,
    return_dist: Literal[False] = False,
    return_offsets: Literal[True],
) -> PackedSample: ...


@overload
def farthest_points(
    x: Tensor,
    count: Count | None = None,
    *,
    ratio: float | None = None,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    start: int | Tensor | None = None,
    return_dist: Literal[True],
    return_offsets: Literal[True],
) -> PackedFarthestPoints: ...


def farthest_points(
    x: Tensor,
    count: Count | None = None,
    *,
    ratio: float | None = None,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    start: int | Tensor | None = None,
    return_dist: bool = False,
    return_offsets: bool = False,
) -> Tensor | FarthestPoints | PackedSample | PackedFarthestPoints:
    """Picks `count` points of each cloud, each time the one farthest from those picked before.

    Ties go to the lowest index. No point comes twice, points that are not finite never come, and
    -1 fills the rest. The first k picks of a sample are the sample of k.

    Args:
        x: (B, N, D), one cloud (N, D), or with `offsets` a packed batch (total, D).
        count: How many to pick from each cloud. With `offsets` it may also be a sequence or a
            tensor (B,), one for each cloud. The host waits for a tensor that is on a GPU.
        ratio: In place of `count`, the share of each cloud to pick, rounded up: above 0 and at
            most 1. The host waits for `offsets` that are on a GPU.
        lengths: (B,), the points in use in each cloud. The rest is padding.
        offsets: (B + 1,), where each cloud of a packed batch starts, and then `total`.
        start: The first pick, an int or (B,), counted within the cloud. By default, or if that
            point is not finite, the first finite point.
        return_dist: Whether to return `(dist, idx)` in place of `idx`. A backward pass through
            `dist` raises.
        return_offsets: For a packed batch, whether to return the sample's `offsets` too, last.

    Returns:
        int64 indices (B, count), or (count,) for one cloud. A packed batch's indices are rows of
        `x`. They are flat, cloud after cloud, with a count for each cloud, with `ratio`, or with
        `return_offsets`.

    Examples:
        >>> x = torch.tensor([[0.0, 0], [1, 0], [4, 0], [10, 0]])
        >>> pointops.farthest_points(x, 3)
        tensor([0, 3, 2])
        >>> offsets = torch.tensor([0, 1, 4])
        >>> pointops.farthest_points(x, ratio=0.5, offsets=offsets, return_offsets=True)
        PackedSample(idx=tensor([0, 1, 3]), offsets=tensor([0, 1, 3]))
    """
    if ratio is not None:
        if count is not None:
            raise ValueError("count and ratio must not both be given")
        count = _count_for(ratio, x, offsets)
    if return_offsets and offsets is None:
        raise ValueError("return_offsets needs a packed batch, got no offsets")
    count, counts = _split_count(count)
    start, starts = (None, start) if isinstance(start, Tensor) else (start, None)
    if start is not None and not hasattr(start, "__index__"):
        raise TypeError(f"start must be an int or a tensor, got {type(start).__name__}")
    dist, idx = _op(*widened(x), count, counts, lengths, offsets, start, starts, return_dist)
    if ratio is not None and lengths is not None:
        wanted = (lengths.double() * _lowered(ratio)).ceil().view(*idx.shape[:-1], 1)
        is_spare = torch.arange(count, device=idx.device) >= wanted
        idx = idx.masked_fill(is_spare, -1)
        dist = dist.masked_fill(is_spare, 0) if return_dist else dist
    if not return_offsets:
        return FarthestPoints(dist, idx) if return_dist else idx
    packed = idx.flatten(), _offsets_of(idx, counts)
    return PackedFarthestPoints(dist.flatten(), *packed) if return_dist else PackedSample(*packed)


def pointnet2_sample(x: Tensor, count: int, skips_origin: bool) -> Tensor:
    """int32 (B, count) of `x` (B, N, D), as the extensions that descend from PointNet++ sample.

    Point 0 comes first. With `skips_origin`, no other point comes whose squared norm is 1e-3 or
    less. Once no new position is left, the first point that is not skipped repeats.
    """
    idx: Tensor = _pointnet2_op(*widened(x), count, skips_origin)
    return idx


def _lowered(ratio: float) -> float:
    """A hair less, so that a tenth of 30 rounds up to 3, though `30 * 0.1` exceeds 3."""
    return float(ratio) * (1 - 2**-40)


def _count_for(ratio: float, x: Tensor, offsets: Tensor | None) -> int | list[int]:
    if not torch.compiler.is_compiling():
        check_type("ratio", ratio, "float")
        check_type("x", x, "Tensor")
        check_type("offsets", offsets, "Optional[Tensor]")
    if not 0 < ratio <= 1:
        raise ValueError(f"ratio must be above 0 and at most 1, got {ratio}")
    share = _lowered(ratio)
    # A wrong shape passes here, so that the op can name it in its error.
    if offsets is None:
        return math.ceil(x.shape[-2] * share) if x.dim() > 1 else 0
    return [math.ceil((end - start) * share) for start, end in pairwise(offsets.flatten().tolist())]


def _offsets_of(idx: Tensor, counts: list[int] | None) -> Tensor:
    if counts is None:
        return torch.arange(idx.shape[0] + 1, device=idx.device) * idx.shape[1]
    offsets = torch.tensor([0, *counts], device="cpu").cumsum(0)
    if idx.is_cuda and not torch.compiler.is_compiling():
        offsets = offsets.pin_memory()  # The copy then neither waits nor breaks a graph capture.
    return offsets.to(idx.device, non_blocking=True)


def _split_count(count: Any) -> tuple[int, list[int] | None]:
    """The op's `count` and `counts`. The second overrides the first."""
    if isinstance(count, int):  # PyTorch 2.6 cannot trace `getattr` of a symbolic one.
        return count, None
    if not isinstance(count, Sequence) and getattr(count, "ndim", 0) == 0:
        if isinstance(count, Tensor):
            count = count.item()
        return count, None
    counts = list(count) if isinstance(count, Sequence) else count.tolist()
    if not torch.compiler.is_compiling():
        check_type("count", counts, "List[int]")
    return 0, counts


def _fake(
    x: Tensor,
    count: int,
    counts: list[int] | None,
    lengths: Tensor | None,
    offsets: Tensor | None,
    start: int | None,
    starts: Tensor | None,
    return_dist: bool,
) -> tuple[Tensor, Tensor]:
    clouds = x.shape[:-2] if offsets is None else (offsets.shape[0] - 1,)
    shape = (*clouds, count) if counts is None else (sum(counts),)
    return x.new_empty(shape if return_dist else (0,)), x.new_empty(shape, dtype=torch.int64)


def _fake_pointnet2(x: Tensor, count: int, skips_origin: bool) -> Tensor:
    return x.new_empty((*x.shape[:-2], count), dtype=torch.int32)


def _refuse_gradient(grad: Tensor) -> NoReturn:
    raise RuntimeError("the dist of pointops.farthest_points has no gradient: pass x.detach()")


_op = Op("farthest_points", _fake, Gradient(_refuse_gradient), folds=True)
_pointnet2_op = Op("pointnet2_sample", _fake_pointnet2, NO_GRADIENT, folds=True)
