"""The adapters' PointNet++ modules give the same fused as when their children are called."""

import pytest
import torch
from support.layers_reference import assert_agree, in_float64, randomized

from pointops.compat.pcdet.pointnet2.pointnet2_batch import pointnet2_modules as batch
from pointops.compat.pcdet.pointnet2.pointnet2_stack import pointnet2_modules as stack
from pointops.compat.pointnet2 import pointnet2_modules as ops

pytestmark = pytest.mark.usefixtures("small_is_large")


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


@pytest.mark.parametrize("channels", [8, 20])
def test_float32_convolutions(device, channels, monkeypatch):
    """On CUDA, each of a stage's three products goes to cuDNN or not, by its widths."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    xyz, features = torch.rand(2, 40, 3), torch.randn(2, 40, channels)
    widths = [24, 40, 8, 40]
    for module, call in [
        (ops.PointnetSAModule([channels, *widths], 9, 0.4, 7), abstraction),
        (ops.PointnetFPModule([channels + 7, *widths]), propagation),
    ]:

        def run(module, features, call=call):
            return call(module, xyz.to(features), features)

        twin = in_float64(randomized(module))
        assert_agree(module.to(device), twin, [features.to(device)], 1e-4, run, run)
