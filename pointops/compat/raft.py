"""The correlation blocks of RAFT, SEA-RAFT and RAFT-Stereo, and the extensions under them."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from pointops import CorrPyramid, StereoPyramid, corr_index
from pointops._ops._shared.checks import check_values
from pointops._ops._shared.clouds import widened
from pointops._ops._shared.lookup_checks import check_maps
from pointops._ops.stereo import (
    check_stereo_maps,
    stereo_lookup,
    stereo_lookup_backward,
    stereo_volume,
)
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.edges import correlate_edges, input_grads

__all__ = [
    "AlternateCorrBlock",
    "CorrBlock",
    "CorrBlock1D",
    "CorrBlockFast1D",
    "CorrSampler",
    "PytorchAlternateCorrBlock1D",
    "alt_cuda_corr_backward",
    "alt_cuda_corr_forward",
    "corr_sampler_backward",
    "corr_sampler_forward",
]


class CorrBlock:
    """The stored volume of two maps (B, C, H, W).

    SEA-RAFT passes its `args` in place of `num_levels`, with `corr_levels` and `corr_radius`.
    """

    def __init__(
        self, fmap1: Tensor, fmap2: Tensor, num_levels: Any = 4, radius: int = 4, args: Any = None
    ) -> None:
        self.args = num_levels if hasattr(num_levels, "corr_levels") else args
        if self.args is not None:
            num_levels, radius = self.args.corr_levels, self.args.corr_radius
        self.num_levels, self.radius = num_levels, radius
        self._maps = fmap1, fmap2
        self._pyramid = CorrPyramid(
            fmap1, fmap2, radius=radius, num_levels=num_levels, store_volume=True
        )

    def __call__(self, coords: Tensor, dilation: Tensor | None = None) -> Tensor:
        """float32 (B, levels * (2r+1)², H, W) for `coords` (B, 2, H, W)."""
        if dilation is not None:
            _check_undilated(dilation)
        if "corr_pyramid" not in vars(self):
            return self._pyramid(coords).float()
        # Whoever has read or set the levels may have edited them.
        pixels = coords.shape[0], *coords.shape[2:]
        windows = [
            corr_index(level[:, 0].unflatten(0, pixels), coords / 2**number, self.radius)
            for number, level in enumerate(self.corr_pyramid[: self.num_levels])
        ]
        return torch.cat([window.flatten(1, 2).float() for window in windows], 1)

    @cached_property
    def corr_pyramid(self) -> list[Tensor]:
        """Each level as (B * H * W, 1, H2, W2), made when first read. Lookups then use it."""
        levels = [self.corr(*self._maps).flatten(0, 2)]
        for _ in range(self.num_levels - 1):
            levels.append(avg_pool2d(levels[-1], 2))
        return levels

    @staticmethod
    def corr(fmap1: Tensor, fmap2: Tensor, num_head: int = 1) -> Tensor:
        """(B, H, W, num_head, H2, W2): each head takes its share of the channels."""
        heads = (fmap.unflatten(1, (num_head, -1)) for fmap in (fmap1, fmap2))
        volume: Tensor = torch.einsum("bnchw,bncyx->bhwnyx", *heads) * fmap1.shape[1] ** -0.5
        return volume.contiguous()


def _check_undilated(dilation: Tensor) -> None:
    check_shape("dilation", dilation, "B, 1, H, W")
    check_values(
        dilation == 1, "dilation must be None or all ones: pointops has no dilated windows"
    )


class AlternateCorrBlock:
    """As `CorrBlock`, with no volume, and no gradient for the coordinates."""

    def __init__(self, fmap1: Tensor, fmap2: Tensor, num_levels: int = 4, radius: int = 4) -> None:
        self.num_levels, self.radius = num_levels, radius
        self._pyramid = CorrPyramid(fmap1, fmap2, radius=radius, num_levels=num_levels)

    def __call__(self, coords: Tensor) -> Tensor:
        check_shape("coords", coords, "B, 2, H, W")
        return self._pyramid(coords.detach()).float()


class _StereoBlock:
    def __init__(self, fmap1: Tensor, fmap2: Tensor, num_levels: int = 4, radius: int = 4) -> None:
        self.num_levels, self.radius = num_levels, radius
        self._pyramid = StereoPyramid(fmap1, fmap2, radius=radius, num_levels=num_levels)

    @staticmethod
    def corr(fmap1: Tensor, fmap2: Tensor) -> Tensor:
        """(B, H, W1, 1, W2)."""
        check_maps(fmap1, fmap2)
        volume: Tensor = stereo_volume(fmap1, fmap2, max(fmap1.shape[1], 1) ** -0.5)
        return volume.unsqueeze(3)


def _x_of(coords: Tensor) -> Tensor:
    check_shape("coords", coords, "B, axes, H, W")
    return coords[:, :1]


class CorrBlock1D(_StereoBlock):
    """The stored correlations of each row of two maps (B, C, H, W)."""

    def __call__(self, coords: Tensor) -> Tensor:
        """float32 (B, levels * (2r+1), H, W) for `coords` (B, 2, H, W), whose y is ignored."""
        return self._pyramid(_x_of(coords)).float()


class CorrBlockFast1D(_StereoBlock):
    """As `CorrBlock1D`, in the maps' type, and with no gradient for the coordinates."""

    def __call__(self, coords: Tensor) -> Tensor:
        return self._pyramid(_x_of(coords).detach())


class PytorchAlternateCorrBlock1D:
    """As `CorrBlock1D`, with no volume. It samples the second map at y, not on the pixel's row."""

    def __init__(self, fmap1: Tensor, fmap2: Tensor, num_levels: int = 4, radius: int = 4) -> None:
        check_stereo_maps(fmap1, fmap2, radius, num_levels)
        self.num_levels, self.radius = num_levels, radius
        self.fmap1, self.fmap2 = fmap1, fmap2

    def __call__(self, coords: Tensor) -> Tensor:
        check_shape("coords", coords, "B, 2, H, W")
        x, y = coords.split(1, dim=1)
        fmap2, rows = self.fmap2, []
        for level in range(self.num_levels):
            fmap2 = avg_pool2d(fmap2, (1, 2)) if level else fmap2
            # Built for each call, since this block is chosen to save memory.
            pyramid = CorrPyramid(self.fmap1, fmap2, radius=self.radius, num_levels=1)
            windows = pyramid(torch.cat([x / 2**level, y], dim=1))
            rows.append(windows[:, self.radius :: 2 * self.radius + 1])  # Their middle rows.
        return torch.cat(rows, dim=1).float()


class CorrSampler:
    @staticmethod
    def apply(volume: Tensor, coords: Tensor, radius: int) -> Tensor:
        """(B, 2r+1, H, W1) from a volume (B, H, W1, W2). The coordinates get no gradient."""
        check_shape("volume", volume, "B, H, W1, W2")
        [x] = widened(_x_of(coords).detach())
        samples: Tensor = stereo_lookup(volume, x, volume.detach()[..., :0], 1, radius)
        return samples


@torch.no_grad()
def corr_sampler_forward(volume: Tensor, coords: Tensor, radius: int) -> list[Tensor]:
    return [CorrSampler.apply(volume, coords, radius)]


@torch.no_grad()
def corr_sampler_backward(
    volume: Tensor, coords: Tensor, corr_grad: Tensor, radius: int
) -> list[Tensor]:
    check_shape("volume", volume, "B, H, W1, W2")
    batch, height, width, width2 = volume.shape
    check_shape("corr_grad", corr_grad, f"{batch}, samples, {height}, {width}")
    return [stereo_lookup_backward(corr_grad, *widened(_x_of(coords)), width2, 1, radius)]


def _alt_corr(fmap1: Tensor, fmap2: Tensor, coords: Tensor, radius: int) -> Tensor:
    check_shape("fmap1", fmap1, "B, H, W, C")
    batch, height, width, channels = fmap1.shape
    check_shape("fmap2", fmap2, f"{batch}, H, W, {channels}")
    check_shape("coords", coords, f"{batch}, N, {height}, {width}, 2")
    first, second = (fmap.movedim(3, 1)[:, None] for fmap in (fmap1, fmap2))
    frames = coords.new_zeros(coords.shape[1], dtype=torch.int64)
    samples = correlate_edges(first, second, coords.movedim(4, 2), frames, frames, radius, 1.0)
    return samples.flatten(2, 3)


@torch.no_grad()
def alt_cuda_corr_forward(
    fmap1: Tensor, fmap2: Tensor, coords: Tensor, radius: int
) -> list[Tensor]:
    """Unscaled (B, N, (2r+1)², H, W), for maps (B, H, W, C) and `coords` (B, N, H, W, 2)."""
    return [_alt_corr(fmap1, fmap2, coords, radius)]


def alt_cuda_corr_backward(
    fmap1: Tensor, fmap2: Tensor, coords: Tensor, corr_grad: Tensor, radius: int
) -> list[Tensor]:
    """The gradients of both maps, and zeros for the coordinates."""
    grads = input_grads(
        lambda first, second: _alt_corr(first, second, coords, radius), corr_grad, fmap1, fmap2
    )
    return [*(grad.contiguous() for grad in grads), torch.zeros_like(coords)]
