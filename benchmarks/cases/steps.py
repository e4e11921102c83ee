"""The forward and backward passes of whole networks, with their searches and maps."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import pointops
from benchmarks.cases._peers import installed
from benchmarks.cases.voxel_convolution import Scene, front, whole_scans
from benchmarks.data import Data
from benchmarks.measure import KERNELS, WALL, Call, Case
from benchmarks.networks.dgcnn import Dgcnn, PlainDgcnn
from benchmarks.networks.point_transformer import PointTransformer
from benchmarks.networks.pointnet2 import PointNet2
from benchmarks.networks.sparse import UNet, second
from pointops.compat.spconv import pytorch as adapter


def step(net: nn.Module, forward: Callable[[], Tensor], autocast: bool = False) -> Call:
    """One pass through `net`, and back if it is training. The optimiser is left out."""
    parameters = list(net.parameters())

    def run() -> None:
        with torch.set_grad_enabled(net.training), torch.autocast("cuda", enabled=autocast):
            y = forward()
        if net.training:
            torch.autograd.grad(y, parameters, torch.full_like(y, 1e-3))

    return run


def sparse(build: Callable, make_scene: Callable[[], Scene], device: str, mode: str) -> Case:
    coords, (batch, *shape) = make_scene()
    trains = mode != "inference"
    dtype = torch.float32 if trains or device == "cpu" else torch.float16
    coords, features = coords.to(device), torch.randn(len(coords), 4, device=device, dtype=dtype)

    def step_with(sp: Any) -> Call:
        net = build(sp).to(device, dtype).train(trains)
        make_input = partial(sp.SparseConvTensor, features, coords, shape, batch)
        return step(net, lambda: net(make_input()).features, mode == "autocast")

    peers = {name: step_with(sp) for name, sp in installed("spconv.pytorch", device).items()}
    return Case(step_with(adapter), peers)


def beside(ours: nn.Module, name: str, plain: nn.Module, xyz: Tensor, half: bool = False) -> Case:
    nets: dict[str, Any] = {"": ours, name: plain, "torch.compile": torch.compile(plain)}
    steps = {key: step(net.to(xyz.device), partial(net, xyz), half) for key, net in nets.items()}
    return Case(steps.pop(""), steps)


def pointnet2_input(data: Data, batch: int, device: str) -> Tensor:
    return 1.5 * data.surfaces(batch, 4096).to(device)


def pointnet2(data: Data, batch: int, device: str) -> Case:
    xyz = pointnet2_input(data, batch, device)
    return beside(PointNet2(fused=True), "PyTorch's layers", PointNet2(fused=False), xyz)


def dgcnn(data: Data, batch: int, device: str) -> Case:
    return beside(Dgcnn(), "PyTorch", PlainDgcnn(), data.surfaces(batch, 1024).to(device))


def point_transformer(data: Data, points: int, device: str) -> Case:
    plain, xyz = PointTransformer(), torch.cat(data.scan_samples(points)).to(device)
    ours = pointops.nn.accelerate(copy.deepcopy(plain))
    return beside(ours, "PyTorch's norms", plain, xyz, half=device == "cuda")


def with_clock(make: Callable[[], Case], clock: str) -> Case:
    return replace(make(), wall=clock == WALL, kernels=clock == KERNELS)


def cases(data: Data, device: str) -> Iterator[tuple[str, Callable[[], Case]]]:
    scenes = 4 if device == "cuda" else 1
    detector = partial(sparse, second, partial(front, data, scenes), device)
    unet = partial(sparse, UNet, partial(whole_scans, data, scenes), device)
    if device == "cpu":  # spconv has no working backward pass there.
        yield "SECOND's backbone, inference, one front", partial(detector, "inference")
        yield "Sparse U-Net, inference, a scan", partial(unet, "inference")
        yield "PointNet++, 2 x 4096", partial(pointnet2, data, 2, device)
        yield "DGCNN, 2 x 1024", partial(dgcnn, data, 2, device)
        yield "Point Transformer, 2 x 8192", partial(point_transformer, data, 8192, device)
        return
    steps = {
        "SECOND's backbone, autocast": partial(detector, "autocast"),
        "SECOND's backbone, float32": partial(detector, "float32"),
        "SECOND's backbone, float16 inference": partial(detector, "inference"),
        "Sparse U-Net, autocast": partial(unet, "autocast"),
        "PointNet++, 24 x 4096": partial(pointnet2, data, 24, device),
        "DGCNN, 32 x 1024": partial(dgcnn, data, 32, device),
        "Point Transformer, 2 x 65536, autocast": partial(point_transformer, data, 65536, device),
    }
    for name, make in steps.items():
        for clock in (KERNELS, WALL):
            yield name + clock, partial(with_clock, make, clock)
