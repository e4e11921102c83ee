"""The ops behind `pointops.nn`. Their values, parameters and buffers are tested in tests/nn."""

from functools import partial

import torch

from pointops._ops.norm import formula, ops
from support import assert_near

from ._description import Call, Description


def parameters(x, channels):
    """A weight of both signs, and a bias."""
    steps = torch.arange(channels, device=x.device).to(torch.promote_types(x.dtype, torch.float32))
    return (steps % 3 - 0.75), (steps % 2 + 0.5)


def batch_norm(x, residual=None, used=None, *, way=ops):
    mask = None if used is None else used >= 0
    return way.batch_norm(x, *parameters(x, x.shape[-1]), residual, mask, None, None, 0.1, True)[0]


def pooled_norm(x, used, *, way=ops):
    return way.pooled_norm(x, *parameters(x, x.shape[-1]), used >= 0, None, None, None, 0.1)[0]


def edge_norm(x, idx, *, way=ops):
    return way.pooled_norm(x, *parameters(x, x.shape[-1] // 2), None, idx, None, None, 0.1)[0]


def rows(batch, size):
    x, residual = torch.randn(2, batch * size, 8)
    return {"x": x, "residual": residual, "used": torch.randint(-1, 9, (batch * size,))}


def groups(batch, size):
    return {"x": torch.randn(batch * size, 3, 4), "used": torch.randint(-1, 3, (batch * size, 3))}


def edges(batch, size):
    """Whole neighbourhoods are empty, and no point is in one twice, so that no maximum ties."""
    points = torch.arange(batch * size)[:, None]
    idx = (points + torch.tensor([1, 2, 4])) % max(batch * size, 1)
    return {"x": torch.randn(batch * size, 8), "idx": idx.masked_fill(points % 5 == 4, -1)}


def checked(draw, function, inputs):
    def check(y):
        if draw.tame and y.numel() and all(value.numel() for value in inputs.values()):
            wide = {n: v.double() if v.is_floating_point() else v for n, v in inputs.items()}
            assert_near(y, function(**wide, way=formula), max(1e-5, 4 * torch.finfo(y.dtype).eps))

    return Call(inputs, check=check)


def fuzz_rows(draw):
    x = draw.features(draw.size(3), draw.size(700), draw.size(140))
    inputs = {"x": x, "residual": draw.features(*x.shape, dtype=x.dtype)}
    if draw.chance(0.5):
        inputs["used"] = draw.integers(-1, 2, *x.shape[:-1])
    return checked(draw, batch_norm, inputs)


def fuzz_groups(draw):
    x = draw.features(draw.size(100), draw.size(40), draw.size(140))
    return checked(draw, pooled_norm, {"x": x, "used": draw.integers(-1, 2, *x.shape[:-1])})


def fuzz_edges(draw):
    x = draw.features(draw.size(3), draw.size(100), 2 * draw.size(70))
    idx = draw.integers(-1, x.shape[1], *x.shape[:2], draw.size(25))
    return checked(draw, edge_norm, {"x": x, "idx": idx})


norm = partial(Description, trained=("x",), features=("x",), second_derivative=True, wrapped=True)
with_residual = {"trained": ("x", "residual"), "features": ("x", "residual")}

OPS = {
    "batch_norm": norm(batch_norm, rows, fuzz_rows, **with_residual),
    "pooled_norm": norm(pooled_norm, groups, fuzz_groups),
    "edge_norm": norm(edge_norm, edges, fuzz_edges),
}
