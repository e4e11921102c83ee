"""Sparse convolution and pooling, each with the kernel map that it needs."""

from functools import partial

import torch

import pointops
from support import assert_near, assert_same
from support.sparse_reference import DenseLayer, random_coords

from ._description import Call, Description

GRID = (70_000, 6, 40)


def voxels(batch, size):
    """Some rows share a cell."""
    coords = random_coords(batch * size, (max(batch, 1), *GRID[1:]), unique=False)
    return {"features": torch.randn(batch * size, 4), "coords": coords}


def layer(batch, size, ins=4):
    return voxels(batch, size) | {"weight": torch.randn(8, 3, 3, ins), "bias": torch.randn(8)}


def convolve(features, coords, weight, bias, grid_shape=GRID, kernel_size=3, **options):
    m = pointops.kernel_map(coords, grid_shape, kernel_size, **options)
    return pointops.sparse_conv(features, weight, m, bias, allow_tf32=False)


def pool(features, coords, reduce, grid_shape=GRID, kernel_size=3, **options):
    m = pointops.kernel_map(coords, grid_shape, kernel_size, **options)
    return pointops.sparse_pool(features, m, reduce)


def down_and_up(features, coords, weight, bias):
    m = pointops.kernel_map(coords, GRID, 3, stride=2, padding=1, mode="regular")
    # The maximum is exact in every type, so the result is rounded only once.
    coarse = pointops.sparse_pool(features, m, "max")
    return pointops.sparse_conv(coarse, weight, m.inverse(), bias, allow_tf32=False)


def random_map(draw, modes=("submanifold", "regular", "transposed")):
    def sizes(*choices):
        return [draw.choice(choices) for _ in range(dims)]

    dims, mode = draw.randint(1, 3), draw.choice(modes)
    shape = [draw.size(2, 1), *sizes(5, 6, 7)]
    shape[-1] += draw.size(70 if dims < 3 else 4)
    options = {"grid_shape": shape, "mode": mode, "dilation": sizes(1, 1, 2)}
    if mode == "submanifold":
        options["kernel_size"] = sizes(1, 3, 3, 5)
    else:
        options |= {"kernel_size": sizes(1, 2, 3), "stride": sizes(1, 2, 3), "padding": sizes(0, 1)}
    coords = random_coords(draw.size(600), shape, unique=draw.chance(0.5))
    return (coords.int() if draw.chance(0.5) else coords), options


def fuzz_convolution(draw, most=140, **choices):
    def check(result):
        dense = DenseLayer(coords, **options)
        assert len(result) == len(dense.coords)
        if draw.tame:
            expected = dense(features.double(), weight.double()) + bias
            assert_near(result, expected, max(1e-5, torch.finfo(result.dtype).eps))

    coords, options = random_map(draw, **choices)
    groups = draw.choice([1, 1, 1, 2, draw.size(most, 1)])
    ins, outs = (draw.size(most // groups, 1) if groups < 3 else 1 for _ in range(2))
    features = draw.features(len(coords), groups * ins)
    weight = draw.features(groups * outs, *options["kernel_size"], ins, dtype=features.dtype)
    bias = draw.features(groups * outs, dtype=features.dtype)
    return Call(
        {"features": features, "coords": coords, "weight": weight, "bias": bias}, options, check
    )


def fuzz_pool(draw):
    def check(result):
        if draw.tame:
            expected = DenseLayer(coords, **options).pool(features.double(), reduce)
            if reduce == "max":
                assert_same(result.double(), expected)
            assert_near(result, expected, max(1e-5, torch.finfo(result.dtype).eps))

    coords, options = random_map(draw)
    features, reduce = (
        draw.features(len(coords), draw.size(70)),
        draw.choice(["max", "mean", "sum"]),
    )
    return Call({"features": features, "coords": coords}, options | {"reduce": reduce}, check)


PARAMETERS = "features", "weight", "bias"
convolution = partial(Description, trained=PARAMETERS, features=PARAMETERS, follows_autocast=True)

OPS = {
    "sparse_conv": convolution(
        convolve, layer, fuzz_convolution, variants={"groups": {"make": partial(layer, ins=1)}}
    ),
    "kernel_map": convolution(
        convolve,
        layer,
        partial(fuzz_convolution, most=4, modes=("regular", "transposed")),
        {"mode": "regular", "stride": 2, "padding": 1},
        compiles=False,
    ),
    "KernelMap": convolution(down_and_up, layer, None, compiles=False),
    "sparse_pool": Description(
        pool,
        voxels,
        fuzz_pool,
        {"reduce": "max"},
        trained=("features",),
        features=("features",),
        second_derivative=True,
    ),
}
