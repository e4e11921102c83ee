"""The correlation lookup of RAFT (Teed and Deng, 2020) and DROID-SLAM (Teed and Deng, 2021)."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from pointops._dispatch.op import Gradient, Op
from pointops._ops._shared.clouds import widened
from pointops._ops._shared.lookup_checks import check_levels, check_maps
from pointops._ops._shared.shared_backward import SharedBackward, can_defer

_CHANNEL_BLOCK_BYTES = 64  # As in csrc/ops/correlation/correlation.h.
_CHUNK_BYTES = 64 * 2**20  # The most of the volume's gradient that exists at a time.


def corr_index(volume: Tensor, coords: Tensor, radius: int) -> Tensor:
    """Samples a window of each pixel's slice of `volume` bilinearly, with zeros outside.

    Args:
        volume: (N, H1, W1, H2, W2).
        coords: (N, 2, H1, W1): the windows' centres, x then y, in pixels of the second image.
        radius: Windows are 2 * radius + 1 samples a side.

    Returns:
        (N, 2r+1, 2r+1, H1, W1), where `[n, i, j]` is taken at `(x + i - r, y + j - r)`. The x
        offset is the slow axis, as pretrained weights expect.

    Examples:
        >>> volume = torch.arange(9.0).view(1, 1, 1, 3, 3)
        >>> centre = torch.tensor([1.5, 1]).view(1, 2, 1, 1)
        >>> pointops.corr_index(volume, centre, radius=1)[0, :, :, 0, 0].tolist()
        [[0.5, 3.5, 6.5], [1.5, 4.5, 7.5], [1.0, 2.5, 4.0]]
    """
    samples: Tensor = _corr_index(volume, *widened(coords), radius)
    return samples


class CorrPyramid:
    """The correlations of two feature maps at several scales. Call it to look windows up.

    Gradients reach both maps and the coordinates, with memory linear in the pixels. The pyramid
    holds a copy of the maps, so later edits to them do not reach it.

    Args:
        fmap1: (N, C, H1, W1).
        fmap2: (N, C, H2, W2).
        radius: Windows are 2 * radius + 1 samples a side.
        num_levels: Each further level averages 2 x 2 pixels of the second image.
        scale: Multiplies the dot products; 1 / sqrt(C) by default.
        store_volume: Works out all correlations at once, for quicker lookups and memory that grows
            with the square of the pixels.

    Examples:
        >>> fmap1, fmap2 = torch.ones(1, 1, 1, 1), torch.tensor([[[[0.0, 2], [4, 6]]]])
        >>> pyramid = pointops.CorrPyramid(fmap1, fmap2, radius=0, num_levels=2)
        >>> pyramid(torch.tensor([1.0, 0]).view(1, 2, 1, 1)).flatten()
        tensor([2.0000, 1.5000])
    """

    def __init__(
        self,
        fmap1: Tensor,
        fmap2: Tensor,
        *,
        radius: int,
        num_levels: int = 4,
        scale: float | None = None,
        store_volume: bool = False,
    ) -> None:
        check_maps(fmap1, fmap2)
        self._pyramid = Pyramid(fmap1, fmap2, radius, num_levels, scale, store_volume)

    def __call__(self, coords: Tensor) -> Tensor:
        """Samples a window on each level, at `coords / 2^level`.

        Args:
            coords: (N, 2, H1, W1), as in `corr_index`.

        Returns:
            (N, num_levels * (2r+1)², H1, W1), level by level.
        """
        return self._pyramid.look_up(coords)


class Pyramid:
    """Maps laid out for the kernels. The two may hold different numbers of frames."""

    _shared: "_SharedMapGrads | None" = None

    def __init__(
        self,
        fmap1: Tensor,
        fmap2: Tensor,
        radius: int,
        num_levels: int,
        scale: float | None,
        store_volume: bool,
    ) -> None:
        check_levels(fmap2, radius, num_levels)
        if scale is None:
            scale = max(operator.index(fmap1.shape[1]), 1) ** -0.5
        levels = [fmap2]
        for _ in range(num_levels - 1):
            levels.append(_halved(levels[-1]))
        cells = torch.cat([level.flatten(2) for level in levels], dim=2)
        self.options = (*fmap2.shape[2:], num_levels, radius, scale)
        volume = [_volume(fmap1.detach(), cells.detach(), scale)] if store_volume else []
        self.set_tensors(_channel_blocked(fmap1), _channel_blocked(cells), *volume)

    def set_tensors(self, maps1: Tensor, maps2: Tensor, *volume: Tensor) -> None:
        self._shared = None
        if can_defer(maps1, maps2):
            self._shared = _SharedMapGrads(maps2, self.options)
            maps1, maps2 = self._shared.attach(maps1, maps2)
        self.tensors = [maps1, maps2, *volume]

    def look_up(self, coords: Tensor, frames: Tensor | None = None) -> Tensor:
        """`frames`, (N, 2), pairs frames of the first map with frames of the second."""
        maps1, maps2, volume, *_ = *self.tensors, None
        [coords] = widened(coords)
        if self._shared is not None and frames is None and can_defer(maps1, maps2):
            return self._shared(coords, volume, maps1, maps2)
        samples: Tensor = _corr_lookup(maps1, maps2, coords, frames, volume, *self.options)
        return samples


class _SharedMapGrads(SharedBackward):
    """Dense matrix products for all lookups, where these beat a sparse pass for each."""

    def __init__(self, maps2: Tensor, options: tuple[Any, ...]) -> None:
        super().__init__(maps2)
        self._options = options
        *_, num_levels, radius, _ = options
        self._cells = maps2.shape[2]
        self._window_cells: int = num_levels * (2 * radius + 2) ** 2

    def _dense_is_quicker(self, lookups: int, like: Tensor) -> bool:
        return lookups > 1 and self._cells < lookups * self._window_cells * _dense_speedup(like)

    def accepts(self, grad: Tensor) -> bool:
        return self._dense_is_quicker(self.lookups, grad) and super().accepts(grad)

    def look_up(self, coords: Tensor, cache: Tensor | None, *sources: Tensor) -> Any:
        return _corr_lookup(*sources, coords, None, cache, *self._options)

    def to_save(self, for_coords: bool, cache: Any, *sources: Tensor) -> Sequence[Tensor]:
        return sources

    def coords_grad(self, grad: Tensor, coords: Tensor, *saved: Tensor) -> Any:
        return _corr_lookup_coords_backward(grad, *saved, coords, None, *self._options)

    def source_grads(self, grad: Tensor, coords: Tensor, *saved: Tensor) -> Any:
        return _corr_lookup_backward(grad, *saved, coords, None, *self._options)

    def summed_source_grads(
        self, grads: Sequence[Tensor], coords: Sequence[Tensor], *saved: Tensor
    ) -> Any:
        if self._dense_is_quicker(len(grads), grads[0]):
            options = *self._options, _CHUNK_BYTES
            return torch.ops.pointops.corr_lookups_backward(grads, *saved, coords, *options)
        # This backward pass reached only a few of the lookups.
        sums = self.source_grads(grads[0], coords[0], *saved)
        for lookup in zip(grads[1:], coords[1:], strict=True):
            for total, part in zip(sums, self.source_grads(*lookup, *saved), strict=True):
                total.add_(part)
        return sums


def _dense_speedup(like: Tensor) -> float:
    """About how many cells the dense backward pass covers while the sparse one covers one."""
    if like.element_size() > 2:
        return 1.5
    if not like.is_cuda:
        return 0  # Few CPUs multiply matrices quickly in half precision.
    return 8 if torch.cuda.get_device_capability(like.device) >= (8, 0) else 1


def _halved(fmap: Tensor) -> Tensor:
    # avg_pool2d would compile anew for odd and for even sizes, and refuses a map with no channels.
    if torch.compiler.is_compiling() or fmap.shape[1] == 0:
        return fmap.unfold(2, 2, 2).unfold(3, 2, 2).mean((4, 5))
    return avg_pool2d(fmap, 2)


def _channel_blocked(fmap: Tensor) -> Tensor:
    """A copy of (N, C, ...) as (N, blocks, ..., channels of a block), whatever its strides."""
    block = _CHANNEL_BLOCK_BYTES // fmap.element_size()
    channels = operator.index(fmap.shape[1])
    if channels % block:  # In older PyTorch, `pad` refuses a map with no pixels.
        zeros = fmap.new_zeros(fmap.shape[0], -channels % block, *fmap.shape[2:])
        with torch.autocast("cuda" if fmap.is_cuda else "cpu", enabled=False):
            fmap = torch.cat([fmap, zeros], 1)
    blocked = torch.unflatten(fmap, 1, (-(-channels // block), block)).movedim(2, -1)
    return blocked.clone(memory_format=torch.contiguous_format)


def _volume(fmap1: Tensor, cells: Tensor, scale: float) -> Tensor:
    """(N, pixels, cells of all levels), with rows padded to the width that tensor cores want."""
    with torch.autocast("cuda" if cells.is_cuda else "cpu", enabled=False):
        padded = pad(cells, (0, (cells.shape[2] + 7) // 8 * 8 - cells.shape[2]))
        return torch.baddbmm(
            cells.new_zeros(()), fmap1.contiguous().flatten(2).mT, padded, beta=0, alpha=scale
        )


def _index_grads(
    grad: Tensor, volume: Tensor, coords: Tensor, radius: int, needs_grad: set[str]
) -> list[Tensor | None]:
    inputs = grad, volume, coords, radius
    return [
        corr_index_backward_op(*inputs) if "volume" in needs_grad else None,
        _corr_index_coords_backward(*inputs) if "coords" in needs_grad else None,
    ]


def _lookup_grads(
    grad: Tensor,
    maps1: Tensor,
    maps2: Tensor,
    coords: Tensor,
    frames: Tensor | None,
    height2: int,
    width2: int,
    num_levels: int,
    radius: int,
    scale: float,
    needs_grad: set[str],
) -> list[Tensor | None]:
    """The backward pass works from the maps, so the volume is not saved for it."""
    inputs = grad, maps1, maps2, coords, frames, height2, width2, num_levels, radius, scale
    of_maps = _corr_lookup_backward(*inputs) if needs_grad & {"maps1", "maps2"} else (None, None)
    return [*of_maps, _corr_lookup_coords_backward(*inputs) if "coords" in needs_grad else None]


def _fake_corr_index(volume: Tensor, coords: Tensor, radius: int) -> Tensor:
    return volume.new_empty((volume.shape[0], 2 * radius + 1, 2 * radius + 1, *volume.shape[1:3]))


def _fake_corr_lookup(maps1: Tensor, maps2: Tensor, coords: Tensor, *others: Any) -> Tensor:
    *_, levels, radius, _ = others
    return maps1.new_empty((coords.shape[0], levels * (2 * radius + 1) ** 2, *coords.shape[2:]))


def _like(tensor: Tensor) -> Tensor:
    return tensor.new_empty(tensor.shape)


torch.library.register_fake(
    "pointops::corr_lookups_backward", lambda *inputs: tuple(map(_like, inputs[1:3]))
)
corr_index_backward_op = Op("corr_index_backward", lambda *inputs: _like(inputs[1]))
_corr_index_coords_backward = Op("corr_index_coords_backward", lambda *inputs: _like(inputs[2]))
_corr_lookup_backward = Op("corr_lookup_backward", lambda *inputs: tuple(map(_like, inputs[1:3])))
_corr_lookup_coords_backward = Op("corr_lookup_coords_backward", lambda *inputs: _like(inputs[3]))
_corr_index = Op("corr_index", _fake_corr_index, Gradient(_index_grads))
_corr_lookup = Op("corr_lookup", _fake_corr_lookup, Gradient(_lookup_grads))
