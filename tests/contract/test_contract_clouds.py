"""The rules that every op on padded batches of clouds keeps."""

from functools import partial

import pytest
import torch
from support import assert_near, assert_same, assert_trips_on_the_gpu, random_pair
from support.descriptions import each_op, has_gradients, takes

import pointops


def takes_padded_pairs(op):
    return takes("x", "y")(op) and not takes("x_offsets")(op)


ON_CLOUDS = each_op(takes_padded_pairs)
ON_RAGGED_CLOUDS = each_op(takes("x_lengths", "y_lengths"))
LOSSES = pytest.mark.parametrize("loss", [pointops.chamfer_distance, pointops.approx_emd])


@ON_CLOUDS
def test_unbatched_clouds_drop_the_batch_axis(op, device):
    inputs = op.inputs(device, batch=1)
    actual = op.run({name: value[0] for name, value in inputs.items()})
    expected = [[v[0] if v.dim() else v for v in group] for group in op.run(inputs)]
    op.assert_agree(actual, expected)


@ON_RAGGED_CLOUDS
@pytest.mark.parametrize("size", [21, 301, 4500])
def test_padding_is_never_read_and_gets_no_gradient(op, device, size):
    inputs = op.inputs(device, batch=2, size=size)
    inputs["x_lengths"][0] = 5
    padding = {
        name: torch.arange(inputs[name].shape[1], device=device)
        >= inputs[f"{name}_lengths"][:, None]
        for name in "xy"
    }
    spoilt = {name: inputs[name].masked_fill(padding[name][..., None], torch.nan) for name in "xy"}
    results, grads = op.run(inputs | spoilt)
    op.assert_agree((results, grads), op.run(inputs))
    for name, grad in zip(op.trained, grads, strict=True):
        assert not grad[padding[name]].any()

    for pair in range(2):
        alone = op({name: inputs[name][pair][~padding[name][pair]] for name in "xy"})
        cut = [
            r[pair][: len(a)] if a.dim() else r[pair] for r, a in zip(results, alone, strict=True)
        ]
        op.assert_agree((cut, ()), (alone, ()))


@each_op(takes("x", "lengths"))
def test_padding_behind_shared_lengths_is_never_read(op, device):
    inputs = op.inputs(device, size=301)
    padding = torch.arange(301, device=device)[:, None] >= inputs["lengths"][:, None, None]
    spoilt = {name: inputs[name].masked_fill(padding, torch.nan) for name in "xy" if name in inputs}
    op.assert_agree(op.run(inputs | spoilt), op.run(inputs))


def lengths_of(op):
    return [name for name in op.make(1, 1) if name.endswith("lengths")]


@each_op(lengths_of)
@pytest.mark.parametrize("length", [-1, 1000])
def test_lengths_out_of_range_raise_on_the_cpu(op, length):
    for name in lengths_of(op):
        inputs = op.inputs()
        inputs[name][1] = length
        with pytest.raises(ValueError, match=rf"{name} must lie in \[0, \d+\], got {length}"):
            op(inputs)


@pytest.mark.cuda
@pytest.mark.slow
@LOSSES
def test_lengths_out_of_range_trip_a_device_assertion(loss):
    assert_trips_on_the_gpu(
        f"{loss.__name__}(torch.rand(1, 5, 3), torch.rand(1, 5, 3), y_lengths=torch.tensor([6]))",
        "a length must lie between 0 and its cloud's size",
    )


@each_op(takes_padded_pairs, has_gradients)
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("differentiable", [False, True])
def test_a_non_finite_point_spoils_its_own_pair_only(op, backend, value, differentiable):
    def run(inputs):
        inputs = op.tracked(inputs)
        results = op(inputs)
        return results[0], op.gradients(results, inputs, create_graph=differentiable)

    inputs = op.inputs(backend)
    clean, clean_grads = run(inputs)
    inputs["x"][1, 2, 1] = value
    result, grads = run(inputs)
    assert (result[1] if result.dim() else result).isnan().any()
    if result.dim():
        assert_same(result[::2], clean[::2])
    for grad, clean_grad in zip(grads, clean_grads, strict=True):
        assert grad[1].isnan().any()
        assert_near(grad[::2], clean_grad[::2], 1e-6)


@LOSSES
@pytest.mark.parametrize("size", [9, 4500])
def test_a_non_finite_target_shows_in_the_gradient_of_the_prediction(loss, device, size):
    x, y = random_pair(1, size, size, device=device)
    value = loss(x, y.detach().index_fill(1, torch.tensor([4], device=device), torch.inf))
    value.backward()
    assert value.isnan()
    assert x.grad.isnan().any()


@LOSSES
def test_reductions_count_pairs_with_an_empty_side(loss, device):
    x, y = random_pair(4, 9, 7, device=device)
    lengths = partial(torch.tensor, device=device)
    ragged = partial(loss, x, y, x_lengths=lengths([9, 0, 9, 4]), y_lengths=lengths([7, 7, 0, 7]))
    each = ragged(reduction="none")
    assert (each > 0).tolist() == [True, False, False, True]
    assert each[1:3].tolist() == [0, 0]
    grads = torch.autograd.grad(each.sum(), (x, y))
    assert not any(grad[1:3].any() for grad in grads)
    for reduction, divisor in [("sum", 1), ("mean", 4)]:
        reduced = ragged(reduction=reduction)
        torch.testing.assert_close(reduced, each.sum() / divisor)
        torch.testing.assert_close(torch.autograd.grad(reduced, x)[0], grads[0] / divisor)


@LOSSES
@pytest.mark.parametrize("shape", [(0, 5, 5), (2, 0, 5), (2, 5, 0), (2, 0, 4500), (2, 4500, 0)])
def test_nothing_to_compare_costs_nothing(loss, device, shape):
    x, y = random_pair(*shape, device=device)
    value = loss(x, y)
    assert value.item() == 0
    assert not any(grad.any() for grad in torch.autograd.grad(value, (x, y)))


@LOSSES
@pytest.mark.parametrize("squared", [True, False])
def test_zero_distance_has_zero_gradient(loss, backend, squared):
    x = torch.ones(1, 5, 3, device=backend, requires_grad=True)
    loss(x, x.detach(), squared=squared).backward()
    assert_same(x.grad, torch.zeros_like(x))


@LOSSES
def test_clouds_far_from_the_origin_stay_exact(loss, backend):
    x, y = ((torch.rand(2, 300, 3, device=backend) * 256).round() / 256 for _ in range(2))
    assert_near(loss(x + 4096, y + 4096), loss(x, y), 1e-6)


@LOSSES
def test_an_unknown_reduction_is_refused(loss):
    with pytest.raises(ValueError, match="reduction must be 'mean', 'sum' or 'none', got 'max'"):
        loss(*random_pair(1, 2, 2), reduction="max")
    with pytest.raises(TypeError, match="reduction must be a string, got NoneType"):
        loss(*random_pair(1, 2, 2), reduction=None)


@ON_CLOUDS
def test_mismatched_clouds_are_refused(op, device):
    inputs = op.inputs(device)
    x, y = inputs["x"], inputs["y"]
    for wrong, message in [
        ({"y": y[:2]}, "same batch size"),
        ({"y": y[..., :2]}, "same last dimension"),
        ({"y": y[0]}, r"y must have shape \(B, M, D\)"),
        ({"x": x[..., :0], "y": y[..., :0]}, "D >= 1"),
        ({"x": x.mT, "y": y[:, 1:].mT}, "transpose"),
    ]:
        with pytest.raises(ValueError, match=message):
            op(inputs | wrong)


@LOSSES
def test_transposed_clouds_that_happen_to_fit_get_a_warning(loss):
    with pytest.warns(UserWarning, match="3 points of 64 dimensions.*transpose"):
        loss(torch.rand(2, 3, 64), torch.rand(2, 3, 64))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "call", [pointops.approx_match, pointops.nearest_neighbor, pointops.metrics.pairwise]
)
def test_a_warning_that_is_an_error_raises(call, device):
    clouds = torch.rand(2, 2, 3, 512, device=device)
    for grad_enabled in (True, False) * 20:
        with torch.set_grad_enabled(grad_enabled), pytest.raises(UserWarning, match="transpose"):
            call(*clouds)


@LOSSES
def test_too_many_points_are_refused_before_any_copy(loss, device):
    x = torch.zeros(3, device=device).expand(2**16, 2**15, 3)
    with pytest.raises(ValueError, match="at most 2000000000 points"):
        loss(x, x)
