"""One level of correlations along the edges of a frame graph, as compiled extensions offer it."""

from collections.abc import Callable

import torch
from torch import Tensor

from pointops._ops._shared.lookup_checks import check_maps
from pointops._ops.correlation import Pyramid
from pointops.compat._shared.checks import check_shape

__all__ = ["correlate_edges", "input_grads"]


def correlate_edges(
    fmap1: Tensor, fmap2: Tensor, coords: Tensor, ii: Tensor, jj: Tensor, radius: int, scale: float
) -> Tensor:
    """Edge `e` looks the pixels of `fmap1[:, ii[e]]` up in `fmap2[:, jj[e]]`.

    Args:
        fmap1: (B, F1, C, H1, W1).
        fmap2: (B, F2, C, H2, W2).
        coords: (B, E, 2, H1, W1). They get no gradient.

    Returns:
        (B, E, 2r+1, 2r+1, H1, W1), with the x offset as the slow axis.
    """
    check_shape("fmap1", fmap1, "B, F, C, H, W")
    batch, _, channels, height, width = fmap1.shape
    check_shape("fmap2", fmap2, f"{batch}, F, {channels}, H, W")
    check_shape("coords", coords, f"{batch}, E, 2, {height}, {width}")
    check_maps(fmap1[:0].flatten(0, 1), fmap2[:0].flatten(0, 1))  # Their batches may differ.
    edges = coords.shape[1]
    first, firsts = _frames("ii", fmap1, ii, edges)
    second, seconds = _frames("jj", fmap2, jj, edges)
    pyramid = Pyramid(first, second, radius, 1, scale, store_volume=False)
    samples = pyramid.look_up(coords.detach().flatten(0, 1), torch.stack([firsts, seconds], dim=1))
    return samples.view(batch, edges, 2 * radius + 1, 2 * radius + 1, height, width)


def _frames(name: str, maps: Tensor, indices: Tensor, edges: int) -> tuple[Tensor, Tensor]:
    """The maps that the kernel needs, and each edge's index among them, (B * E,)."""
    check_shape(name, indices, str(edges))
    if indices.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} must be torch.int32 or torch.int64, got {indices.dtype}")
    batch, frames = maps.shape[:2]
    # On CUDA, index_select checks the range with a device assertion.
    if indices.is_cpu and len(wrong := indices[(indices < 0) | (indices >= frames)]):
        raise ValueError(f"{name} must lie in [0, {frames - 1}], got {wrong[0].item()}")
    indices = indices.to(maps.device)
    if edges < frames:  # In a long video, only the frames that the edges use are copied.
        places = torch.arange(batch * edges, device=maps.device)
        return maps.index_select(1, indices).flatten(0, 1), places
    places = torch.arange(batch * frames, device=maps.device).view(batch, frames)
    return maps.flatten(0, 1), places.index_select(1, indices).flatten()


def input_grads(function: Callable[..., Tensor], grad: Tensor, *inputs: Tensor) -> list[Tensor]:
    """An extension's `backward`, which is handed the inputs again rather than a graph."""
    with torch.enable_grad():
        tracked = [value.detach().requires_grad_() for value in inputs]
        result = function(*tracked)
        check_shape("the gradient", grad, ", ".join(map(str, result.shape)))
        return list(torch.autograd.grad(result, tracked, grad))
