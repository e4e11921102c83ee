"""The layers as PyTorch's own modules compute them, and a way to compare a layer with that."""

import copy

import torch
from torch import nn

from support import assert_near

TOLERANCES = {torch.float64: 1e-10, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def randomized(model):
    """Gives the norms weights of both signs, and running statistics that are not the defaults."""
    for module in model.modules():
        for name in ("weight", "bias", "running_mean", "running_var"):
            value = getattr(module, name, None) if hasattr(module, "running_var") else None
            if value is not None:
                drawn = torch.rand(value.shape) + 0.5 if "var" in name else torch.randn(value.shape)
                value.data.copy_(drawn)
    return model


def in_float64(model):
    return copy.deepcopy(model).cpu().double()


def outcome(model, call, inputs):
    """The result, the gradients of the inputs and parameters, and the buffers afterwards."""
    inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    y = call(model, *inputs)
    weights = (torch.arange(y.numel()) * 7919 % 17 - 6).view(y.shape) / 8
    leaves = [x for x in (*inputs, *model.parameters()) if x.requires_grad]
    return y, *torch.autograd.grad(y, leaves, weights.to(y)), *model.buffers()


def assert_agree(model, twin, inputs, tolerance, call=None, formula=None):
    """Compares `call(model, *inputs)` with `formula(twin, *inputs)` in float64 on the CPU."""

    def plainly(model, *inputs):
        return model(*inputs)

    wide = [x.cpu().double() if x.is_floating_point() else x.cpu() for x in inputs]
    found = outcome(model, call or plainly, inputs)
    for actual, expected in zip(found, outcome(twin, formula or plainly, wide), strict=True):
        assert_near(actual, expected, tolerance)
    return found


def on_rows(mlp, rows, used):
    """The MLP of the rows that are used, and zeros for the others."""
    mapped = nn.Sequential.forward(mlp, rows[used])
    return mapped.new_zeros(*used.shape, mapped.shape[-1]).index_put((used,), mapped)


def gather(features, idx):
    if features.dim() == 2:
        return features[idx]
    return features[torch.arange(len(idx)).view(-1, *[1] * (idx.dim() - 1)), idx]


def edge_conv(layer, features, idx):
    own = features[..., None, :].expand(*idx.shape, -1)
    edges = torch.cat([own, gather(features, idx) - own], -1)
    return on_rows(layer.mlp, edges, idx >= 0).max(-2).values
