"""Nearest neighbours, the Chamfer distance, and the metrics of a pair of clouds."""

from functools import partial

import torch
from support import assert_same

import pointops
from pointops import metrics

from ._clouds import clouds, ragged_clouds, random_clouds, random_loss_options, usable
from ._description import Call, Description
from ._draw import assert_within, never_negative


def check_neighbors(inputs, own, other, dist, idx, norm=2):
    assert_within(idx, -1, inputs[other].shape[1])
    targets = usable(inputs, other)
    assert_same(idx >= 0, usable(inputs, own) & targets.any(1, keepdim=True))
    pair, query = (idx >= 0).nonzero().T
    assert targets[pair, idx[pair, query]].all()
    offsets = inputs[own].to(dist)[pair, query] - inputs[other].to(dist)[pair, idx[pair, query]]
    # Near overflow, the order of rounding decides between the largest number and infinity.
    largest = torch.finfo(dist.dtype).max
    expected = offsets.abs().pow(norm).sum(-1).clamp(max=largest)
    torch.testing.assert_close(dist[pair, query].clamp(max=largest), expected)


def fuzz_nearest_neighbor(draw):
    inputs, norm = random_clouds(draw, 9000), draw.choice([1, 2])
    return Call(inputs, {"norm": norm}, partial(check_neighbors, inputs, "x", "y", norm=norm))


def fuzz_chamfer_neighbors(draw):
    def check(dist1, dist2, idx1, idx2):
        check_neighbors(inputs, "x", "y", dist1, idx1)
        check_neighbors(inputs, "y", "x", dist2, idx2)

    inputs = random_clouds(draw, 9000)
    return Call(inputs, check=check)


def fuzz_chamfer_distance(draw):
    options = random_loss_options(draw)
    return Call(random_clouds(draw, 9000), options, never_negative)


def fuzz_metric(draw):
    return Call(random_clouds(draw, 600))


on_pairs = partial(Description, trained=("x", "y"), second_derivative=True)
metric = partial(on_pairs, fuzz=fuzz_metric, finite=False)

OPS = {
    "nearest_neighbor": on_pairs(
        pointops.nearest_neighbor,
        ragged_clouds,
        fuzz_nearest_neighbor,
        same_on_all_devices=True,
        variants={"manhattan": {"make": clouds, "options": {"norm": 1}}},
    ),
    "chamfer_neighbors": on_pairs(
        pointops.chamfer_neighbors, ragged_clouds, fuzz_chamfer_neighbors, same_on_all_devices=True
    ),
    "chamfer_distance": on_pairs(
        pointops.chamfer_distance,
        clouds,
        fuzz_chamfer_distance,
        variants={
            "unsquared": {"make": ragged_clouds, "options": {"squared": False, "reduction": "none"}}
        },
    ),
    "cd_l1": metric(metrics.cd_l1, ragged_clouds),
    "cd_l2": metric(metrics.cd_l2, clouds),
    "hausdorff": metric(metrics.hausdorff, ragged_clouds),
    "fscore": metric(metrics.fscore, ragged_clouds, options={"threshold": 0.2}, trained=()),
    "density_aware_chamfer": metric(
        metrics.density_aware_chamfer, ragged_clouds, options={"alpha": 10}
    ),
}
