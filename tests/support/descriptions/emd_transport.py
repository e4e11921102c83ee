"""Certified transport between weighted clouds of any sizes."""

import math

import torch

import pointops
from support.transport_reference import assert_plan, assert_proof, cost_table, shares

from ._clouds import clouds, ragged_clouds, random_clouds, within_lengths
from ._description import Call, Description


def transport_cost(**arguments):
    """Leaves out the plan, which has no gradient and may differ between devices."""
    found = pointops.certified_transport(**arguments)
    return found.cost, found.converged


def with_weights(batch, size):
    made = clouds(batch, size)
    return made | {f"{name}_weights": 0.5 + torch.rand(made[name].shape[:2]) for name in "xy"}


def random_weights(draw, cloud):
    weights = torch.rand(cloud.shape[:2], dtype=torch.float64)
    weights = draw.choice([weights + 0.1, weights.round(), 1e-3 ** (10 * weights)])
    weights = weights.to(torch.float64 if cloud.dtype == torch.float64 else torch.float32)
    limits = torch.finfo(weights.dtype)
    draw.spoil(weights, [0, math.nan, math.inf, limits.tiny, limits.max])
    weights[:, :1] = 1  # No cloud may be without mass.
    return weights


def fuzz_certified_transport(draw):
    def check(*results):
        for pair, found in enumerate(zip(*results, strict=True)):
            in_use = {name: within_lengths(inputs, name)[pair] for name in "xy"}
            x, y = (inputs[name][pair, in_use[name]] for name in "xy")
            weights = [
                inputs[f"{name}_weights"][pair, rows] if f"{name}_weights" in inputs else None
                for name, rows in in_use.items()
            ]
            cost, bound, converged, source = found[:4]
            if not all(part is None or part.isfinite().all() for part in (x, y, *weights)):
                assert (cost.isnan(), converged, source.max()) == (True, False, -1)
            elif len(x) == 0 or len(y) == 0:
                assert (cost, bound, converged, (source == -1).all()) == (0, 0, True, True)
            else:
                masses = shares(weights[0], len(x)), shares(weights[1], len(y))
                assert_plan(found, *masses)
                assert 0 <= bound <= cost
                if draw.tame:
                    assert_proof(found, cost_table(x, y, options["squared"]), *masses)
                    assert cost <= (1 + options["tolerance"] + 1e-6) * bound
                    assert converged

    inputs = random_clouds(draw, 300)
    for name in "xy":
        if draw.chance(0.5):
            inputs[f"{name}_weights"] = random_weights(draw, inputs[name])
    options = {"squared": draw.chance(0.5), "tolerance": draw.choice([1e-3, 0.01, 0.01, 1])}
    return Call(inputs, options, check, function=pointops.certified_transport)


OPS = {
    "certified_transport": Description(
        transport_cost,
        ragged_clouds,
        fuzz_certified_transport,
        options={"tolerance": 1e-9},
        trained=("x", "y"),
        variants={
            "weighted": {
                "make": with_weights,
                "options": {"tolerance": 1e-9, "squared": False},
                "trained": ("x", "y", "x_weights", "y_weights"),
                "any_float": ("x_weights", "y_weights"),
            }
        },
    ),
}
