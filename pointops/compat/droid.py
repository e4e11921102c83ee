"""The correlation interfaces of DROID-SLAM. Coordinates get no gradient, as there."""

from typing import Any

import torch
from torch import Tensor

from pointops import corr_index
from pointops._ops._shared.clouds import widened
from pointops._ops._shared.lookup_checks import check_maps
from pointops._ops.correlation import Pyramid, corr_index_backward_op
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.edges import correlate_edges, input_grads

__all__ = [
    "AltCorrBlock",
    "CorrBlock",
    "CorrSampler",
    "altcorr_backward",
    "altcorr_forward",
    "corr_index_backward",
    "corr_index_forward",
]

_SCALE = 1 / 16


@torch.no_grad()
def corr_index_forward(volume: Tensor, coords: Tensor, radius: int) -> list[Tensor]:
    return [corr_index(volume, coords, radius)]


@torch.no_grad()
def corr_index_backward(
    volume: Tensor, coords: Tensor, corr_grad: Tensor, radius: int
) -> list[Tensor]:
    return [corr_index_backward_op(corr_grad, volume, *widened(coords), radius)]


@torch.no_grad()
def altcorr_forward(
    fmap1: Tensor, fmap2: Tensor, coords: Tensor, ii: Tensor, jj: Tensor, radius: int
) -> list[Tensor]:
    """(B, E, 2r+1, 2r+1, H, W) for maps (B, F, C, H, W) and `coords` (B, E, 2, H, W)."""
    return [correlate_edges(fmap1, fmap2, coords, ii, jj, radius, _SCALE)]


def altcorr_backward(
    fmap1: Tensor,
    fmap2: Tensor,
    coords: Tensor,
    corr_grad: Tensor,
    ii: Tensor,
    jj: Tensor,
    radius: int,
) -> list[Tensor]:
    """The gradients of both maps."""

    def forward(fmap1: Tensor, fmap2: Tensor) -> Tensor:
        return correlate_edges(fmap1, fmap2, coords, ii, jj, radius, _SCALE)

    return input_grads(forward, corr_grad, fmap1, fmap2)


class CorrSampler:
    @staticmethod
    def apply(volume: Tensor, coords: Tensor, radius: int) -> Tensor:
        return corr_index(volume, coords.detach(), radius)


class CorrBlock:
    """The stored volumes of maps (B, E, C, H, W), one for each edge."""

    def __init__(self, fmap1: Tensor, fmap2: Tensor, num_levels: int = 4, radius: int = 3) -> None:
        self.num_levels, self.radius = num_levels, radius
        first, second = (
            _checked_maps(*named).flatten(0, 1) for named in (("fmap1", fmap1), ("fmap2", fmap2))
        )
        first, second = _in_one_type(first, second)
        check_maps(first, second)
        self._pyramid = Pyramid(first, second, radius, num_levels, _SCALE, store_volume=True)

    def __call__(self, coords: Tensor) -> Tensor:
        """(B, E, levels * (2r+1)², H, W) for `coords` (B, E, H, W, 2)."""
        return _look_up(self._pyramid, coords, None)

    def cat(self, other: "CorrBlock") -> "CorrBlock":
        """Appends the edges of `other` to this block, and returns it."""
        own, theirs = self._pyramid, other._pyramid
        mine, its = own.tensors[0], theirs.tensors[0]
        if its.dtype != mine.dtype:
            raise TypeError(f"other must have this block's dtype, {mine.dtype}, got {its.dtype}")
        if its.device != mine.device:
            raise ValueError(
                f"other must be on this block's device, {mine.device}, got {its.device}"
            )
        if own.options != theirs.options or its.shape[1:] != mine.shape[1:]:
            raise ValueError("other must have the same channels, image size, num_levels and radius")
        own.set_tensors(*map(torch.cat, zip(own.tensors, theirs.tensors, strict=True)))
        return self

    def __getitem__(self, index: Any) -> "CorrBlock":
        """Keeps only some edges in this block, and returns it."""
        tensors = self._pyramid.tensors
        kept = torch.arange(len(tensors[0]), device=tensors[0].device)[index].reshape(-1)
        self._pyramid.set_tensors(*(tensor[kept] for tensor in tensors))
        return self


class AltCorrBlock:
    """Correlations between the frames of `fmaps` (B, F, C, H, W), with no volume."""

    def __init__(self, fmaps: Tensor, num_levels: int = 4, radius: int = 3) -> None:
        self.num_levels, self.radius = num_levels, radius
        self._fmaps = _checked_maps("fmaps", fmaps)

    def __call__(self, coords: Tensor, ii: Tensor, jj: Tensor) -> Tensor:
        """As `CorrBlock`, where edge `e` pairs frames `ii[e]` and `jj[e]`."""
        # Only the frames in use are prepared, each once.
        (fmap1, firsts), (fmap2, seconds) = (
            self._frames("ii", ii, coords),
            self._frames("jj", jj, coords),
        )
        pyramid = Pyramid(fmap1, fmap2, self.radius, self.num_levels, _SCALE, store_volume=False)
        return _look_up(pyramid, coords, torch.stack([firsts, seconds], dim=1))

    def _frames(self, name: str, indices: Tensor, coords: Tensor) -> tuple[Tensor, Tensor]:
        """The maps that `indices` names, and the place of each edge's among them."""
        batch, frames = self._fmaps.shape[:2]
        if indices.shape != coords.shape[1:2]:
            raise ValueError(
                f"{name} must have shape {tuple(coords.shape[1:2])}, got {tuple(indices.shape)}"
            )
        used, places = indices.to(self._fmaps.device).unique(return_inverse=True)
        if wrong := [frame for frame in used.tolist() if not 0 <= frame < frames]:
            raise ValueError(f"{name} must lie in [0, {frames - 1}], got {wrong[0]}")
        starts = torch.arange(batch, device=used.device)[:, None] * len(used)
        return self._fmaps.index_select(1, used).flatten(0, 1), (starts + places).flatten()


def _checked_maps(name: str, maps: Tensor) -> Tensor:
    check_shape(name, maps, "B, E, C, H, W")
    return maps


def _in_one_type(fmap1: Tensor, fmap2: Tensor) -> tuple[Tensor, Tensor]:
    """DROID-SLAM's volume is a matrix product under autocast, and its video is stored in half."""
    halves, types = {torch.float16, torch.bfloat16}, {fmap1.dtype, fmap2.dtype}
    if not types <= {*halves, torch.float32}:
        return fmap1, fmap2
    if torch.is_autocast_enabled(fmap1.device.type):
        dtype = torch.get_autocast_dtype(fmap1.device.type)
    elif len(types & halves) == 1:
        [dtype] = types & halves
    else:
        return fmap1, fmap2
    return fmap1.to(dtype), fmap2.to(dtype)


def _look_up(pyramid: Pyramid, coords: Tensor, frames: Tensor | None) -> Tensor:
    check_shape("coords", coords, "B, E, H, W, 2")
    samples = pyramid.look_up(coords.detach().flatten(0, 1).permute(0, 3, 1, 2), frames)
    return samples.view(*coords.shape[:2], *samples.shape[1:])
