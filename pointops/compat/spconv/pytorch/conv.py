"""spconv's convolutions."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from pointops._ops.voxel.convolution import sparse_conv
from pointops._ops.voxel.kernel_map import KernelMap, Sizes, for_each_axis
from pointops.compat.spconv.constants import allows_tf32
from pointops.compat.spconv.pytorch._window import WindowLayer
from pointops.compat.spconv.pytorch.core import SparseConvTensor

__all__ = [
    "SparseConv1d",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTranspose1d",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseConvTranspose4d",
    "SparseConvolution",
    "SparseInverseConv1d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseInverseConv4d",
    "SubMConv1d",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
]


# mmdetection3d converts old checkpoints by replacing `SparseModule._load_from_state_dict`, so this
# class must not define that.
class SparseConvolution(WindowLayer):
    """The base of all the convolutions. Its weight is (out_channels, *kernel_size, in_channels)."""

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes = 3,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Sizes = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: str | None = None,
        algo: Any = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(ndim, kernel_size, stride, padding, dilation, subm, indice_key, algo, name)
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"groups must divide {in_channels} and {out_channels} channels, got {groups}"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.transposed, self.inverse, self.fp32_accum = transposed, inverse, fp32_accum
        self.output_padding = list(for_each_axis("output_padding", output_padding, ndim, least=0))
        self.conv1x1 = math.prod(self.kernel_size) == 1 and (subm or math.prod(self.stride) == 1)

        def parameter(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape, device=device, dtype=dtype))

        self.weight = parameter(*self._weight_shape())
        self.register_parameter("bias", parameter(out_channels) if bias else None)
        self.reset_parameters()

    def _weight_shape(self) -> tuple[int, ...]:
        return self.out_channels, *self.kernel_size, self.in_channels // self.groups

    def reset_parameters(self) -> None:
        bound = (self.weight.numel() / self.out_channels) ** -0.5
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def _weight_for(self, m: KernelMap) -> Tensor:
        if self.conv1x1 and self.groups == 1:
            return self._matrix().view(self.out_channels, *self.kernel_size, -1)
        return self.weight

    def _matrix(self) -> Tensor:
        """spconv reads the memory of a kernel of one as (in, out), and checkpoints depend on it."""
        return self.weight.reshape(self.in_channels, self.out_channels).T

    def _apply_window(self, features: Tensor, m: KernelMap) -> Tensor:
        if features.shape[1:] != (self.in_channels,):
            raise ValueError(
                f"features must have shape (N, {self.in_channels}), got {tuple(features.shape)}"
            )
        bias: Any = self.bias
        return sparse_conv(features, self._weight_for(m), m, bias, allow_tf32=allows_tf32())

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        if self.conv1x1 and self.groups == 1 and self._keeps_rows(input):
            bias: Any = self.bias
            return input.replace_feature(functional.linear(input.features, self._matrix(), bias))
        return super().forward(input)

    def _keeps_rows(self, input: SparseConvTensor) -> bool:
        if self.inverse:
            return input.find_indice_pair(self.indice_key) is None
        return self.subm or not any(self.padding)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}"


class _Regular(SparseConvolution):
    subm = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: str | None = None,
        algo: Any = None,
        fp32_accum: bool | None = None,
        **kwargs: Any,
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation, groups
        kwargs.update(indice_key=indice_key, algo=algo, fp32_accum=fp32_accum)
        super().__init__(self.ndim, *sizes, bias, self.subm, transposed=self.transposed, **kwargs)


class _Submanifold(_Regular):
    subm = True


class _Transposed(_Regular):
    transposed = True


class _Inverse(SparseConvolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        indice_key: str,
        bias: bool = True,
        algo: Any = None,
        fp32_accum: bool | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs.update(bias=bias, indice_key=indice_key, algo=algo, fp32_accum=fp32_accum)
        super().__init__(self.ndim, in_channels, out_channels, kernel_size, inverse=True, **kwargs)


class SparseConv1d(_Regular):
    ndim = 1


class SparseConv2d(_Regular):
    ndim = 2


class SparseConv3d(_Regular):
    ndim = 3


class SparseConv4d(_Regular):
    ndim = 4


class SubMConv1d(_Submanifold):
    ndim = 1


class SubMConv2d(_Submanifold):
    ndim = 2


class SubMConv3d(_Submanifold):
    ndim = 3


class SubMConv4d(_Submanifold):
    ndim = 4


class SparseConvTranspose1d(_Transposed):
    ndim = 1


class SparseConvTranspose2d(_Transposed):
    ndim = 2


class SparseConvTranspose3d(_Transposed):
    ndim = 3


class SparseConvTranspose4d(_Transposed):
    ndim = 4


class SparseInverseConv1d(_Inverse):
    ndim = 1


class SparseInverseConv2d(_Inverse):
    ndim = 2


class SparseInverseConv3d(_Inverse):
    ndim = 3


class SparseInverseConv4d(_Inverse):
    ndim = 4
