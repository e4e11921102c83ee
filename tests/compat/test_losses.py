from types import SimpleNamespace

import pytest
import torch
from support import assert_near, assert_same, example_pair, random_pair, reference

import pointops
from pointops.compat import chamfer, emd, pytorch3d
from pointops.compat._shared import chamfer_extension as _chamfer_extension

EMD_CASES = ["emd_64_64", "emd_100_37", "emd_37_100", "emd_96_48", "emd_1_5", "emd_65_65"]


@pytest.mark.parametrize("case", ["chamfer_3d", "chamfer_4d", "chamfer_ties"])
def test_chamfer_equals_the_original(upstream, case):
    old = upstream(case)
    x, y = old["xyz1"].requires_grad_(), old["xyz2"].requires_grad_()
    module = getattr(chamfer, f"chamfer_{x.shape[2]}DDist")()
    dist1, dist2, idx1, idx2 = module(input1=x, input2=y)
    assert_same((idx1, idx2), (old["idx1"], old["idx2"]))
    torch.testing.assert_close((dist1, dist2), (old["dist1"], old["dist2"]), rtol=1e-6, atol=0)
    torch.autograd.backward((dist1, dist2), (old["grad_dist1"], old["grad_dist2"]))
    assert_near(x.grad, old["grad1"], 1e-6)
    assert_near(y.grad, old["grad2"], 1e-6)


@pytest.mark.parametrize("dims", range(2, 7))
def test_each_chamfer_module_takes_its_own_dimension(dims):
    module = getattr(chamfer, f"chamfer_{dims}DDist")()
    x, y = random_pair(1, 9, 8, dims)
    assert module(x, y)[2].tolist() == [reference.nearest_neighbor(x[0], y[0])[1].tolist()]
    with pytest.raises(ValueError, match=rf"input2 must have shape \(B, N, {dims}\).*transpose"):
        module(x, y.mT)


def test_fscore_thresholds_squared_distances():
    dist1, dist2, _, _ = chamfer.chamfer_3DDist()(*example_pair())
    assert [v.item() for v in chamfer.fscore(dist1, dist2, 9)] == pytest.approx([0.8, 1, 2 / 3])
    assert [v.item() for v in chamfer.fscore(dist1 + 1, dist2 + 1)] == [0, 0, 0]


@pytest.mark.parametrize("fills", [False, True])
def test_the_chamfer_extension_equals_the_original(upstream, fills):
    old = upstream("chamfer_3d")
    clouds, upstream_grads = [old["xyz1"], old["xyz2"]], [old["grad_dist1"], old["grad_dist2"]]
    expected = [old[name] for name in ("dist1", "dist2", "idx1", "idx2")]
    if fills:
        found, grads = ([torch.zeros_like(t) for t in tensors] for tensors in (expected, clouds))
        assert _chamfer_extension.forward(*clouds, *found) == 1
        assert _chamfer_extension.backward(*clouds, *grads, *upstream_grads, *found[2:]) == 1
    else:
        found = _chamfer_extension.forward(*clouds)
        grads = _chamfer_extension.backward(*clouds, *found[2:], *upstream_grads)
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=0)
    assert_near(grads[0], old["grad1"], 1e-6)
    assert_near(grads[1], old["grad2"], 1e-6)


def test_the_chamfer_extension_refuses_wrong_outputs():
    x, y = example_pair()
    with pytest.raises(TypeError, match="forward takes 2 or 6 tensors"):
        _chamfer_extension.forward(x, y, x)
    with pytest.raises(TypeError, match="backward takes 6 or 8 tensors"):
        _chamfer_extension.backward(x, y, x)
    with pytest.raises(ValueError, match=r"dist1 must have shape \(1, 2\)"):
        _chamfer_extension.forward(x, y, x, x, x, x)


@pytest.mark.parametrize(
    ("loss", "expected", "without_zeros"),
    [
        (chamfer.ChamferDistanceL2, [1 / 2 + 29 / 3], [4 + 29 / 2]),
        (chamfer.ChamferDistanceL2_split, [1 / 2, 29 / 3], [4, 29 / 2]),
        (chamfer.ChamferDistanceL1, [(1 / 2 + 7 / 3) / 2], [(2 + 7 / 2) / 2]),
        (chamfer.ChamferDistanceL1_PM, [1 / 2], [2]),
    ],
)
def test_pointrs_losses(device, loss, expected, without_zeros):
    def values(module, *clouds):
        result = module(*clouds)
        return torch.stack(result if isinstance(result, tuple) else [result])

    x, y = (cloud.requires_grad_() for cloud in example_pair(device))
    assert values(loss(), x, y).tolist() == pytest.approx(expected)
    assert values(loss(ignore_zeros=True), x, y).tolist() == pytest.approx(without_zeros)
    padded = [torch.nn.functional.pad(cloud, (0, 0, 0, 2)) for cloud in (x, y)]
    # The coordinates of this point sum to 0, but it is no padding.
    points = padded[0].detach().clone(), padded[1].detach().clone()
    points[0][0, 0] = points[1][0, 0] = x.new_tensor([0.5, -0.5, 0])
    alone = values(loss(), points[0][:, :2], points[1][:, :3])
    both = values(loss(ignore_zeros=True), *map(torch.cat, zip(padded, points, strict=True)))
    assert both.tolist() == pytest.approx(((x.new_tensor(without_zeros) + alone) / 2).tolist())
    (grad,) = torch.autograd.grad(values(loss(), x, y).sum(), x)
    assert grad[0, 0].tolist() == [0, 0, 0]  # At distance 0.
    assert grad[0, 1].norm() > 0


@pytest.mark.parametrize("case", EMD_CASES)
def test_the_cost_of_a_match_equals_the_original(upstream, case):
    old = upstream(case)
    x, y = old["xyz1"], old["xyz2"]
    assert_near(emd.matchcost_forward(x, y, old["match"]), old["cost"], 1e-5)
    grad1, grad2 = emd.matchcost_backward(old["grad_cost"], x, y, old["match"])
    assert_near(grad1, old["grad1"], 1e-5)
    assert_near(grad2, old["grad2"], 1e-5)


@pytest.mark.parametrize("case", ["emd_64_64", "emd_96_48", "emd_1_5", "emd_65_65"])
def test_emd_equals_the_original_where_sizes_divide(upstream, case):
    old = upstream(case)
    x, y = old["xyz1"], old["xyz2"]
    assert_near(emd.approxmatch_forward(x, y), old["match"], 5e-3)
    cost = emd.earth_mover_distance(x.requires_grad_().mT, y.requires_grad_().mT)
    cost.backward(old["grad_cost"])
    assert_near(cost, old["cost"], 1e-4)
    assert_near(x.grad, old["grad1"], 5e-3)
    assert_near(y.grad, old["grad2"], 5e-3)
    normalized = emd.earth_mover_distance(x, y, transpose=False, normalize=True)
    assert_near(normalized, old["cost"] / x.shape[1], 1e-4)


@pytest.mark.parametrize("case", ["emd_64_64", "emd_96_48", "emd_1_5"])
def test_the_native_emd_equals_the_original_at_unit_size(upstream, case):
    old = upstream(case)
    assert_near(pointops.approx_match(old["xyz1"], old["xyz2"]), old["match"].mT, 5e-3)
    loss = pointops.approx_emd(old["xyz1"], old["xyz2"], reduction="none")
    assert_near(loss * max(old["match"].shape[1:]), old["cost"], 1e-4)


def test_emd_moves_all_the_mass_and_adds_a_batch_axis():
    x, y = random_pair(1, 100, 37)
    assert emd.approxmatch_forward(x, y).sum().item() == pytest.approx(100, rel=1e-4)
    assert_same(emd.earth_mover_distance(x[0].T, y[0].T), emd.earth_mover_distance(x, y, False))
    with pytest.raises(ValueError, match=r"xyz1 must have shape \(B, 3, N\) with transpose=True"):
        emd.earth_mover_distance(x, y)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 10.166667),
        ({"norm": 1}, 3.5),
        ({"single_directional": True}, 0.5),
        ({"point_reduction": "sum"}, 30),
        ({"point_reduction": "max"}, 25),
        ({"point_reduction": "max", "single_directional": True}, 1),
    ],
)
def test_pytorch3d_on_the_example(device, options, expected):
    loss, normals = pytorch3d.chamfer_distance(*example_pair(device), **options)
    assert loss.item() == pytest.approx(expected)
    assert normals is None


@pytest.mark.parametrize("abs_cosine", [True, False])
def test_pytorch3d_with_lengths_normals_and_weights(device, abs_cosine):
    points = random_pair(3, 9, 11, device=device)
    normals = [torch.randn_like(cloud) for cloud in points]
    lengths = torch.tensor([[9, 4, 1], [3, 11, 6]], device=device)
    weights = torch.tensor([0.5, 0, 2], device=device)

    expected = torch.zeros(2, 3, dtype=torch.float64, device=device)
    for pair in range(3):
        for own, other in [(0, 1), (1, 0)]:
            n, m = lengths[own, pair], lengths[other, pair]
            dist, idx = reference.nearest_neighbor(points[own][pair, :n], points[other][pair, :m])
            cosine = torch.cosine_similarity(normals[own][pair, :n], normals[other][pair, idx])
            expected[0, pair] += weights[pair] * dist.mean()
            expected[1, pair] += (
                weights[pair] * (1 - (cosine.abs() if abs_cosine else cosine)).mean()
            )

    for reduction, wanted in [
        (None, expected),
        ("sum", expected.sum(1)),
        ("mean", expected.sum(1) / 2.5),
    ]:
        losses = pytorch3d.chamfer_distance(
            *points, *lengths, *normals, weights, reduction, abs_cosine=abs_cosine
        )
        assert_near(torch.stack(losses), wanted, 1e-6)


def test_pytorch3d_without_a_point_reduction():
    loss, _ = pytorch3d.chamfer_distance(
        *example_pair(), batch_reduction=None, point_reduction=None
    )
    assert [value.tolist() for value in loss] == [[[0, 1]], [[0, 25, 4]]]


def test_pytorch3d_with_zero_weights():
    x, y = random_pair(2, 3, 4)
    for reduction, shape in [("mean", ()), (None, (2,))]:
        losses = pytorch3d.chamfer_distance(x, y, weights=torch.zeros(2), batch_reduction=reduction)
        assert_same(losses, (torch.zeros(shape),) * 2)
        assert not torch.autograd.grad(sum(losses).sum(), x)[0].any()


def test_pytorch3d_normals_cost_one_against_an_empty_cloud(device):
    x, y = random_pair(2, 3, 4, device=device)
    lengths = torch.tensor([[2, 0], [0, 0]], device=device)
    for target in (y, y[:, :0]):
        losses = pytorch3d.chamfer_distance(x, target, *lengths, x, target, batch_reduction=None)
        assert [loss.tolist() for loss in losses] == [[0, 0], [1, 0]]


def test_pytorch3d_takes_pointclouds():
    x, y = example_pair()
    clouds = SimpleNamespace(
        points_padded=lambda: y,
        num_points_per_cloud=lambda: torch.tensor([2]),
        normals_padded=lambda: None,
    )
    assert pytorch3d.chamfer_distance(x, clouds)[0].item() == 13


@pytest.mark.parametrize(
    "options",
    [
        {"batch_reduction": "max"},
        {"point_reduction": "median"},
        {"point_reduction": None},
        {"norm": 3},
        {"x": [1.0]},
        {"x": torch.zeros(2, 3)},
        {"y": torch.zeros(2, 3, 3)},
        {"x_lengths": torch.tensor([3])},
        {"x_lengths": torch.tensor([1, 1])},
        {"x_normals": torch.zeros(2, 3)},
        {"weights": torch.ones(2)},
        {"weights": -torch.ones(1)},
        {
            "point_reduction": "max",
            "x_normals": torch.ones(1, 2, 3),
            "y_normals": torch.ones(1, 3, 3),
        },
    ],
)
def test_pytorch3d_raises_value_errors(options):
    x, y = example_pair()
    with pytest.raises(ValueError, match=rf"\b{next(iter(options))}\b"):
        pytorch3d.chamfer_distance(**{"x": x, "y": y, **options})
