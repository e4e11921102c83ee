"""The adapters' PointNet++ modules give the same fused as when their children are called."""

from itertools import starmap

import pytest
import torch
from support import assert_near
from support.layers_reference import assert_agree, in_float64, randomized

from pointops.compat.pcdet.pointnet2.pointnet2_batch import pointnet2_modules as batch
from pointops.compat.pcdet.pointnet2.pointnet2_stack import pointnet2_modules as stack
from pointops.compat.pointnet2 import pointnet2_modules as ops


def scales(channels):
    mlps = [[channels, 8], [channels, 8, 6]]
    return {"radii": [0.2, 0.4], "nsamples": [3, 7], "mlps": mlps}


def abstraction(module, xyz, features):
    return module(xyz, features.mT)[1]


def propagation(module, xyz, features):
    return module(xyz, xyz[:, :9] + 0.01, features.mT, features[:, :9, :7].mT)


def stacked(xyz, features):
    """The last centre's ball is empty."""
    counts = torch.tensor([40, 40], device=xyz.device).int()
    centres = torch.cat([xyz[:, :9], xyz[:, :1] + 9], 1) + 0.01
    return xyz.flatten(0, 1), counts, centres.flatten(0, 1), counts // 4, features.flatten(0, 1)


def stacked_abstraction(module, xyz, features):
    return module(*stacked(xyz, features))[1]


def stacked_propagation(module, xyz, features):
    *clouds, rows = stacked(xyz, features)
    return module(*clouds, rows, rows[:20, :7])


CASES = {
    "scales": (lambda c: ops.PointnetSAModuleMSG(9, **scales(c)), abstraction),
    "no norm": (lambda c: ops.PointnetSAModuleMSG(9, **scales(c), bn=False), abstraction),
    "no xyz": (lambda c: ops.PointnetSAModuleMSG(9, **scales(c), use_xyz=False), abstraction),
    "whole cloud": (lambda c: ops.PointnetSAModule([c, 8]), abstraction),
    "mean": (
        lambda c: batch.PointnetSAModuleMSG(npoint=9, **scales(c), pool_method="avg_pool"),
        abstraction,
    ),
    "propagation": (lambda c: ops.PointnetFPModule([c + 7, 8, 6]), propagation),
    "propagation, no norm": (lambda c: ops.PointnetFPModule([c + 7, 8], bn=False), propagation),
    "stacked": (lambda c: stack.StackSAModuleMSG(**scales(c)), stacked_abstraction),
    "stacked propagation": (
        lambda c: stack.StackPointnetFPModule(mlp=[c + 7, 8]),
        stacked_propagation,
    ),
}


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("channels", [8, 20])
@pytest.mark.parametrize("case", CASES)
def test_fused_and_called(device, case, channels, training):
    make, call = CASES[case]
    module = randomized(make(channels)).train(training)
    twin, called = in_float64(module), set()
    for child in twin.modules():
        child.register_forward_pre_hook(lambda child, _: called.add(child))

    def run(module, features):
        return call(module, xyz.to(features), features)

    xyz, features = torch.rand(2, 40, 3), torch.randn(2, 40, channels).to(device, torch.float64)
    y, *_ = assert_agree(module.to(features), twin, [features], 1e-10, run, run)
    assert y.is_contiguous()
    assert called == {child for child in twin.modules() if type(child) is not torch.nn.ModuleList}


def fused_and_called(case, device, training=True):
    """The arguments of `torch.autograd.grad` for a module, and for a twin that is not fused."""
    make, call = CASES[case]
    module = randomized(make(20)).train(training)
    twin = in_float64(module)
    for child in twin.modules():
        child.register_forward_pre_hook(lambda *_: None)
    xyz, features = torch.rand(2, 40, 3).double(), torch.randn(2, 40, 20).double()
    for model, place in ((module, device), (twin, "cpu")):
        x = features.to(place, copy=True).requires_grad_()
        yield call(model.to(x), xyz.to(x), x), [x, *model.parameters()]


def assert_all_near(found, expected):
    for actual, wanted in zip(found, expected, strict=True):
        assert_near(actual, wanted, 1e-9)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("case", ["stacked", "propagation"])
def test_second_derivatives(device, case, training):
    def penalty_gradients(y, leaves):
        grads = torch.autograd.grad(y.sin().sum(), leaves, create_graph=True)
        return torch.autograd.grad(sum(grad.square().sum() for grad in grads), leaves)

    assert_all_near(*starmap(penalty_gradients, fused_and_called(case, device, training)))


@pytest.mark.parametrize("case", ["stacked", "propagation"])
def test_a_batch_of_gradients(device, case):
    def gradients(y, leaves):
        grads = torch.stack([y.detach().sin(), y.detach().cos()])
        return torch.autograd.grad(y, leaves, grads, is_grads_batched=True)

    assert_all_near(*starmap(gradients, fused_and_called(case, device)))


@pytest.mark.parametrize("wanted", [slice(1), slice(1, 2), slice(2, 4)], ids=str)
def test_only_some_gradients(device, wanted):
    pair = fused_and_called("propagation", device)
    assert_all_near(*(torch.autograd.grad(y.sin().sum(), leaves[wanted]) for y, leaves in pair))


def test_wrong_channels_leave_the_statistics_alone(device):
    module = ops.PointnetSAModule([20, 8], 9, 0.4, 7).to(device)
    with pytest.raises(RuntimeError, match="cannot take 24 channels"):
        module(torch.rand(2, 40, 3, device=device), torch.rand(2, 21, 40, device=device))
    assert module.mlps[0][1].num_batches_tracked == 0


def test_a_gradient_penalty_inside_autocast(device):
    module = ops.PointnetSAModule([20, 8, 6], 9, 0.4, 7).to(device)
    xyz, features = torch.rand(2, 40, 3, device=device), torch.randn(2, 40, 20, device=device)
    y = abstraction(module, xyz, features.requires_grad_()).square().sum()
    (expected,) = torch.autograd.grad(y, features, create_graph=True)
    with torch.autocast(device, torch.bfloat16):
        (found,) = torch.autograd.grad(y, features, create_graph=True)
    assert_near(found, expected, 1e-5)
