"""Correlation lookups for optical flow."""

from functools import partial

import torch

import pointops
from pointops.compat import droid

from ._description import Call, Description
from ._draw import FLOATS

RADII = (0, 1, 2, 3, 4, 4, 5, 9)


def coords_around(batch, height, width):
    """Coordinates in and around an image. None is whole on any level, where lookups have kinks."""
    whole = torch.randint(-2, max(height, width) + 2, (batch, 2, height, width))
    return whole + torch.rand(whole.shape) * 0.8 + 0.1


def volumes(batch, size):
    width = min(size, 300)
    return {
        "volume": torch.randn(batch, 2, width, 4, 7),
        "coords": coords_around(batch, 2, width) % 9 - 2,
    }


def maps(batch, size):
    width = min(size, 300)
    fmap1, fmap2 = torch.randn(batch, 7, 2, width), torch.randn(batch, 7, 4, width + 5)
    return {"fmap1": fmap1, "fmap2": fmap2, "coords": coords_around(batch, 2, width)}


def look_up(fmap1, fmap2, coords, radius=1, num_levels=2, store_volume=False):
    options = {"radius": radius, "num_levels": num_levels, "store_volume": store_volume}
    return pointops.CorrPyramid(fmap1, fmap2, **options)(coords)


def look_up_twice(fmap1, fmap2, coords, shift=2, **options):
    """On small maps, two lookups are enough to share their backward pass."""
    pyramid = pointops.CorrPyramid(fmap1, fmap2, **options)
    return pyramid(coords) + pyramid(coords + shift)


def look_up_between_frames(fmaps, coords, ii, jj, radius):
    return droid.AltCorrBlock(fmaps, num_levels=2, radius=radius)(coords, ii, jj)


def window_centres(draw, batch, size, reach):
    """Random coordinates, or those of a smooth flow, in which neighbouring windows overlap."""
    scattered = torch.rand(batch, 2, *size) * (reach + 8) - 4
    pixels = torch.stack(torch.meshgrid(*map(torch.arange, size), indexing="ij")).flip(0)
    return draw.coordinates(draw.choice([scattered, scattered.round(), pixels + scattered / reach]))


def check_lost_pixels(inputs, samples):
    lost = ~inputs["coords"].isfinite().all(1)
    assert samples.movedim((-2, -1), (1, 2))[lost].isnan().all()


def fuzz_corr_index(draw):
    batch, first, second = (
        draw.size(3),
        (draw.size(9), draw.size(35)),
        (draw.size(20), draw.size(35)),
    )
    inputs = {
        "volume": draw.features(batch, *first, *second),
        "coords": window_centres(draw, batch, first, max(*second, 1)),
    }
    return Call(inputs, {"radius": draw.choice(RADII)}, partial(check_lost_pixels, inputs))


def fuzz_corr_pyramid(draw):
    levels, dtype = draw.randint(1, 4), draw.choice(FLOATS)
    batch, channels, first = draw.size(3), draw.size(140), (draw.size(9), draw.size(35))
    second = [2 ** (levels - 1) + draw.size(20) for _ in range(2)]
    inputs = {
        "fmap1": draw.features(batch, channels, *first, dtype=dtype),
        "fmap2": draw.features(batch, channels, *second, dtype=dtype),
        "coords": window_centres(draw, batch, first, max(second)),
    }
    options = {"radius": draw.choice(RADII), "num_levels": levels, "store_volume": draw.chance(0.5)}
    function = draw.choice([look_up, look_up_twice])
    return Call(inputs, options, partial(check_lost_pixels, inputs), function)


def fuzz_between_frames(draw):
    frames, edges, radius = draw.size(5, 1), draw.size(6), draw.choice(RADII)
    size = 2 + draw.size(9), 2 + draw.size(20)
    inputs = {
        "fmaps": draw.features(1, frames, draw.size(70), *size),
        "coords": window_centres(draw, edges, size, max(size)).movedim(1, -1)[None].contiguous(),
        "ii": draw.integers(0, frames, edges),
        "jj": draw.integers(0, frames, edges),
    }
    return Call(inputs, {"radius": radius})


OPS = {
    "corr_index": Description(
        pointops.corr_index,
        volumes,
        fuzz_corr_index,
        options={"radius": 1},
        trained=("volume", "coords"),
        features=("volume",),
    ),
    "CorrPyramid": Description(
        look_up,
        maps,
        fuzz_corr_pyramid,
        trained=("fmap1", "fmap2", "coords"),
        features=("fmap1", "fmap2"),
        repeats_on_cuda=False,
        variants={
            "stored": {"options": {"store_volume": True}, "multiplied": ("fmap1", "fmap2")},
            # The second lookup misses the image, so that half precision has no extra sum to round.
            "twice": {
                "function": look_up_twice,
                "options": {"shift": 10_000, "radius": 2, "num_levels": 2, "store_volume": False},
            },
        },
    ),
    "AltCorrBlock": Description(
        look_up_between_frames,
        make=None,
        fuzz=fuzz_between_frames,
        trained=("fmaps",),
        repeats_on_cuda=False,
    ),
}
