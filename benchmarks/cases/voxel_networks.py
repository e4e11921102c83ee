"""Whole networks on the spconv adapter, maps included, and on the CPU beside spconv itself."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn

from benchmarks.cases.voxel_convolution import Scene, front, surfaces
from benchmarks.data import Data
from benchmarks.measure import Call, Case
from pointops.compat.spconv import pytorch as adapter


def block(sp: Any, kind: str, ins: int, outs: int, kernel: Any, key: str, **options: Any) -> Any:
    conv = getattr(sp, kind)(ins, outs, kernel, bias=False, indice_key=key, **options)
    return sp.SparseSequential(conv, nn.BatchNorm1d(outs, eps=1e-3, momentum=0.01), nn.ReLU())


def two_layers(sp: Any, ins: int, outs: int, level: int) -> Any:
    blocks = (block(sp, "SubMConv3d", size, outs, 3, f"same{level}") for size in (ins, outs))
    return sp.SparseSequential(*blocks)


def second(sp: Any) -> Any:
    """The sparse backbone of SECOND, PV-RCNN and Voxel R-CNN."""
    net = two_layers(sp, 4, 16, 0)
    for level, (ins, outs, pad) in enumerate([(16, 32, 1), (32, 64, 1), (64, 64, (0, 1, 1))], 1):
        net.add(block(sp, "SparseConv3d", ins, outs, 3, f"down{level}", stride=2, padding=pad))
        net.add(two_layers(sp, outs, outs, level))
    net.add(block(sp, "SparseConv3d", 64, 128, (3, 1, 1), "out", stride=(2, 1, 1)))
    return net


class UNet(nn.Module):
    """Four levels of 32 to 256 channels, with two submanifold layers a level each way."""

    def __init__(self, sp: Any) -> None:
        super().__init__()
        self.stem = block(sp, "SubMConv3d", 4, 32, 3, "same0")
        self.encoders = nn.ModuleList(two_layers(sp, 32 << i, 32 << i, i) for i in range(4))
        self.decoders = nn.ModuleList(two_layers(sp, 32 << i, 32 << i, i) for i in range(3))
        self.down, self.up = nn.ModuleList(), nn.ModuleList()
        for i in range(3):
            self.down.append(block(sp, "SparseConv3d", 32 << i, 64 << i, 2, f"down{i}", stride=2))
            self.up.append(block(sp, "SparseInverseConv3d", 64 << i, 32 << i, 2, f"down{i}"))

    def forward(self, x: Any) -> Any:
        levels = [self.encoders[0](self.stem(x))]
        for i in range(3):
            levels.append(self.encoders[i + 1](self.down[i](levels[i])))
        x = levels[3]
        for i in (2, 1, 0):
            x = self.decoders[i](self.up[i](x) + levels[i])
        return x


def network(build: Callable, make_scene: Callable[[], Scene], device: str, mode: str) -> Case:
    coords, (batch, *shape) = make_scene()
    trains = mode != "inference"
    dtype = torch.float32 if trains or device == "cpu" else torch.float16
    coords, features = coords.to(device), torch.randn(len(coords), 4, device=device, dtype=dtype)

    def step_with(sp: Any) -> Call:
        net = build(sp).to(device, dtype).train(trains)

        def step() -> None:
            with torch.set_grad_enabled(trains), torch.autocast(device, enabled=mode == "autocast"):
                y = net(sp.SparseConvTensor(features, coords, shape, batch)).features
            if trains:
                torch.autograd.grad(y, list(net.parameters()), torch.full_like(y, 1e-3))

        return step

    has_peer = device == "cpu" and find_spec("spconv")
    peers = {"spconv": step_with(import_module("spconv.pytorch"))} if has_peer else {}
    return Case(step_with(adapter), peers, wall=True)


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    detector = partial(network, second, partial(front, data, 1 if device == "cpu" else 4), device)
    if device == "cpu":  # spconv has no working backward pass there.
        yield "SECOND's backbone, one front", partial(detector, "inference")
        return
    yield "SECOND's backbone and backward, front, autocast, wall", partial(detector, "autocast")
    yield "SECOND's backbone and backward, front, float32, wall", partial(detector, "float32")
    yield "SECOND's backbone, front, float16, wall", partial(detector, "inference")
    unet = partial(network, UNet, partial(surfaces, data, 4), device, "autocast")
    yield "sparse U-Net and backward, surfaces, autocast, wall", unet
