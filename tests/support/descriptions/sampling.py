"""Farthest-point sampling."""

import torch

import pointops
from pointops._ops.sampling import pointnet2_sample
from support import assert_same, on_a_grid

from ._clouds import pack, ragged_cloud, usable
from ._description import Call, Description
from ._draw import assert_within


def packed_cloud(batch, size):
    return pack(ragged_cloud(batch, size)) | {"start": torch.zeros(batch, dtype=torch.int64)}


def fuzz_farthest_points(draw):
    def check(dist, idx):
        if "offsets" in inputs:
            idx = torch.where(idx >= 0, idx - inputs["offsets"][:-1, None], idx)
        pickable = usable(padded, "x")
        assert_within(idx, -1, size)
        assert_same(idx >= 0, torch.arange(count) < pickable.sum(1, keepdim=True))
        for picks, allowed in zip(idx, pickable, strict=True):
            assert allowed[picks[picks >= 0]].all()
            assert len(picks[picks >= 0].unique()) == (picks >= 0).sum()
        assert (dist[:, 1:] <= dist[:, :-1]).all()
        assert not dist[idx < 0].any()

    size, dims = draw.size(9000), draw.choice([1, 2, 3, 3, 3, 4, 6, 7, 17])
    batch, count = draw.size(max(2, min(70, 9000 // max(size, 1)))), draw.size(600)
    padded = {"x": draw.points(batch, size, dims)}
    lengths = torch.full((batch,), size)
    if draw.chance(0.5):
        lengths = padded["lengths"] = draw.integers(0, size + 1, batch)
    if draw.chance(0.5):
        padded["start"] = (torch.rand(batch) * lengths).long()
    inputs = pack(padded) if draw.chance(0.35) else padded
    return Call(inputs, {"count": count, "return_dist": True}, check)


def sample_as_pointnet2(x, count, skips_origin):
    return pointnet2_sample(x, count, skips_origin).long()


def fuzz_pointnet2_sample(draw):
    size = draw.size(3000)
    options = {"count": draw.size(300), "skips_origin": draw.chance(0.5)}
    inputs = {"x": draw.points(draw.size(4), size, 3)}
    return Call(inputs, options, lambda idx: assert_within(idx, 0, max(size, 1)))


OPS = {
    "pointnet2_sample": Description(
        sample_as_pointnet2,
        lambda batch, size: {"x": on_a_grid(batch, size, 3, cells=3)},
        fuzz_pointnet2_sample,
        options={"count": 13, "skips_origin": True},
        same_on_all_devices=True,
    ),
    "farthest_points": Description(
        pointops.farthest_points,
        ragged_cloud,
        fuzz_farthest_points,
        options={"count": 13, "return_dist": True},
        same_on_all_devices=True,
        finite=False,
        variants={"packed": {"make": packed_cloud, "options": {"count": 13}, "indices": {0: "x"}}},
    ),
}
