"""The correlation lookup of RAFT-Stereo (Lipson, Teed and Deng, 2021)."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pointops._dispatch.op import NO_GRADIENT, Gradient, Op
from pointops._ops._shared.clouds import empty_grads, widened
from pointops._ops._shared.lookup_checks import check_maps, check_window
from pointops._ops._shared.shared_backward import SharedBackward, can_defer


class StereoPyramid:
    """The correlations of each row of a rectified stereo pair. Call it to look windows up.

    Gradients reach both maps and the coordinates. The maps must not be edited in place before the
    backward pass.

    Args:
        fmap1: (N, C, H, W1).
        fmap2: (N, C, H, W2).
        radius: Windows are 2 * radius + 1 samples wide.
        num_levels: Each further level averages pairs of neighbours on a row of the second image.
        scale: Multiplies the dot products; 1 / sqrt(C) by default.

    Examples:
        >>> left, right = torch.ones(1, 1, 1, 1), torch.tensor([[[[0.0, 2, 4, 6]]]])
        >>> pyramid = pointops.StereoPyramid(left, right, radius=1, num_levels=2)
        >>> pyramid(torch.full((1, 1, 1, 1), 2.0)).flatten()
        tensor([2., 4., 6., 1., 5., 0.])
    """

    def __init__(
        self,
        fmap1: Tensor,
        fmap2: Tensor,
        *,
        radius: int,
        num_levels: int = 4,
        scale: float | None = None,
    ) -> None:
        check_stereo_maps(fmap1, fmap2, radius, num_levels)
        if scale is None:
            scale = max(operator.index(fmap1.shape[1]), 1) ** -0.5
        self._options = num_levels, radius
        self._volume = stereo_volume(fmap1, fmap2, scale)
        self._coarse = _stereo_pool(self._volume.detach(), num_levels)
        self._shared = None
        if can_defer(self._volume):
            self._shared = _SharedVolumeGrad(self._volume, *self._options)
            [self._volume] = self._shared.attach(self._volume)

    def __call__(self, coords: Tensor) -> Tensor:
        """Sample `i` of level `l` is linear at `x / 2^l + i - r`, with zeros outside.

        Args:
            coords: (N, 1, H, W1), the x coordinates in the second image.

        Returns:
            (N, num_levels * (2r+1), H, W1), level by level.
        """
        [coords] = widened(coords)
        if self._shared is not None and can_defer(self._volume):
            return self._shared(coords, self._coarse, self._volume)
        samples: Tensor = stereo_lookup(self._volume, coords, self._coarse, *self._options)
        return samples


def check_stereo_maps(fmap1: Tensor, fmap2: Tensor, radius: int, num_levels: int) -> None:
    check_maps(fmap1, fmap2)
    check_window(radius, num_levels)
    if fmap2.shape[2] != fmap1.shape[2]:
        raise ValueError(
            f"fmap2 must have the height of fmap1, {fmap1.shape[2]}, got {fmap2.shape[2]}"
        )
    if fmap2.shape[3] < 2 ** (num_levels - 1):
        raise ValueError(
            f"fmap2 must be at least {2 ** (num_levels - 1)} pixels wide for "
            f"num_levels={num_levels}, got {fmap2.shape[3]}"
        )


class _SharedVolumeGrad(SharedBackward):
    """One kernel sums all lookups into one gradient of the volume."""

    def __init__(self, volume: Tensor, num_levels: int, radius: int) -> None:
        super().__init__(volume)
        self._width2 = volume.shape[3]
        self._options = num_levels, radius

    def look_up(self, coords: Tensor, cache: Tensor | None, *sources: Tensor) -> Any:
        return stereo_lookup(*sources, coords, cache, *self._options)

    def to_save(self, for_coords: bool, cache: Any, *sources: Tensor) -> Sequence[Tensor]:
        return (*sources, cache) if for_coords else ()

    def coords_grad(self, grad: Tensor, coords: Tensor, *saved: Tensor) -> Any:
        volume, coarse = saved
        return _coords_backward(grad, volume, coords, coarse, *self._options)

    def source_grads(self, grad: Tensor, coords: Tensor, *saved: Tensor) -> Sequence[Tensor]:
        return [stereo_lookup_backward(grad, coords, self._width2, *self._options)]

    def summed_source_grads(
        self, grads: Sequence[Tensor], coords: Sequence[Tensor], *saved: Tensor
    ) -> Sequence[Tensor]:
        options = self._width2, *self._options
        return [torch.ops.pointops.stereo_lookups_backward(grads, coords, *options)]


def _volume_grads(grad: Tensor, fmap1: Tensor, fmap2: Tensor, scale: float) -> list[Tensor | None]:
    return list(_volume_backward(grad, fmap1, fmap2, scale))


def _lookup_grads(
    grad: Tensor,
    volume: Tensor,
    coords: Tensor,
    coarse: Tensor,
    num_levels: int,
    radius: int,
    needs_grad: set[str],
) -> list[Tensor | None]:
    """The coarse levels are only a cache: the volume's gradient includes theirs."""
    of_volume = grad, coords, volume.shape[3], num_levels, radius
    of_coords = grad, volume, coords, coarse, num_levels, radius
    return [
        stereo_lookup_backward(*of_volume) if "volume" in needs_grad else None,
        _coords_backward(*of_coords) if "coords" in needs_grad else None,
    ]


def _fake_volume(fmap1: Tensor, fmap2: Tensor, scale: float) -> Tensor:
    return fmap1.new_empty((fmap1.shape[0], *fmap1.shape[2:], fmap2.shape[3]))


def _fake_pool(volume: Tensor, num_levels: int) -> Tensor:
    cells = sum(volume.shape[3] // 2**level for level in range(1, num_levels))
    return volume.new_empty((*volume.shape[:3], cells))


def _fake_lookup(volume: Tensor, *others: Any) -> Tensor:
    *_, num_levels, radius = others
    return volume.new_empty((volume.shape[0], num_levels * (2 * radius + 1), *volume.shape[1:3]))


def _fake_lookup_backward(grad: Tensor, coords: Tensor, width2: int, *_: int) -> Tensor:
    return grad.new_empty((grad.shape[0], *grad.shape[2:], width2))


torch.library.register_fake(
    "pointops::stereo_lookups_backward",
    lambda grads, coords, *options: _fake_lookup_backward(grads[0], coords[0], *options),
)
stereo_lookup_backward = Op("stereo_lookup_backward", _fake_lookup_backward)
_coords_backward = Op(
    "stereo_lookup_coords_backward", lambda *inputs: inputs[2].new_empty(inputs[2].shape)
)
_volume_backward = Op("stereo_volume_backward", lambda *inputs: empty_grads(*inputs[1:3]))
_stereo_pool = Op("stereo_pool", _fake_pool, NO_GRADIENT)
stereo_volume = Op("stereo_volume", _fake_volume, Gradient(_volume_grads))
stereo_lookup = Op("stereo_lookup", _fake_lookup, Gradient(_lookup_grads))
