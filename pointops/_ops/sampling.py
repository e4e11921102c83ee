"""Farthest-point sampling."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, NoReturn, overload

import torch
from torch import Tensor

from pointops._dispatch.arguments import check_type
from pointops._dispatch.op import Gradient, Op
from pointops._ops._shared.clouds import widened

Count = int | Sequence[int] | Tensor


class FarthestPoints(NamedTuple):
    """A sample, in the order in which it was picked."""

    dist: Tensor
    """(B, count), the squared distance to the earlier picks: infinity at first, 0 where unused."""
    idx: Tensor
    """(B, count), the picks; -1 once a cloud has run out."""


@overload
def farthest_points(
    x: Tensor,
    count: Count,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    start: int | Tensor | None = None,
    return_dist: Literal[False] = False,
) -> Tensor: ...


@overload
def farthest_points(
    x: Tensor,
    count: Count,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    start: int | Tensor | None = None,
    return_dist: Literal[True],
) -> FarthestPoints: ...


def farthest_points(
    x: Tensor,
    count: Count,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    start: int | Tensor | None = None,
    return_dist: bool = False,
) -> Tensor | FarthestPoints:
    """Picks `count` points of each cloud, each time the one farthest from those picked before.

    Ties go to the lowest index. No point comes twice, points that are not finite never come, and
    -1 fills the rest. The first k picks of a sample are the sample of k.

    Args:
        x: (B, N, D), one cloud (N, D), or with `offsets` a packed batch (total, D).
        count: How many to pick from each cloud. With `offsets` it may also be a sequence or a
            tensor (B,), one for each cloud. The host waits for a tensor that is on a GPU.
        lengths: (B,), the points in use in each cloud. The rest is padding.
        offsets: (B + 1,), where each cloud of a packed batch starts, and then `total`.
        start: The first pick, an int or (B,), counted within the cloud. By default, or if that
            point is not finite, the first finite point.
        return_dist: Whether to return `(dist, idx)` in place of `idx`. A backward pass through
            `dist` raises.

    Returns:
        int64 indices (B, count), or (count,) for one cloud. With a count for each cloud they are
        flat, cloud after cloud. A packed batch's indices are rows of `x`.

    Examples:
        >>> x = torch.tensor([[0.0, 0], [1, 0], [4, 0], [10, 0]])
        >>> pointops.farthest_points(x, 3)
        tensor([0, 3, 2])
    """
    count, counts = _split_count(count)
    start, starts = (None, start) if isinstance(start, Tensor) else (start, None)
    if start is not None and not hasattr(start, "__index__"):
        raise TypeError(f"start must be an int or a tensor, got {type(start).__name__}")
    dist, idx = _op(*widened(x), count, counts, lengths, offsets, start, starts, return_dist)
    return FarthestPoints(dist, idx) if return_dist else idx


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


def _refuse_gradient(grad: Tensor) -> NoReturn:
    raise RuntimeError("the dist of pointops.farthest_points has no gradient: pass x.detach()")


_op = Op("farthest_points", _fake, Gradient(_refuse_gradient), folds=True)
