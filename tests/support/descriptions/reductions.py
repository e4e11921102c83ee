"""Sums, means, extremes and softmaxes over groups of rows."""

from functools import partial

import torch

import pointops
from support import assert_near, assert_same
from support import reductions_reference as reference

from ._description import Call, Description
from .grouping import groups, plain_group, random_groups

REDUCTIONS = ("sum", "mean", "max", "min")


def indexed_rows(batch, size):
    total = batch * size
    return {"features": torch.randn(total, 4), "index": torch.randint(-1, 5, (total,))}


def runs_of_rows(batch, size):
    offsets = torch.arange(batch + 1) * size
    offsets[1:-1:2] -= size // 2
    return {"features": torch.randn(batch * size, 4), "offsets": offsets}


def random_rows(draw):
    row_shape = draw.choice([(), (draw.size(140),), (draw.size(140),), (draw.size(3), 4)])
    return draw.features(draw.size(2500), *row_shape)


def random_index(draw):
    features, size = random_rows(draw), draw.size(70)
    index = draw.integers(-1, size, len(features))
    return {"features": features, "index": index}, {"size": size}, reference.by_index(index, size)


def random_offsets(draw):
    features = random_rows(draw)
    offsets = draw.integers(0, len(features) + 1, draw.size(70) + 2).sort().values
    offsets[0], offsets[-1] = 0, len(features)
    return {"features": features, "offsets": offsets}, {}, reference.by_offsets(offsets)


def tolerance_of(result):
    return max(1e-5, torch.finfo(result.dtype).eps)


def fuzz_reduction(random_inputs, draw):
    def check(values, rows=None):
        expected, winners = reference.reduce_groups(inputs["features"].double(), listed, reduce)
        if rows is not None:
            assert_same((values.double(), rows), (expected, winners))
        elif draw.tame:
            assert_near(values, expected, tolerance_of(values))

    inputs, options, listed = random_inputs(draw)
    reduce = draw.choice(REDUCTIONS)
    options |= {"reduce": reduce, "return_index": reduce in ("max", "min")}
    return Call(inputs, options, check)


def fuzz_softmax(random_inputs, draw):
    def check(shares):
        expected = reference.softmax_groups(inputs["features"].double(), listed)
        assert_near(shares, expected, tolerance_of(shares))

    inputs, options, listed = random_inputs(draw)
    return Call(inputs, options, check)


def fuzz_group_reduce(draw):
    def check(values):
        used = (inputs["idx"] >= 0)[..., None]
        terms = plain_group(**inputs).double()
        if reduce in ("max", "min") and used.shape[-2]:
            sign = 1 if reduce == "max" else -1
            extreme = sign * (sign * terms).masked_fill(~used, -torch.inf).amax(-2)
            assert_same(values.double(), extreme.masked_fill(~used.any(-2), 0))
        elif draw.tame:
            counts = used.sum(-2).clamp(min=1) if reduce == "mean" else 1
            assert_near(values, terms.sum(-2) / counts, tolerance_of(values))

    inputs, reduce = random_groups(draw), draw.choice(REDUCTIONS)
    return Call(inputs, {"reduce": reduce}, check)


describe = partial(
    Description,
    trained=("features",),
    features=("features",),
    any_rank=("features",),
    second_derivative=True,
)
extreme = {"reduce": "max", "return_index": True}

OPS = {
    "group_reduce": describe(
        pointops.group_reduce,
        groups,
        fuzz_group_reduce,
        extreme,
        variants={"mean": {"options": {"reduce": "mean"}, "integers": ()}},
        any_rank=("idx",),
        integers=("features",),
    ),
    "scatter_reduce": describe(
        pointops.scatter_reduce,
        indexed_rows,
        partial(fuzz_reduction, random_index),
        {"size": 6, "reduce": "mean"},
    ),
    "segment_reduce": describe(
        pointops.segment_reduce,
        runs_of_rows,
        partial(fuzz_reduction, random_offsets),
        extreme,
        integers=("features",),
    ),
    "scatter_softmax": describe(
        pointops.scatter_softmax, indexed_rows, partial(fuzz_softmax, random_index), {"size": 6}
    ),
    "segment_softmax": describe(
        pointops.segment_softmax, runs_of_rows, partial(fuzz_softmax, random_offsets)
    ),
}
