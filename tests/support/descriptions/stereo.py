"""Correlation lookups along rows, for stereo."""

from functools import partial

import torch

import pointops

from ._description import Call, Description
from ._draw import FLOATS


def maps(batch, size):
    """Two maps, and coordinates that are whole on no level, since lookups have kinks there."""
    width = min(size, 300)
    whole = torch.randint(-2, width + 7, (batch, 1, 2, width))
    return {
        "fmap1": torch.randn(batch, 7, 2, width),
        "fmap2": torch.randn(batch, 7, 2, width + 5),
        "coords": whole + torch.rand(whole.shape) * 0.8 + 0.1,
    }


def look_up(fmap1, fmap2, coords, radius=1, num_levels=3, lookups=2, defers=True):
    pyramid = pointops.StereoPyramid(fmap1, fmap2, radius=radius, num_levels=num_levels)
    if not defers:  # Not by patching the module, since a test calls this from several threads.
        pyramid._shared = None
    return tuple(pyramid(coords) for _ in range(lookups))


def look_up_undeferred(fmap1, fmap2, coords, **options):
    """Looks up as compiled code does, where each lookup computes its own gradient of the volume."""
    return look_up(fmap1, fmap2, coords, defers=False, **options)


def check_lost_pixels(coords, *results):
    for samples in results:
        assert samples.movedim(1, 3)[~coords[:, 0].isfinite()].isnan().all()


def fuzz_stereo_pyramid(draw):
    levels, dtype = draw.choice([1, 2, 3, 4, 4, 6, 9]), draw.choice(FLOATS)
    rows, width = (draw.size(3), draw.size(70), draw.size(5)), draw.size(70)
    width2 = 2 ** (levels - 1) + draw.size(420)
    scattered = torch.rand(rows[0], 1, rows[2], width) * (width2 + 8) - 4
    smooth = torch.arange(width) - scattered / width2
    inputs = {
        "fmap1": draw.features(*rows, width, dtype=dtype),
        "fmap2": draw.features(*rows, width2, dtype=dtype),
        "coords": draw.coordinates(draw.choice([scattered, scattered.round(), smooth])),
    }
    options = {
        "radius": draw.choice([0, 1, 3, 4, 4, 5, 9, 20]),
        "num_levels": levels,
        "lookups": draw.randint(1, 3),
    }
    check = partial(check_lost_pixels, inputs["coords"])
    return Call(inputs, options, check, draw.choice([look_up, look_up_undeferred]))


OPS = {
    "StereoPyramid": Description(
        look_up,
        maps,
        fuzz_stereo_pyramid,
        trained=("fmap1", "fmap2", "coords"),
        features=("fmap1", "fmap2"),
        multiplied=("fmap1", "fmap2"),
        variants={"undeferred": {"function": look_up_undeferred, "compiles": False}},
    ),
}
