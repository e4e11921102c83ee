"""Two sparse networks. `sp` is `spconv.pytorch`, or the adapter for it."""

from typing import Any

from torch import nn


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
