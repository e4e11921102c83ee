"""The correlation lookups in plain PyTorch.

Like the kernels, they gather each window's cells from a volume and interpolate between them.
`grid_sample` would round the coordinates as it normalises them, and give no NaN for infinity.
The levels are one more axis, since the exporter's time grows with the number of nodes.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d


def corr_index(volume: Tensor, coords: Tensor, radius: int) -> Tensor:
    height, width = volume.shape[3:]
    samples = _sample_2d(_widened(volume).flatten(3), coords, height, width, 1, radius)
    return samples.squeeze(3).permute(0, 3, 4, 1, 2).to(volume.dtype)


def corr_lookup(
    maps1: Tensor,
    maps2: Tensor,
    coords: Tensor,
    frames: Tensor | None,
    volume: Tensor | None,
    height2: int,
    width2: int,
    num_levels: int,
    radius: int,
    scale: float,
) -> Tensor:
    """Each lookup records the product of the maps, and the exporter merges these into one."""
    if frames is not None:
        maps1, maps2 = maps1[frames[:, 0]], maps2[frames[:, 1]]
    pixels = _widened(maps1).permute(0, 2, 3, 1, 4).flatten(3)
    cells = (pixels * scale) @ _widened(maps2).transpose(2, 3).flatten(1, 2).unsqueeze(1)
    samples = _sample_2d(cells, coords, height2, width2, num_levels, radius)
    return samples.flatten(3).permute(0, 3, 1, 2).to(maps1.dtype)


def stereo_volume(fmap1: Tensor, fmap2: Tensor, scale: float) -> Tensor:
    left, right = _widened(fmap1).permute(0, 2, 3, 1), _widened(fmap2).transpose(1, 2)
    return ((left * scale) @ right).to(fmap1.dtype)


def stereo_pool(volume: Tensor, num_levels: int) -> Tensor:
    levels = [_widened(volume)]
    for _ in range(num_levels - 1):
        levels.append(avg_pool2d(levels[-1], (1, 2)))
    return torch.cat(levels[1:], 3).to(volume.dtype) if num_levels > 1 else volume[..., :0]


def stereo_lookup(
    volume: Tensor, coords: Tensor, coarse: Tensor, num_levels: int, radius: int
) -> Tensor:
    cells = _widened(torch.cat([volume, coarse], 3) if num_levels > 1 else volume)
    columns, outside, fraction, widths = _axis(coords[:, 0], volume.shape[3], num_levels, radius)
    window = _gather(cells, columns + _starts(widths), outside)
    return _lerp(window, 4, fraction).flatten(3).permute(0, 3, 1, 2).to(volume.dtype)


def _sample_2d(
    cells: Tensor, coords: Tensor, height: int, width: int, num_levels: int, radius: int
) -> Tensor:
    """Samples (N, H1, W1, cells of all levels) into (N, H1, W1, level, x offset, y offset)."""
    columns, x_outside, x_fraction, widths = _axis(coords[:, 0], width, num_levels, radius)
    rows, y_outside, y_fraction, heights = _axis(coords[:, 1], height, num_levels, radius)
    places = columns.unsqueeze(5) + (rows * widths + _starts(heights * widths)).unsqueeze(4)
    window = _gather(cells, places, x_outside.unsqueeze(5) | y_outside.unsqueeze(4))
    return _lerp(_lerp(window, 4, x_fraction.unsqueeze(5)), 5, y_fraction.unsqueeze(5))


def _axis(at: Tensor, size: int, num_levels: int, radius: int) -> tuple[Tensor, ...]:
    """The windows around `at`, (N, H1, W1), along an axis of `size` cells.

    Returns:
        Their cells and whether each lies outside, (N, H1, W1, levels, 2r+2); the weight of a
        sample's second cell, (N, H1, W1, levels, 1); and the sizes of the levels, (levels, 1).
    """
    steps = torch.tensor([[2**level] for level in range(num_levels)], device=at.device)
    sizes = torch.div(torch.ones_like(steps) * size, steps, rounding_mode="trunc")
    at = at[..., None, None] / steps.to(at.dtype)
    whole = at.floor()
    cells = whole + torch.arange(-radius, radius + 2, device=at.device).to(at.dtype)
    outside = ~((cells >= 0) & (cells < sizes.to(at.dtype)))  # NaN counts as outside.
    return cells.masked_fill(outside, 0).long(), outside, at - whole, sizes


def _starts(sizes: Tensor) -> Tensor:
    return sizes.cumsum(0) - sizes


def _gather(cells: Tensor, places: Tensor, outside: Tensor) -> Tensor:
    return cells.gather(3, places.flatten(3)).view_as(places).masked_fill(outside, 0)


def _lerp(window: Tensor, axis: int, fraction: Tensor) -> Tensor:
    """Interpolates linearly between adjacent cells along `axis`."""
    before, fraction = (slice(None),) * axis, fraction.to(window.dtype)
    first, second = window[(*before, slice(-1))], window[(*before, slice(1, None))]
    return (1 - fraction) * first + fraction * second


def _widened(values: Tensor) -> Tensor:
    """Half precision is summed in float32."""
    return values.float() if values.dtype in (torch.float16, torch.bfloat16) else values
