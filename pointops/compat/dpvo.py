"""DPVO's `altcorr`, and the extension `cuda_corr` under it."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pointops._dispatch.arguments import check_type
from pointops._ops._shared.lookup_checks import check_window
from pointops.compat._shared.checks import check_shape
from pointops.compat._shared.edges import correlate_edges, input_grads

__all__ = [
    "corr",
    "corr_backward",
    "corr_forward",
    "patchify",
    "patchify_backward",
    "patchify_forward",
]

_FAR_OUTSIDE = -6e4  # Beyond any window's reach, and still a float16.


def corr(
    fmap1: Tensor,
    fmap2: Tensor,
    coords: Tensor,
    ii: Tensor,
    jj: Tensor,
    radius: int = 1,
    dropout: float = 1,
) -> Tensor:
    """Unscaled correlations of patch `ii[e]` with windows of frame `jj[e]`.

    Args:
        fmap1: (B, K, C, P, P): the patches.
        fmap2: (B, F, C, H, W): the frames.
        coords: (B, E, 2, P, P), x then y. They get no gradient.
        dropout: The share of the edges that the backward pass keeps, without rescaling.

    Returns:
        (B, E, 2r+1, 2r+1, P, P), with the x offset as the slow axis.
    """
    check_type("dropout", dropout, "float")
    samples: Tensor = _Corr.apply(fmap1, fmap2, coords, ii, jj, radius, dropout)
    return samples


class _Corr(torch.autograd.Function):
    """Saves the caller's maps, where autograd would keep a rearranged copy for every call."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        *tensors, ctx.radius, ctx.dropout = inputs
        [samples] = corr_forward(*inputs[:-1])
        ctx.save_for_backward(*tensors)
        return samples.detach()  # Not as a view, which could not be edited in place.

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        fmap1, fmap2, coords, ii, jj = ctx.saved_tensors
        if ctx.dropout < 1:
            # The kernel skips windows outside the frame. Indexing would wait for the GPU.
            kept = torch.rand(len(ii), device=coords.device) < ctx.dropout
            coords = coords.where(kept[:, None, None, None], _FAR_OUTSIDE)
        return *corr_backward(fmap1, fmap2, coords, ii, jj, grad, ctx.radius), *[None] * 5


def patchify(net: Tensor, coords: Tensor, radius: int, mode: str = "bilinear") -> Tensor:
    """Windows of `net` (B, C, H, W) around `coords` (B, M, 2), with zeros outside.

    Returns:
        (B, M, C, 2r+1, 2r+1), with y as the slow axis. Any other `mode` gives the (2r+2)² pixels
        that these samples lie between.
    """
    if mode != "bilinear":
        return _windows(net, coords, radius)
    check_type("coords", coords, "Tensor")
    # A non-finite coordinate has NaN weights. Inside the image, they reach the gradient too.
    pixels = _windows(net, coords.where(coords.isfinite().all(-1, keepdim=True), 0), radius)
    dtype = torch.promote_types(net.dtype, coords.dtype)
    pixels = pixels.to(dtype)
    fx, fy = (coords - coords.floor()).to(dtype)[:, :, None, None, None].unbind(5)
    rows = torch.lerp(pixels[..., :-1], pixels[..., 1:], fx)
    return torch.lerp(rows[..., :-1, :], rows[..., 1:, :], fy).contiguous()


def _windows(net: Tensor, coords: Tensor, radius: int) -> Tensor:
    check_shape("net", net, "B, C, H, W")
    batch, channels, height, width = net.shape
    check_shape("coords", coords, f"{batch}, M, 2")
    check_window(radius)
    steps = torch.arange(-radius, radius + 2, device=net.device)
    corners = coords.detach().floor().float().nan_to_num(_FAR_OUTSIDE).clamp(-(2**30), 2**30).long()
    x, y = corners[..., 0, None, None] + steps, corners[..., 1, None, None] + steps[:, None]
    outside = (x < 0) | (x >= width) | (y < 0) | (y >= height)
    places = (y * width + x).masked_fill(outside, 0)
    # `group` would need the whole map transposed, and the patches are a small part of it.
    pixels = net.flatten(2).gather(2, places.flatten(1)[:, None].expand(-1, channels, -1))
    pixels = pixels.view(batch, channels, *places.shape[1:]).transpose(1, 2)
    return pixels.masked_fill(outside[:, :, None], 0).contiguous()


@torch.no_grad()
def corr_forward(
    fmap1: Tensor, fmap2: Tensor, coords: Tensor, ii: Tensor, jj: Tensor, radius: int
) -> list[Tensor]:
    """`cuda_corr.forward`."""
    return [correlate_edges(fmap1, fmap2, coords, ii, jj, radius, 1.0)]


def corr_backward(
    fmap1: Tensor,
    fmap2: Tensor,
    coords: Tensor,
    ii: Tensor,
    jj: Tensor,
    corr_grad: Tensor,
    radius: int,
) -> list[Tensor]:
    """`cuda_corr.backward`: the gradients of both maps."""

    def forward(fmap1: Tensor, fmap2: Tensor) -> Tensor:
        return correlate_edges(fmap1, fmap2, coords, ii, jj, radius, 1.0)

    return input_grads(forward, corr_grad, fmap1, fmap2)


@torch.no_grad()
def patchify_forward(net: Tensor, coords: Tensor, radius: int) -> list[Tensor]:
    return [_windows(net, coords, radius)]


def patchify_backward(net: Tensor, coords: Tensor, gradient: Tensor, radius: int) -> list[Tensor]:
    return input_grads(lambda net: _windows(net, coords, radius), gradient, net)
