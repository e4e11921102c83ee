"""The layers of spconv 1.x. They differ from version 2's where its checkpoints depend on it."""

import math
from typing import Any

import torch
from torch import Tensor

from pointops._ops.voxel.kernel_map import KernelMap
from pointops.compat.spconv.pytorch import conv, modules
from pointops.compat.spconv.pytorch.core import IndiceData, SparseConvTensor
from pointops.compat.spconv.pytorch.modules import (
    AddTable,
    ConcatTable,
    Identity,
    JoinTable,
    SparseModule,
    ToDense,
    is_spconv_module,
)
from pointops.compat.spconv.pytorch.pool import SparseMaxPool2d, SparseMaxPool3d

__all__ = [
    "AddTable",
    "ConcatTable",
    "Identity",
    "JoinTable",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTensor",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvolution",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
    "ToDense",
    "is_spconv_module",
]


class SparseSequential(modules.SparseSequential):
    """A dense layer changes the features of the tensor that it is given."""

    def _with_features(self, input: SparseConvTensor, features: Tensor) -> SparseConvTensor:
        input.features = features
        return input


class SparseConvolution(conv.SparseConvolution):
    """Its weight is (*kernel_size, in_channels, out_channels).

    A layer that finds its key uses that map whatever its own kernel, with as many of its first
    weights as the map has offsets. Cylinder3D was trained so.
    """

    def __init__(self, *args: Any, use_hash: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.conv1x1 = math.prod(self.kernel_size) == 1

    def _weight_shape(self) -> tuple[int, ...]:
        return *self.kernel_size, self.in_channels // self.groups, self.out_channels

    def _weight_for(self, m: KernelMap) -> Tensor:
        used = self.weight.flatten(0, -3)[: math.prod(m.kernel_size)]
        return torch.unflatten(used, 0, m.kernel_size).movedim(-1, 0)

    def _keeps_rows(self, input: SparseConvTensor) -> bool:
        return True

    def _keep(self, record: IndiceData, output: SparseConvTensor, key: str) -> None:
        """All the tensors of a network share one dict, so sibling branches share their keys."""
        output.indice_dict[key] = record

    def _fits_window(self, record: IndiceData) -> bool:
        if self.subm:
            return math.prod(record.ksize) <= math.prod(self.kernel_size)
        return super()._fits_window(record)


class SparseConv2d(SparseConvolution, conv.SparseConv2d):
    pass


class SparseConv3d(SparseConvolution, conv.SparseConv3d):
    pass


class SparseConv4d(SparseConvolution, conv.SparseConv4d):
    pass


class SubMConv2d(SparseConvolution, conv.SubMConv2d):
    pass


class SubMConv3d(SparseConvolution, conv.SubMConv3d):
    pass


class SubMConv4d(SparseConvolution, conv.SubMConv4d):
    pass


class SparseConvTranspose2d(SparseConvolution, conv.SparseConvTranspose2d):
    pass


class SparseConvTranspose3d(SparseConvolution, conv.SparseConvTranspose3d):
    pass


class SparseInverseConv2d(SparseConvolution, conv.SparseInverseConv2d):
    pass


class SparseInverseConv3d(SparseConvolution, conv.SparseInverseConv3d):
    pass
