"""The approximate earth mover's distance, and its two halves."""

import torch

import pointops
from pointops.compat import emd

from ._clouds import clouds, ragged_clouds, random_clouds, random_loss_options
from ._description import Call, Description
from ._draw import never_negative


def matched_clouds(batch, size):
    made = clouds(batch, size)
    return {**made, "match": torch.rand(batch, size, made["y"].shape[1])}


def match_of_the_adapter(x, y):
    return emd.approxmatch_forward(x, y)


def fuzz_approx_match(draw):
    inputs = random_clouds(draw, 600, ragged=False)
    function = match_of_the_adapter if draw.chance(0.3) else None
    return Call(inputs, check=never_negative, function=function)


def fuzz_match_cost(draw):
    inputs = random_clouds(draw, 600, ragged=False)
    match = draw.coordinates(torch.rand(*inputs["x"].shape[:2], inputs["y"].shape[1]))
    return Call(inputs | {"match": match}, {"squared": draw.chance(0.5)})


def fuzz_approx_emd(draw):
    options = random_loss_options(draw)
    return Call(random_clouds(draw, 1100), options, never_negative)


OPS = {
    "approx_match": Description(pointops.approx_match, clouds, fuzz_approx_match, tolerance=5e-3),
    "match_cost": Description(
        pointops.match_cost, matched_clouds, fuzz_match_cost, trained=("x", "y")
    ),
    "approx_emd": Description(
        pointops.approx_emd,
        clouds,
        fuzz_approx_emd,
        trained=("x", "y"),
        tolerance=1e-4,
        grad_tolerance=5e-3,
        gradcheck=False,
        variants={
            "unsquared": {"make": ragged_clouds, "options": {"squared": False, "reduction": "none"}}
        },
    ),
}
