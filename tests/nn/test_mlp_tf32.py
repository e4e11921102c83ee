"""The adapters' convolutions on the kernels of TF32, against float64 that rounds as they do."""

import re

import pytest
import torch
from support.layers_reference import in_float64, outcome, randomized
from torch import nn

from pointops import _C
from pointops.compat.pointnet2 import pointnet2_modules as ops

pytestmark = pytest.mark.cuda

# A gradient goes through several products, each of which rounds it to 11 bits.
TOLERANCE = 3e-3


@pytest.fixture(autouse=True)
def _needs_the_kernels(pytestconfig):
    """Turing, and a GPU that stands in for it, take PyTorch's products, which round otherwise."""
    built_for = max(map(int, re.findall(r"\d+", _C.cuda_targets)))
    stands_in = built_for < 80 or pytestconfig.getoption("--device-limits") == "turing"
    if stands_in or torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs a GPU and a build with TF32")


def rounded(x):
    """To TF32, with the gradient of the identity."""
    bits = (x.detach().float().view(torch.int32) + 0x1000) & -0x2000
    return x + (bits.view(torch.float32).to(x.dtype) - x.detach())


def pair_of(module):
    """Had the twin other products, a few ReLUs and maxima would go the other way."""
    for parameter in randomized(module).parameters():
        parameter.data = rounded(parameter.data)
    twin = in_float64(module)
    for layer in [m for m in twin.modules() if isinstance(m, nn.Conv2d)][1:]:
        layer.register_forward_pre_hook(lambda _, inputs: rounded(inputs[0]))
    return module.cuda(), twin


def assert_close(found, expected):
    for actual, wanted in zip(found, expected, strict=True):
        assert (actual.cpu() - wanted).double().norm() <= TOLERANCE * wanted.double().norm()


def assert_agree(module, call, *inputs):
    module, twin = pair_of(module)
    narrow, wide = [rounded(x).cuda() for x in inputs], [rounded(x).double() for x in inputs]
    for training in (True, False):
        found = outcome(module.train(training), call, narrow)
        assert_close(found, outcome(twin.train(training), call, wide))
        with torch.no_grad():
            assert torch.equal(call(module, *narrow), found[0])
            call(twin, *wide)


def lattice(*shape):
    """Points whose differences are exact in TF32."""
    return torch.randint(1, 256, (*shape, 3)) / 256


WIDTHS = [[6, 16, 16, 32], [96, 64, 100, 196], [5, 7, 33, 9], [20, 520, 130], [8, 40]]


@pytest.mark.parametrize("widths", WIDTHS, ids=str)
def test_set_abstraction(widths):
    module = ops.PointnetSAModule([*widths], 50, 0.3, 7)
    assert_agree(module, lambda m, *x: m(*x)[1], lattice(3, 200), torch.randn(3, widths[0], 200))


@pytest.mark.parametrize("widths", WIDTHS, ids=str)
@pytest.mark.parametrize("skipped", [3, 36])
def test_feature_propagation(widths, skipped):
    xyz = lattice(3, 333)

    def call(module, fine, coarse):
        return module(xyz.to(fine), xyz[:, :40].to(fine) + 0.01, fine, coarse)

    module = ops.PointnetFPModule([widths[0] + skipped, *widths[1:]])
    assert_agree(module, call, torch.randn(3, skipped, 333), torch.randn(3, widths[0], 40))


def test_more_tiles_than_blocks():
    module = ops.PointnetSAModule([4, 8, 68, 8], 700, 0.2, 32)
    assert_agree(module, lambda m, *x: m(*x)[1], lattice(4, 1000), torch.randn(4, 4, 1000))


def test_no_features():
    module = ops.PointnetSAModule([0, 16, 40], 50, 0.3, 7)
    assert_agree(module, lambda m, xyz: m(xyz, None)[1], lattice(3, 200))


def test_flag_chooses_the_precision(monkeypatch):
    module = randomized(ops.PointnetSAModule([20, 24, 40], 9, 0.4, 7))
    xyz, features = lattice(2, 40), torch.randn(2, 20, 40)
    expected = in_float64(module)(xyz.double(), features.double())[1]

    def error():
        found = module.cuda()(xyz.cuda(), features.cuda())[1]
        return (found.cpu() - expected).abs().max() / expected.abs().max()

    assert error() < TOLERANCE
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    assert error() < 1e-5


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_autocast_gives_half_precision(half):
    module, twin = pair_of(ops.PointnetSAModule([20, 24, 40], 9, 0.4, 7))
    xyz, features = lattice(2, 40), torch.randn(2, 20, 40).to(half)
    with torch.autocast("cuda", half):
        found = outcome(module, lambda m, x: m(xyz.cuda(), x)[1], [features.cuda()])
    expected = outcome(twin, lambda m, x: m(xyz.double(), x)[1], [features.double()])
    assert [value.dtype for value in found[:3]] == [half, half, torch.float32]
    assert_close(found, expected)


def test_deterministic_gradients_repeat(deterministic):
    module = ops.PointnetSAModule([20, 24, 40], 300, 0.4, 32).cuda()
    inputs = lattice(2, 400).cuda(), torch.randn(2, 20, 400).cuda()
    first, second = (outcome(module, lambda m, *x: m(*x)[1], inputs)[:9] for _ in range(2))
    assert all(map(torch.equal, first, second))
