"""MSN's auction."""

import torch

from pointops.compat import msn
from support import on_a_grid

from ._description import Call, Description
from ._draw import assert_within


def assignment_of(xyz1, xyz2, eps, iters):
    return msn.emdFunction.apply(xyz1, xyz2, eps, iters)[1].long()


def clouds_on_a_line(batch, size):
    """Clouds whose distances, bids and prices need no rounding, so that all precisions agree."""
    axis = torch.tensor([1.0, 0, 0])
    return {name: on_a_grid(batch, size, 1, cells=64) * axis for name in ("xyz1", "xyz2")}


def fuzz_msn(draw):
    batch, size = draw.size(4), draw.size(700)
    inputs = {name: draw.points(batch, size, 3) for name in ("xyz1", "xyz2")}
    options = {"eps": draw.choice([0, 0.005, 1]), "iters": draw.size(60, 1)}
    return Call(inputs, options, lambda assignment: assert_within(assignment, -1, size))


OPS = {
    "msn": Description(
        assignment_of,
        clouds_on_a_line,
        fuzz_msn,
        options={"eps": 2**-6, "iters": 5},
        same_on_all_devices=True,
    )
}
