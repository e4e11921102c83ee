"""Long sums, overflow and one direction, for the gradients of distances to neighbours."""

from functools import partial

import pytest
import torch
from support import Recorder, assert_near, assert_same, random_pair

import pointops
from pointops import chamfer_distance, metrics


@pytest.fixture(params=[False, True], ids=["any order", "deterministic"])
def either_mode(request):
    if request.param:
        request.getfixturevalue("deterministic")


@pytest.mark.parametrize("create_graph", [False, True])
def test_one_target_of_two_million_points(device, either_mode, create_graph):
    x = torch.rand(2_000_000, 3, device=device) * 0.01 + 1
    y = torch.zeros(1, 3, device=device, requires_grad=True)
    loss = chamfer_distance(x, y, bidirectional=False)
    (grad,) = torch.autograd.grad(loss, y, create_graph=create_graph)
    assert_near(grad[0], -2 * x.double().mean(0), 1e-6)


def test_each_target_keeps_its_own_precision(device, dtype, either_mode):
    x, y = random_pair(2, 5000, 60, device=device, dtype=dtype)
    dist, idx = pointops.knn(x, y, 2)
    scales = 10.0 ** torch.arange(-30, 30, device=device, dtype=dtype)
    (grad,) = torch.autograd.grad(dist, y, scales[idx])
    (unscaled,) = torch.autograd.grad(pointops.knn(x.double(), y.double(), 2).dist.sum(), y)
    assert_near(grad / scales[:, None], unscaled, 1e-5 if dtype == torch.float32 else 1e-12)


LOSSES = {
    "squared": partial(chamfer_distance, reduction="none"),
    "unsquared": partial(chamfer_distance, squared=False, reduction="none"),
    "cd_l1": metrics.cd_l1,
    "cd_l2": metrics.cd_l2,
    "hausdorff": metrics.hausdorff,
    "knn": lambda x, y: pointops.knn(x, y, 2).dist.sum((1, 2)),
}


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_loss_that_overflows_has_a_gradient_that_shows_it(
    device, either_mode, loss, create_graph
):
    x, y = random_pair(2, 50, 40, device=device)
    x.detach()[0, 7, 1] = 1e20
    losses = loss(x, y)
    assert losses.isfinite().tolist() == [False, True]
    for grad in torch.autograd.grad(losses.sum(), (x, y), create_graph=create_graph):
        assert grad.isfinite().flatten(1).all(1).tolist() == [False, True]


@pytest.mark.parametrize("size", [30, 9000])
def test_one_direction_is_the_mean_nearest_distance(backend, size):
    x, y = random_pair(3, size, size + 5, device=backend)
    lengths = torch.tensor([size, 7, 1], device=backend)
    actual = chamfer_distance(x, y, x_lengths=lengths, bidirectional=False, reduction="none")
    expected = pointops.nearest_neighbor(x, y, x_lengths=lengths).dist.sum(1) / lengths
    assert_near(actual, expected, 1e-6)
    grads = (torch.cat(torch.autograd.grad(loss.sum(), (x, y)), 1) for loss in (actual, expected))
    assert_near(*grads, 1e-5)


@pytest.mark.parametrize("shape", [(5, 20, 3), (5, 2, 20, 3)])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_vmap_makes_one_call(device, shape, reduction):
    x, y = (
        torch.rand(shape, device=device, requires_grad=True),
        torch.rand(shape[1:], device=device),
    )
    loss = partial(chamfer_distance, reduction=reduction)
    with Recorder() as recorder:
        actual = torch.vmap(loss, (0, None))(x, y)
    expected = torch.stack([loss(clouds, y) for clouds in x])
    assert len(recorder.calls) == 1
    assert_near(actual, expected, 1e-6)
    assert_near(*(torch.autograd.grad(value.sum(), x)[0] for value in (actual, expected)), 1e-6)


@pytest.mark.parametrize("compiled", [False, True])
def test_vmap_and_grad_nest_either_way(device, compiled):
    def both_ways(x, y):
        outer = torch.func.grad(lambda x: torch.vmap(chamfer_distance)(x, y).sum())(x)
        return outer, torch.vmap(torch.func.grad(chamfer_distance))(x, y)

    x, y = torch.rand(2, 3, 2, 9, 3, device=device)
    call = torch.compile(both_ways, fullgraph=True, backend="aot_eager") if compiled else both_ways
    expected = torch.stack(list(map(torch.func.grad(chamfer_distance), x, y)))
    for found in call(x, y):
        assert_near(found, expected, 1e-6)


@pytest.mark.parametrize("loss", [chamfer_distance, pointops.metrics.density_aware_chamfer])
def test_the_eager_node_takes_batches_of_gradients_and_saved_tensor_hooks(device, loss):
    x, y = (torch.rand(9, 3, device=device).div(20).requires_grad_() for _ in range(2))
    expected = torch.func.grad(loss)(x, y)
    with torch.autograd.graph.save_on_cpu():
        value = loss(x, y)
    assert "ChamferLoss" in value.grad_fn.name()
    grads = torch.tensor([1.0, -2], device=device)
    (found,) = torch.autograd.grad(value, x, grads, retain_graph=True, is_grads_batched=True)
    assert_near(found, grads[:, None, None] * expected, 1e-5)
    assert_near(torch.autograd.grad(value, x)[0], expected, 1e-5)


def test_vmap_of_the_registered_op_which_an_exported_program_calls(device):
    def registered(x, y):
        return torch.ops.pointops.chamfer_distance(x, y, None, None, True, "mean")[0]

    x, y = torch.rand(2, 3, 2, 9, 3, device=device)
    assert_near(torch.vmap(registered)(x, y), torch.stack(list(map(chamfer_distance, x, y))), 1e-6)


def test_vmap_over_a_packed_batch_loops(device):
    x, offsets = torch.rand(3, 9, 3, device=device), torch.tensor([0, 4, 9], device=device)
    loss = partial(chamfer_distance, y=x[0] + 0.1, x_offsets=offsets, y_offsets=offsets)
    assert_same(torch.vmap(loss)(x), torch.stack(list(map(loss, x))))


def test_vmap_keeps_the_errors_of_a_plain_call():
    x = torch.rand(2, 5, 3)
    with pytest.raises(TypeError, match="reduction must be a string, got int"):
        torch.vmap(partial(chamfer_distance, reduction=1))(x, x)
    with pytest.raises(ValueError, match="reduction must be"):
        torch.vmap(partial(chamfer_distance, reduction="max"))(x, x)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(RuntimeError, match="jvp"):
        torch.vmap(chamfer_distance)(torch.autograd.forward_ad.make_dual(x, x), x)


def test_vmap_over_lengths_and_twice(device):
    x = torch.rand(2, 3, 20, 3, device=device)
    lengths = torch.randint(21, (2, 3), device=device)
    found = torch.vmap(torch.vmap(lambda x, n: pointops.knn(x, x, 4, y_lengths=n).idx))(x, lengths)
    flat = x.flatten(0, 1)
    assert_same(found.flatten(0, 1), pointops.knn(flat, flat, 4, y_lengths=lengths.flatten()).idx)
