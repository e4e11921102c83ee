"""`SetAbstraction` and `FeaturePropagation` against their formulas in float64."""

import pytest
import torch
from support import assert_near, assert_same
from support.layers_reference import (
    TOLERANCES,
    assert_agree,
    gather,
    in_float64,
    on_rows,
    outcome,
    randomized,
)
from torch import nn

import pointops
from pointops.nn import FeaturePropagation, Points, SetAbstraction


def nearest(x, y, neighbors, radius):
    dist, idx = (x[..., None, :] - y[..., None, :, :]).square().sum(-1).topk(neighbors, -1, False)
    return dist, idx, dist < (radius or torch.inf) ** 2


def abstracted(layer, xyz, features=None):
    centres = gather(xyz, pointops.farthest_points(xyz, layer.count))
    _, idx, used = nearest(centres, xyz, layer.neighbors, layer.radius)
    rows = gather(xyz, idx) - centres[..., None, :]
    if features is not None:
        rows = torch.cat([rows, gather(features, idx)], -1)
    return on_rows(layer.mlp, rows, used).max(-2).values


def propagated(layer, xyz, coarse_xyz, coarse, skipped=None):
    dist, idx, used = nearest(xyz, coarse_xyz, layer.neighbors, layer.radius)
    weight = nn.functional.normalize(used * dist ** (-layer.power / 2), p=1, dim=-1)
    rows = (gather(coarse, idx) * weight[..., None]).sum(-2)
    rows = rows if skipped is None else torch.cat([rows, skipped], -1)
    return on_rows(layer.mlp, rows, torch.ones(xyz.shape[:-1], dtype=torch.bool))


def abstract(layer, xyz, features=None):
    return layer(Points(xyz, features)).features


def propagate(layer, xyz, coarse_xyz, coarse, skipped=None):
    return layer(Points(xyz, skipped), Points(coarse_xyz, coarse)).features


def check(layer, inputs, device, dtype, call, formula, hooked):
    if hooked:
        layer.mlp[0].register_forward_hook(lambda module, inputs, y: y + y.square())
    twin = in_float64(randomized(layer))
    inputs = [x.to(device, dtype) for x in inputs if x.numel()]
    assert_agree(layer.to(device, dtype), twin, inputs, TOLERANCES[dtype], call, formula)


each_case = pytest.mark.parametrize(
    ("channels", "radius", "training", "hooked"),
    [
        (0, 0.3, True, False),
        (5, None, True, False),
        (20, 0.3, True, False),
        (20, None, False, False),
        (20, 0.3, True, True),
    ],
)


@each_case
def test_set_abstraction_is_the_formula(device, dtype, channels, radius, training, hooked):
    layer = SetAbstraction(channels, [8, 12], count=9, neighbors=6, radius=radius).train(training)
    inputs = torch.rand(2, 40, 3), torch.randn(2, 40, channels)
    check(layer, inputs, device, dtype, abstract, abstracted, hooked)


@each_case
def test_feature_propagation_is_the_formula(device, dtype, channels, radius, training, hooked):
    layer = FeaturePropagation(7 + channels, [8, 12], radius=radius, power=1).train(training)
    xyz, coarse_xyz = torch.rand(2, 40, 3), torch.rand(2, 20, 3)
    inputs = xyz, coarse_xyz, torch.randn(2, 20, 7), torch.randn(2, 40, channels)
    check(layer, inputs, device, dtype, propagate, propagated, hooked)


def test_clouds_far_from_the_origin_keep_their_precision(device):
    layer = SetAbstraction(20, [8], count=9, neighbors=6)
    inputs = torch.rand(2, 40, 3) + 1e4, torch.randn(2, 40, 20)
    check(layer, inputs, device, torch.float32, abstract, abstracted, False)


class UNet(nn.Module):
    def __init__(self, **sampling):
        super().__init__()
        self.down = SetAbstraction(20, [8, 8], neighbors=5, radius=0.6, **sampling)
        self.lower = SetAbstraction(8, [8], neighbors=4, **sampling)
        self.up = FeaturePropagation(28, [6])

    def forward(self, points):
        return self.up(points, self.lower(self.down(points))).features


@pytest.mark.parametrize("sampling", [{"ratio": 0.5}, {"count": 8}, {}], ids=str)
def test_padded_and_packed_batches_agree(device, sampling):
    """One cloud has fewer points than `count`, and one has none. The padding holds NaN."""
    lengths = torch.tensor([30, 0, 5, 17], device=device)
    used = torch.arange(30, device=device) < lengths[:, None]
    offsets = nn.functional.pad(lengths.cumsum(0), (1, 0))

    def padded(network, xyz, features):
        parts = (
            x.new_full((4, 30, x.shape[1]), torch.nan).index_put((used,), x)
            for x in (xyz, features)
        )
        found = network(Points(*parts, lengths))
        assert not found[~used].any()
        return found[used]

    def packed(network, xyz, features):
        return network(Points(xyz, features, offsets=offsets))

    network = randomized(UNet(**sampling))
    inputs = [torch.rand(52, size, device=device).double() for size in (3, 20)]
    outcomes = [outcome(in_float64(network).to(device), call, inputs) for call in (padded, packed)]
    for first, second in zip(*outcomes, strict=True):
        assert first.isfinite().all()
        assert_near(first, second, 1e-9)


def test_one_centre_may_summarise_a_whole_cloud(device):
    layer = SetAbstraction(5, [8], count=1, neighbors=300)
    inputs = torch.rand(3, 300, 3), torch.randn(3, 300, 5)
    check(layer, inputs, device, torch.float32, abstract, abstracted, False)


def test_coordinates_may_be_wider_than_the_layer(device):
    layer, xyz = SetAbstraction(0, [8], count=9).to(device), torch.rand(2, 40, 3, device=device)
    assert_near(abstract(layer, xyz.double()), abstract(layer, xyz), 2e-5)


def test_scales_share_their_centres(device):
    points = Points(torch.rand(2, 30, 3, device=device))
    first = SetAbstraction(0, [4], count=7, radius=0.2).to(device)(points)
    wider, sampling = (
        SetAbstraction(0, [4], radius=0.5),
        SetAbstraction(0, [4], count=7, radius=0.5),
    )
    sampling.load_state_dict(wider.state_dict())
    assert_same(wider.to(device)(points, first)[:2], sampling.to(device)(points)[:2])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: SetAbstraction(2, [4])(p.xyz), TypeError, "points must be a pointops.nn.Points"),
        (
            lambda p: SetAbstraction(3, [4])(p),
            ValueError,
            "must have 3 channels of features, got 2",
        ),
        (lambda p: SetAbstraction(2, [4], dims=2)(p), ValueError, "must have 2 coordinates"),
        (lambda p: SetAbstraction(2, [4], count=2, ratio=0.5), ValueError, "not both"),
        (lambda p: SetAbstraction(2, [4], neighbors=0), ValueError, "neighbors must be at least 1"),
        (lambda p: SetAbstraction(2, [4])(Points(p.xyz[:1], p.features)), ValueError, "a row for"),
        (lambda p: FeaturePropagation(2, [4])(p, p), ValueError, "fine and coarse must have 2"),
        (lambda p: FeaturePropagation(2, [4])(p, Points(p.xyz)), ValueError, "coarse must have f"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(Points(torch.rand(2, 9, 3), torch.rand(2, 9, 2)))
