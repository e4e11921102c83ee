"""The earth mover's distance with a proof of its accuracy."""

import torch

import pointops

from ._clouds import random_loss_options
from ._description import Call, Description
from ._draw import assert_within, never_negative


def sheared_lattices(batch, size):
    """Several points share a nearest neighbour, yet the best matching wins by a wide margin."""
    cells = torch.arange(size)
    x = torch.stack([cells % 7, cells // 7 % 7, cells // 49], 1) + 0.05 * torch.rand(batch, size, 3)
    y = x + 0.05 * torch.rand(batch, size, 3)
    y[..., 0] += 0.7 * (-1) ** (cells // 7) * (cells % 7 < 6)
    return {"x": x, "y": y.flip(1)}


def ragged_twins(batch, size):
    x = sheared_lattices(batch, size)["x"]
    lengths = torch.randint(size // 2, size + 1, (batch,))
    return {"x": x, "y": x + 0.1 + 0.1 * torch.rand_like(x), "lengths": lengths}


def match_without_bound(x, y, tolerance):
    """Leaves out the lower bound, which varies but has no gradient, and so would fail gradcheck."""
    found = pointops.certified_match(x, y, tolerance=tolerance)
    return found.cost, found.assignment, found.converged


def random_equal_clouds(draw, most):
    batch, size, dims = draw.size(4), draw.size(most), draw.choice([1, 2, 3, 3, 3, 4, 5, 9])
    inputs = {name: draw.points(batch, size, dims) for name in "xy"}
    return inputs | ({"lengths": draw.integers(0, size + 1, batch)} if draw.chance(0.4) else {})


def fuzz_certified_match(draw):
    def check(cost, lower_bound, assignment, converged):
        x, y = inputs["x"], inputs["y"]
        for pair, length in enumerate(inputs.get("lengths", [x.shape[1]] * len(x))):
            assert_within(assignment[pair], -1, length)
            assert (assignment[pair, length:] == -1).all()
            if x[pair, :length].isfinite().all() and y[pair, :length].isfinite().all():
                assert assignment[pair, :length].sort().values.tolist() == list(range(length))
            else:
                assert cost[pair].isnan()
        assert not (lower_bound > cost * (1 + 1e-5)).any()
        assert (cost <= (1 + tolerance + 1e-5) * lower_bound)[converged].all()
        assert converged.all() or not draw.tame

    inputs, tolerance = random_equal_clouds(draw, 1100), draw.choice([1e-4, 0.01, 0.01, 1])
    options = {"squared": draw.chance(0.5), "tolerance": tolerance}
    return Call(inputs, options, check, function=pointops.certified_match)


def fuzz_certified_emd(draw):
    options = random_loss_options(draw)
    return Call(random_equal_clouds(draw, 300), options, never_negative)


OPS = {
    "certified_match": Description(
        match_without_bound,
        sheared_lattices,
        fuzz_certified_match,
        options={"tolerance": 4e-6},
        trained=("x", "y"),
    ),
    "certified_emd": Description(
        pointops.certified_emd,
        ragged_twins,
        fuzz_certified_emd,
        options={"squared": False},
        trained=("x", "y"),
    ),
}
