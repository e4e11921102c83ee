"""The correlation interfaces of DROID-SLAM. Coordinates get no gradient, as there."""

from typing import Any

import torch
from torch import Tensor

from pointops import corr_index
from pointops._clouds import widened
from pointops._correlation import Pyramid, check_maps, corr_index_backward_op

__all__ = ["AltCorrBlock", "CorrBlock", "CorrSampler", "corr_index_backward", "corr_index_forward"]

_SCALE = 1 / 16


@torch.no_grad()
def corr_index_forward(volume: Tensor, coords: Tensor, radius: int) -> list[Tensor]:
    return [corr_index(volume, coords, radius)]


@torch.no_grad()
def corr_index_backward(
    volume: Tensor, coords: Tensor, corr_grad: Tensor, radius: int
) -> list[Tensor]:
    return [corr_index_backward_op(corr_grad, volume, *widened(coords), radius)]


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
        check_maps(first, second)
        self._pyramid = Pyramid(first, second, radius, num_levels, _SCALE, store_volume=True)

    def __call__(self, coords: Tensor) -> Tensor:
        """(B, E, levels * (2r+1)², H, W) for `coords` (B, E, H, W, 2)."""
        return _look_up(self._pyramid, coords, None)

    def cat(self, other: "CorrBlock") -> "CorrBlock":
        """Appends the edges of `other` to this block, and returns it."""
        own, theirs = self._pyramid, other._pyramid
        if own.options != theirs.options:
            raise ValueError("other must have the same image size, num_levels and radius")
        own.tensors = [torch.cat(both) for both in zip(own.tensors, theirs.tensors, strict=True)]
        return self

    def __getitem__(self, index: Any) -> "CorrBlock":
        """Keeps only some edges in this block, and returns it."""
        tensors = self._pyramid.tensors
        kept = torch.arange(len(tensors[0]), device=tensors[0].device)[index].reshape(-1)
        self._pyramid.tensors = [tensor[kept] for tensor in tensors]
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
    if maps.dim() != 5:
        raise ValueError(f"{name} must have shape (B, E, C, H, W), got {tuple(maps.shape)}")
    return maps


def _look_up(pyramid: Pyramid, coords: Tensor, frames: Tensor | None) -> Tensor:
    if coords.dim() != 5 or coords.shape[4] != 2:
        raise ValueError(f"coords must have shape (B, E, H, W, 2), got {tuple(coords.shape)}")
    samples = pyramid.look_up(coords.detach().flatten(0, 1).permute(0, 3, 1, 2), frames)
    return samples.view(*coords.shape[:2], *samples.shape[1:])
