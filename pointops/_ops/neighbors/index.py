"""Targets whose BVH is built once, for many searches."""

from typing import Any

import torch
from torch import Tensor

from pointops._dispatch.eager import is_eager
from pointops._dispatch.extension import _C
from pointops._dispatch.op import NO_GRADIENT, Op
from pointops._ops._shared.clouds import widened

_STALE = (
    "y has changed since its NeighborIndex was built, so its gradient would be that of the old"
    " points. Build the index again after each step, or from y.detach() if y is not to be trained"
)


class NeighborIndex:
    """Stands for `y` in `knn`, `radius_neighbors` and `nearest_neighbor`, and saves their sorting.

    Results and gradients are those of `y` itself. The index keeps a copy, so it answers for `y` as
    it was when built. A backward pass into a `y` that has changed since then raises: to train `y`,
    build the index anew after each step. A pickle holds the copy alone, and loading it builds the
    index again.

    Args:
        y: Targets, (B, M, D) or (M, D); or (total, D) with `offsets`.
        lengths: (B,), the points in use in each cloud. The rest is padding.
        offsets: (B + 1,), where each cloud of a packed batch starts.

    Examples:
        >>> index = pointops.NeighborIndex(torch.tensor([[0.0, 0], [5, 0], [1, 0]]))
        >>> pointops.knn(torch.tensor([[4.0, 0]]), index, 2).idx
        tensor([[1, 2]])
    """

    def __init__(
        self, y: Tensor, *, lengths: Tensor | None = None, offsets: Tensor | None = None
    ) -> None:
        self._keep(_copy(widened(y)[0]), _copy(lengths), _copy(offsets))
        if is_eager() and self._points.requires_grad:
            _refuse_stale_gradients(self._points, y)

    def _keep(self, points: Tensor, lengths: Tensor | None, offsets: Tensor | None) -> None:
        self._bvh: Tensor = _build_bvh(points, lengths, offsets)
        self._points, self._lengths, self._offsets = points, lengths, offsets

    # A BVH's layout belongs to one device and one version, and a pickle may be loaded on others.
    def __getstate__(self) -> dict[str, Any]:
        points = self._points.detach()  # `copy.deepcopy` refuses a tensor inside a graph.
        return {"points": points, "lengths": self._lengths, "offsets": self._offsets}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._keep(**state)


def search_arguments(
    x: Tensor,
    y: Tensor | NeighborIndex,
    x_lengths: Tensor | None,
    y_lengths: Tensor | None,
    x_offsets: Tensor | None,
    y_offsets: Tensor | None,
) -> tuple[Tensor | None, ...]:
    """What the search ops take: the same six, with an index unpacked, and then its BVH or None."""
    if not isinstance(y, NeighborIndex):
        # One tensor stays one, so that the search builds one BVH for both sides.
        x, y = (widened(x)[0],) * 2 if x is y else widened(x, y)
        return x, y, x_lengths, y_lengths, x_offsets, y_offsets, None
    if y_lengths is not None or y_offsets is not None:
        name = "y_lengths" if y_lengths is not None else "y_offsets"
        raise ValueError(f"{name} must be None beside a NeighborIndex, which has its own")
    return *widened(x, y._points), x_lengths, y._lengths, x_offsets, y._offsets, y._bvh


def _refuse_stale_gradients(copy: Tensor, y: Tensor) -> None:
    """Makes a backward pass through `copy` raise once `y` has changed."""
    version, values = y._version, copy.detach()
    bits = torch.int64 if copy.dtype == torch.float64 else torch.int32  # NaN equals itself so.

    def check(_grad: Tensor) -> None:
        if y._version != version or y.shape != values.shape:
            raise RuntimeError(_STALE)
        # Writes through `y.data`, and those of fused optimisers, leave the version as it was.
        now = y.detach().to(values)
        torch._assert_async((now.view(bits) == values.view(bits)).all(), _STALE)

    copy.register_hook(check)


def _copy(value: Any) -> Any:
    """Anything but a dense tensor passes, for the op to accept or name in its error."""
    is_dense = isinstance(value, Tensor) and value.layout == torch.strided and not value.is_nested
    return value.clone(memory_format=torch.contiguous_format) if is_dense else value


def _fake_build_bvh(y: Tensor, lengths: Tensor | None, offsets: Tensor | None) -> Tensor:
    per_slot, per_cloud = _C.bvh_size(y.is_cuda, y.dtype == torch.float64, int(y.shape[-1]))
    batch = y.shape[0] if y.dim() == 3 else 1
    clouds = batch if offsets is None else offsets.shape[0] - 1
    return y.new_empty(per_slot * batch * y.shape[-2] + per_cloud * clouds, dtype=torch.uint8)


_build_bvh = Op("build_bvh", _fake_build_bvh, NO_GRADIENT)
