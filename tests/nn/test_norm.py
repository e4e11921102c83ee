"""`pointops.nn.BatchNorm` against PyTorch's norm in float64."""

import contextlib

import pytest
import torch
from support import Recorder, assert_near, assert_same
from support.layers_reference import TOLERANCES, assert_agree, outcome, randomized
from torch import nn

from pointops.nn import BatchNorm


def norm_and_twin(channels, device, dtype=torch.float32, training=True, relu=True, **options):
    norm = randomized(BatchNorm(channels, relu=relu, **options)).to(device, dtype)
    twin = nn.BatchNorm1d(channels, **options).double()
    twin.load_state_dict(norm.state_dict())
    twin.relu = relu
    return norm.train(training), twin.train(training)


def formula(twin, x, residual=None, mask=None):
    mask = torch.ones(x.shape[:-1], dtype=torch.bool) if mask is None else mask
    rows = twin(x[mask]) + (0 if residual is None else residual[mask])
    return torch.zeros_like(x).index_put((mask,), rows.relu() if twin.relu else rows)


def masked(norm, x, residual, mask):
    return norm(x, residual, mask=mask)


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("shape", [(7, 1), (301, 3), (3, 700, 32), (90, 196), (2, 3, 9, 1032)])
def test_it_is_the_formula(backend, dtype, shape):
    x, residual = torch.randn(2, *shape).to(backend, dtype)
    mask = torch.rand(shape[:-1], device=backend) < 0.8
    parameters = torch.promote_types(dtype, torch.float32)
    for training in (True, False):
        for inputs, call in ([x], None), ([x, residual, mask], masked):
            pair = norm_and_twin(shape[-1], backend, parameters, training)
            y, *_ = assert_agree(*pair, inputs, TOLERANCES[dtype], call, formula)
            assert y.dtype == dtype
            assert y.is_contiguous()


@pytest.mark.parametrize("registered", [False, True])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "options",
    [{"momentum": None}, {"affine": False}, {"track_running_stats": False}, {"relu": False}],
    ids=str,
)
def test_its_options_over_several_steps(device, options, training, registered):
    """A dispatch mode sends the calls to the registered ops, as the compiler does."""
    pair = norm_and_twin(8, device, training=training, **options)
    with Recorder() if registered else contextlib.nullcontext() as recorder:
        for _ in range(3):
            assert_agree(*pair, [3 * torch.randn(50, 8, device=device) + 1], 2e-5, None, formula)
    assert not registered or len(recorder.calls) == 6


def test_parameters_may_be_halves(device):
    pair = norm_and_twin(8, device, torch.float16)
    assert_agree(*pair, [torch.randn(50, 8, device=device).half()], 2e-3, None, formula)


@pytest.mark.parametrize("first", [1000.0, -1e5], ids=["far from zero", "after an outlier"])
def test_the_variance_does_not_cancel(device, first):
    x = 1000 + 0.1 * torch.randn(200_000, 4)
    x[0] = first
    norm = BatchNorm(4, momentum=1.0).to(device)
    variance, mean = torch.var_mean(x.double(), 0)
    assert_near(norm(x.to(device)), (x - mean) / (variance + norm.eps).sqrt(), 2e-4)
    assert_near(norm.running_var, variance, 2e-5)


def test_padding_may_hold_anything(backend):
    x, mask = torch.randn(40, 8, device=backend), torch.arange(40, device=backend) % 3 > 0
    x[~mask] = torch.nan
    assert_agree(*norm_and_twin(8, backend), [x, x, mask], 2e-5, masked, formula)


@pytest.mark.parametrize("rows", [0, 5])
def test_a_batch_without_rows_leaves_the_running_statistics(device, rows):
    norm, twin = norm_and_twin(4, device)
    x, mask = torch.randn(rows, 4, device=device), torch.zeros(rows, device=device).bool()
    *values, mean, variance, batches = outcome(norm, masked, [x, x, mask])
    assert not any(value.any() for value in values)
    assert_near(
        torch.stack([mean, variance]), torch.stack([twin.running_mean, twin.running_var]), 0
    )
    assert batches == 1


def test_nan_spoils_only_its_channel(backend):
    x = torch.randn(30, 4, device=backend)
    x[3, 1] = torch.nan
    y, grad, *_ = outcome(BatchNorm(4, relu=True).to(backend), BatchNorm.__call__, [x])
    for values in (y, grad):
        assert values.isnan().all(0).tolist() == values.isnan().any(0).tolist() == [0, 1, 0, 0]


def test_any_strides_and_alignment_give_the_same(device):
    norm = BatchNorm(8, relu=True).to(device)
    x = torch.randn(40 * 8 + 1, device=device)[1:].view(40, 8)
    for other in (x, x.T.contiguous().T):
        assert_near(norm(other), norm(x.clone()), 1e-6)


def test_the_result_may_be_edited_before_the_backward_pass(device):
    def edited(norm, x):
        return (norm(x) if isinstance(norm, BatchNorm) else formula(norm, x).clone()).sub_(1)

    assert_agree(
        *norm_and_twin(4, device), [torch.randn(9, 4, device=device)], 2e-5, edited, edited
    )


def test_a_float32_residual_promotes_halves(device):
    x, residual = torch.randn(2, 20, 8, device=device)
    y, *_ = assert_agree(*norm_and_twin(8, device), [x.bfloat16(), residual], 2e-2, None, formula)
    assert y.dtype == torch.float32


@pytest.mark.parametrize("training", [True, False])
def test_second_derivatives(device, training):
    def penalty(call):
        def run(norm, x, *others):
            y = call(norm, x, *others)
            return torch.autograd.grad(y.square().sum(), x, create_graph=True)[0] + y

        return run

    x, residual = torch.randn(2, 12, 3, device=device).double()
    inputs = [x, residual, torch.arange(12, device=device) > 1]
    pair = norm_and_twin(3, device, torch.float64, training)
    assert_agree(*pair, inputs, 1e-10, penalty(masked), penalty(formula))


def test_it_keeps_its_options_once_it_is_synchronised(device):
    """With one process, `SyncBatchNorm` is a plain norm."""
    x, residual = torch.randn(2, 3, 20, 4, device=device)
    for inputs, call in ([x], None), ([x, residual, x[..., 0] > -1], masked):
        norm, twin = norm_and_twin(4, device, momentum=0.3)
        assert nn.SyncBatchNorm.convert_sync_batchnorm(norm) is norm
        y, *_ = assert_agree(norm, twin, inputs, 2e-5, call, formula)
        assert "FusedNorm" not in y.grad_fn.name()
        assert list(norm.state_dict()) == list(twin.state_dict())


def test_it_repeats_bit_for_bit(device):
    norm, x = BatchNorm(24, relu=True).to(device), torch.randn(20_000, 24, device=device)
    assert_same(*(outcome(norm, BatchNorm.__call__, [x])[:4] for _ in range(2)))


@pytest.mark.cuda
@pytest.mark.slow
def test_more_than_2_to_the_31_values():
    x = torch.ones(2**26 + 2, 32, dtype=torch.float16, device="cuda")
    x[len(x) // 2 :] = 3
    y = BatchNorm(32).cuda()(x.requires_grad_())
    assert y[[0, -1]].tolist() == [[-1] * 32, [1] * 32]
    assert torch.autograd.grad(y, x, y)[0][[0, -1]].abs().max() < 1e-3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda norm, x: norm(x[:, :3]), ValueError, r"x must have shape \(\.\.\., 4\)"),
        (lambda norm, x: norm(x[:1]), ValueError, "more than one value"),
        (lambda norm, x: norm(x.long()), TypeError, "x must be float16"),
        (lambda norm, x: norm(x.double()), TypeError, "weight must be torch.float64"),
        (lambda norm, x: norm(x.tolist()), TypeError, "x must be a tensor"),
        (lambda norm, x: norm(x, x[:2]), ValueError, "residual must have shape"),
        (lambda norm, x: norm(x, mask=x[:, 0]), TypeError, "mask must be torch.bool"),
        (lambda norm, x: norm(x, mask=x > 0), ValueError, "mask must have shape"),
    ],
)
def test_bad_arguments_raise_and_change_nothing(call, error, message):
    norm = BatchNorm(4)
    with pytest.raises(error, match=message):
        call(norm, torch.randn(5, 4))
    assert_same(norm.state_dict(), BatchNorm(4).state_dict())
