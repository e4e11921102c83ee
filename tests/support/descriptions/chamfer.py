"""The Chamfer distance, and the metrics of a pair of clouds."""

from functools import partial

import pointops
from pointops import metrics

from ._clouds import (
    clouds,
    maybe_packed,
    packed_clouds,
    ragged_clouds,
    random_clouds,
    random_loss_options,
)
from ._description import Call, Description
from ._draw import never_negative
from .neighbors import check_nearest


def fuzz_chamfer_neighbors(draw):
    def check(dist1, dist2, idx1, idx2):
        check_nearest(inputs, "x", "y", dist1, idx1)
        check_nearest(inputs, "y", "x", dist2, idx2)

    inputs = maybe_packed(draw, random_clouds(draw, 9000))
    return Call(inputs, check=check)


def fuzz_chamfer_distance(draw):
    options = random_loss_options(draw) | {"bidirectional": draw.chance(0.7)}
    return Call(maybe_packed(draw, random_clouds(draw, 9000)), options, never_negative)


def fuzz_metric(draw):
    return Call(maybe_packed(draw, random_clouds(draw, 600)))


on_pairs = partial(Description, trained=("x", "y"), second_derivative=True)
metric = partial(on_pairs, fuzz=fuzz_metric, finite=False)

PACKED = {"packed": {"make": packed_clouds}}

OPS = {
    "chamfer_neighbors": on_pairs(
        pointops.chamfer_neighbors,
        ragged_clouds,
        fuzz_chamfer_neighbors,
        same_on_all_devices=True,
        variants={"packed": {"make": packed_clouds, "indices": {2: "y", 3: "x"}}},
    ),
    "chamfer_distance": on_pairs(
        pointops.chamfer_distance,
        clouds,
        fuzz_chamfer_distance,
        variants={
            "unsquared": {
                "make": ragged_clouds,
                "options": {"squared": False, "reduction": "none"},
            },
            "one way": {
                "make": ragged_clouds,
                "options": {"bidirectional": False, "reduction": "none"},
            },
            **PACKED,
        },
    ),
    "cd_l1": metric(metrics.cd_l1, ragged_clouds),
    "cd_l2": metric(metrics.cd_l2, clouds),
    "hausdorff": metric(metrics.hausdorff, ragged_clouds, variants=PACKED),
    "fscore": metric(
        metrics.fscore, ragged_clouds, options={"threshold": 0.2}, trained=(), variants=PACKED
    ),
    "density_aware_chamfer": metric(
        metrics.density_aware_chamfer, ragged_clouds, options={"alpha": 10}, variants=PACKED
    ),
}
