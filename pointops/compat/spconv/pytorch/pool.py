"""spconv's pools. A maximum may be negative here, where spconv's stops at 0."""

from typing import Any, Literal

from torch import Tensor

import pointops
from pointops._ops.voxel.convolution import sparse_pool
from pointops._ops.voxel.kernel_map import KernelMap, Sizes
from pointops.compat.spconv.pytorch._window import WindowLayer
from pointops.compat.spconv.pytorch.core import SparseConvTensor
from pointops.compat.spconv.pytorch.modules import SparseModule

__all__ = [
    "SparseAvgPool1d",
    "SparseAvgPool2d",
    "SparseAvgPool3d",
    "SparseGlobalAvgPool",
    "SparseGlobalMaxPool",
    "SparseMaxPool1d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseMaxPool4d",
]


class _Pool(WindowLayer):
    _reduce: Literal["max", "mean"]

    # `subm` is from the spconv-plus fork, which VoxelNeXt's pooling head needs.
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        indice_key: str | None = None,
        algo: Any = None,
        record_voxel_count: bool = False,
        name: str | None = None,
        *,
        subm: bool = False,
    ) -> None:
        sizes = kernel_size, kernel_size if stride is None else stride, padding, dilation
        super().__init__(self.ndim, *sizes, subm, indice_key, algo, name)

    def _apply_window(self, features: Tensor, m: KernelMap) -> Tensor:
        return sparse_pool(features, m, self._reduce)


class SparseGlobalMaxPool(SparseModule):
    """From a sparse tensor to (B, C)."""

    def forward(self, input: SparseConvTensor) -> Tensor:
        return pointops.scatter_reduce(input.features, input.indices[:, 0], input.batch_size, "max")


class SparseGlobalAvgPool(SparseModule):
    """From a sparse tensor to (B, C)."""

    def forward(self, input: SparseConvTensor) -> Tensor:
        return pointops.scatter_reduce(
            input.features, input.indices[:, 0], input.batch_size, "mean"
        )


class SparseMaxPool1d(_Pool):
    ndim, _reduce = 1, "max"


class SparseMaxPool2d(_Pool):
    ndim, _reduce = 2, "max"


class SparseMaxPool3d(_Pool):
    ndim, _reduce = 3, "max"


class SparseMaxPool4d(_Pool):
    ndim, _reduce = 4, "max"


class SparseAvgPool1d(_Pool):
    ndim, _reduce = 1, "mean"


class SparseAvgPool2d(_Pool):
    ndim, _reduce = 2, "mean"


class SparseAvgPool3d(_Pool):
    ndim, _reduce = 3, "mean"
