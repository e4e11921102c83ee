"""`pointops.nn.accelerate` changes a model's speed, and nothing else."""

import copy
import io
import re
import subprocess
import sys

import pytest
import torch
from support import assert_near, assert_same
from support.layers_reference import TOLERANCES, assert_agree, in_float64, randomized
from torch import nn

from pointops.nn import accelerate


class Transposing(nn.BatchNorm1d):
    """As in Point Transformer: it has a `forward` of its own, and takes channels last."""

    def forward(self, x):
        return -super().forward(x.mT).mT


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def block(channels=4, dims=3):
    norm = nn.BatchNorm2d if dims == 4 else nn.BatchNorm1d
    return randomized(nn.Sequential(norm(channels), nn.ReLU(inplace=True)))


def is_fused(y):
    return "FusedNorm" in y.grad_fn.name()


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize(
    "shape",
    [
        (70, 5),
        (300, 6, 8),
        (9, 70, 13),
        (3, 5, 301),
        (17, 8, 67),
        (2, 601, 72),
        (2, 3, 40, 32),
        (1, 8, 63, 1),
        (5, 600, 1, 1),
    ],
)
def test_any_layout_gives_pytorchs_results(backend, dtype, shape):
    x = (torch.randn(shape) + 2).to(backend, dtype)
    for layout in (x, x.movedim(1, -1).contiguous().movedim(-1, 1)):
        for training in (True, False):
            model = block(shape[1], len(shape)).train(training)
            twin = in_float64(model)
            accelerate(model).to(backend, torch.promote_types(dtype, torch.float32))
            y, *_ = assert_agree(model, twin, [layout], TOLERANCES[dtype])
            assert is_fused(y)
            assert y.is_contiguous() == twin(layout.cpu().double()).is_contiguous()


def test_subclasses_keep_their_forward(device):
    model = randomized(Residual(Transposing(4), nn.ReLU(), nn.BatchNorm1d(6), nn.ReLU()))
    twin, x = in_float64(model), torch.randn(3, 6, 4, device=device)
    assert_agree(accelerate(model).to(device), twin, [x], 2e-5)
    assert isinstance(model, Residual)
    assert isinstance(model[0], Transposing)
    assert is_fused(model[2](x))
    assert "FusedNorm" in model[0](x).grad_fn.next_functions[0][0].next_functions[0][0].name()


def test_a_gradient_may_come_with_channels_last(device):
    def transposed(model, x):
        return model(x.mT.contiguous()).mT.contiguous()

    model, x = block(8), torch.randn(50, 6, 8, device=device)
    twin = in_float64(model)
    assert_agree(accelerate(model).to(device), twin, [x], 2e-5, transposed, transposed)


def test_the_model_looks_as_before():
    model = block()
    parameters, state, text = list(model.parameters()), model.state_dict(), repr(model)
    assert accelerate(accelerate(model)) is model
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert_same(model.state_dict(), state)
    assert repr(model) == text
    block().load_state_dict(model.state_dict())


@pytest.mark.parametrize("place", [0, 1])
def test_hooks_see_what_they_saw(place):
    model, x = accelerate(block()), torch.randn(20, 4)
    seen = []
    hook = model[place].register_forward_hook(lambda _, inputs, y: seen.append(y.clone()))
    y = model(x)
    assert_same(seen[0].relu(), y)
    assert (seen[0] < 0).any() == (place == 0)
    hook.remove()
    assert is_fused(model(x))
    with nn.modules.module.register_module_forward_pre_hook(lambda module, _: seen.append(module)):
        model(x)
    assert seen[1:] == [model, *model]


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_a_copy_is_accelerated_and_independent(duplicate):
    model, x = accelerate(nn.Sequential(Transposing(4), *block())), torch.randn(3, 4, 4)
    other = duplicate(model)
    y = other(x)
    assert is_fused(y)
    assert model[1].num_batches_tracked == 0
    assert_same(y, model(x))


def test_sync_batch_norm_replaces_the_norms_and_keeps_the_relu():
    model, x = accelerate(block()).eval(), torch.randn(20, 4)
    expected = model(x)
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    assert type(converted[0]) is nn.SyncBatchNorm
    assert_near(converted(x), expected, 1e-6)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "record",
    [
        pytest.param(lambda model, x: torch.jit.script(model), marks=pytest.mark.torchscript),
        pytest.param(lambda model, x: torch.jit.trace(model, x), marks=pytest.mark.torchscript),
        lambda model, x: torch.fx.symbolic_trace(model),
        lambda model, x: torch.export.export(model, (x,), strict=False).module(),
        lambda model, x: torch.compile(model, fullgraph=True, backend="aot_eager"),
        lambda model, x: lambda x: torch.vmap(model)(x[None])[0],
    ],
    ids=["script", "trace", "fx", "export", "compile", "vmap"],
)
def test_it_can_still_be_recorded_and_transformed(record):
    model, x = accelerate(block()).eval(), torch.randn(20, 4)
    assert_near(record(model, torch.randn(20, 4))(x), model(x), 1e-6)
    assert is_fused(model(x))


def test_gradient_penalties_and_batches_of_gradients_work(device):
    def penalty(model, x):
        y = model(x)
        (grad,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        grads = torch.stack([y, -2 * y]).detach()
        (batch,) = torch.autograd.grad(y, x, grads, retain_graph=True, is_grads_batched=True)
        return grad + batch.sum(0)

    model, x = block(dims=4).double(), torch.randn(2, 4, 3, 2, device=device).double()
    twin = in_float64(model)
    assert_agree(accelerate(model).to(device), twin, [x], 1e-10, penalty, penalty)


@pytest.mark.parametrize(
    "x", [torch.ones(1, 4), torch.ones(3, 5), torch.ones(4), torch.ones(2, 4, 2, 2)], ids=str
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64], ids=str)
def test_it_refuses_what_pytorch_refuses(x, dtype):
    for shape in {x.shape, (3, 4)} if dtype != torch.float32 else {x.shape}:
        with pytest.raises((ValueError, RuntimeError)) as plain:
            block()(torch.ones(shape, dtype=dtype))
        with pytest.raises(plain.type, match=re.escape(str(plain.value))):
            accelerate(block())(torch.ones(shape, dtype=dtype))


PROGRAM = """
import pickle, torch
from torch import nn
model, x = nn.Sequential(nn.BatchNorm1d(4), nn.ReLU(), nn.Identity()), torch.randn(9, 4)
y = model(x)
assert "FusedNorm" in y.grad_fn.name() and "FusedNorm" in model[0](x).grad_fn.name()
assert b"pointops" not in pickle.dumps(model)
assert model[0].num_batches_tracked == 2
if hasattr(torch.jit, "script"):
    torch.testing.assert_close(torch.jit.script(model)(x), y)
    assert model[0].num_batches_tracked == 3
"""


def test_the_runner_accelerates_a_whole_program():
    command = [sys.executable, "-m", "pointops.run", "--accelerate", "-c", PROGRAM]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
