"""Convolution and pooling layers on a `SparseTensor`."""

import math
import operator
from typing import Any, Literal

import torch
from torch import nn

from pointops._ops.voxel.convolution import sparse_conv, sparse_pool
from pointops._ops.voxel.kernel_map import KernelMap, Sizes, Window, for_each_axis
from pointops.nn._sparse_tensor import Sites, SparseTensor, on_sites


class _Layer(nn.Module):
    """What all the sparse layers share: a window, whose attributes are named as PyTorch's are."""

    _mode: str

    def __init__(
        self,
        dims: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        output_padding: Sizes = 0,
    ) -> None:
        super().__init__()
        if dims not in (1, 2, 3, 4):
            raise ValueError(f"dims must be 1, 2, 3 or 4, got {dims!r}")
        self.kernel_size = for_each_axis("kernel_size", kernel_size, dims, least=1)
        self.stride = for_each_axis("stride", stride, dims, least=1)
        self.padding = for_each_axis("padding", padding, dims, least=0)
        self.dilation = for_each_axis("dilation", dilation, dims, least=1)
        self.output_padding = for_each_axis("output_padding", output_padding, dims, least=0)

    def _map_for(self, x: Any) -> tuple[KernelMap, Sites]:
        if not isinstance(x, SparseTensor):
            raise TypeError(f"x must be a SparseTensor, got {type(x).__name__}")
        if len(x.grid_shape) != 1 + len(self.kernel_size):
            raise ValueError(
                f"x must have the layer's {len(self.kernel_size)} axes, got grid_shape "
                f"{x.grid_shape}. Give the layer dims={len(x.grid_shape) - 1}"
            )
        if self._mode == "inverse":
            m, sites = x._sites.back()
            if m.kernel_size != self.kernel_size:
                raise ValueError(
                    f"kernel_size must be that of the layer to undo, {m.kernel_size}, "
                    f"got {self.kernel_size}"
                )
            return m, sites
        sizes = self.kernel_size, self.stride, self.padding, self.dilation, self.output_padding
        return x._sites.through(Window(self._mode, *sizes))

    def extra_repr(self) -> str:
        defaults = {"kernel_size": 0, "stride": 1, "padding": 0, "dilation": 1, "output_padding": 0}
        shown = [name for name, usual in defaults.items() if set(getattr(self, name)) != {usual}]
        return ", ".join(f"{name}={getattr(self, name)}" for name in shown)


class _Convolution(_Layer):
    def _make_parameters(
        self, in_channels: int, out_channels: int, groups: int, bias: bool
    ) -> None:
        sizes = {"in_channels": in_channels, "out_channels": out_channels, "groups": groups}
        for name, size in sizes.items():
            if not hasattr(size, "__index__"):
                raise TypeError(f"{name} must be an int, got {type(size).__name__}")
            if operator.index(size) < 1:
                raise ValueError(f"{name} must be positive, got {size}")
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"groups must divide both numbers of channels, got {groups} for {in_channels} "
                f"and {out_channels}"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.weight = nn.Parameter(
            torch.empty(out_channels, *self.kernel_size, in_channels // groups)
        )
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Uniform within one over the root of a window's inputs, as in PyTorch's convolutions."""
        bound = math.prod(self.weight.shape[1:]) ** -0.5
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, x: SparseTensor) -> SparseTensor:
        """From features (V, in_channels) to (V_out, out_channels)."""
        m, sites = self._map_for(x)
        # The op would take a multiple of the channels for more groups.
        if x.features.shape[1] != self.in_channels:
            raise ValueError(f"x must have {self.in_channels} channels, got {x.features.shape[1]}")
        bias: Any = self.bias
        return on_sites(sparse_conv(x.features, self.weight, m, bias), sites)

    def extra_repr(self) -> str:
        groups = f", groups={self.groups}" * (self.groups > 1)
        bias = ", bias=False" * (self.bias is None)
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}{groups}{bias}"


class SubmanifoldConv(_Convolution):
    """A convolution whose outputs are its input voxels, in their order.

    Its weight is (out_channels, *kernel_size, in_channels / groups). The kernel is odd and centred,
    and `dims` is the number of the grid's axes. The other arguments are as in `torch.nn.Conv3d`.

    Examples:
        >>> coords = torch.tensor([[0, 1, 2, 3], [0, 1, 2, 4]])
        >>> x = pointops.nn.SparseTensor(torch.randn(2, 4), coords, (1, 8, 8, 8))
        >>> pointops.nn.SubmanifoldConv(4, 16)(x)
        SparseTensor(2 voxels in (1, 8, 8, 8), 16 channels)
    """

    _mode = "submanifold"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes = 3,
        *,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        dims: int = 3,
    ) -> None:
        super().__init__(dims, kernel_size, dilation=dilation)
        if not all(size % 2 for size in self.kernel_size):
            raise ValueError(f"kernel_size must be odd in a submanifold layer, got {kernel_size}")
        self._make_parameters(in_channels, out_channels, groups, bias)


class SparseConv(_Convolution):
    """A convolution with an output wherever its window holds a voxel, sorted by coordinate.

    Its weight is (out_channels, *kernel_size, in_channels / groups), and `dims` is the number of
    the grid's axes. The other arguments are as in `torch.nn.Conv3d`.

    Examples:
        >>> coords = torch.tensor([[0, 1, 2, 2], [0, 1, 2, 3]])
        >>> x = pointops.nn.SparseTensor(torch.randn(2, 4), coords, (1, 8, 8, 8))
        >>> pointops.nn.SparseConv(4, 16, 2, stride=2)(x)
        SparseTensor(1 voxels in (1, 4, 4, 4), 16 channels)
    """

    _mode = "regular"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        *,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        dims: int = 3,
    ) -> None:
        super().__init__(dims, kernel_size, stride, padding, dilation)
        self._make_parameters(in_channels, out_channels, groups, bias)


class SparseConvTranspose(_Convolution):
    """A transposed convolution, which makes a voxel wherever an input reaches.

    Its weight is (out_channels, *kernel_size, in_channels / groups), and `dims` is the number of
    the grid's axes. The other arguments are as in `torch.nn.ConvTranspose3d`.

    Examples:
        >>> x = pointops.nn.SparseTensor(torch.randn(1, 4), torch.tensor([[0, 1, 2]]), (1, 4, 4))
        >>> pointops.nn.SparseConvTranspose(4, 16, 2, stride=2, dims=2)(x)
        SparseTensor(4 voxels in (1, 8, 8), 16 channels)
    """

    _mode = "transposed"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        *,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        dims: int = 3,
    ) -> None:
        super().__init__(dims, kernel_size, stride, padding, dilation, output_padding)
        self._make_parameters(in_channels, out_channels, groups, bias)


class SparseInverseConv(_Convolution):
    """The transposed convolution back to the voxels before the last layer that made new ones.

    It takes that layer's stride and padding, and must have its `kernel_size`. A second one undoes
    the layer before that, as in a U-Net. Its weight is (out_channels, *kernel_size, in_channels /
    groups), and `dims` is the number of the grid's axes.

    Examples:
        >>> coords = torch.tensor([[0, 1, 2, 2], [0, 1, 2, 3]])
        >>> x = pointops.nn.SparseTensor(torch.randn(2, 4), coords, (1, 8, 8, 8))
        >>> coarse = pointops.nn.SparseConv(4, 16, 2, stride=2)(x)
        >>> x + pointops.nn.SparseInverseConv(16, 4, 2)(coarse)
        SparseTensor(2 voxels in (1, 8, 8, 8), 4 channels)
    """

    _mode = "inverse"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        *,
        groups: int = 1,
        bias: bool = True,
        dims: int = 3,
    ) -> None:
        super().__init__(dims, kernel_size)
        self._make_parameters(in_channels, out_channels, groups, bias)


class SparsePool(_Layer):
    """The "max", "mean" or "sum" of the voxels in each window, as (V_out, C).

    The stride is by default the kernel's size, and `dims` is the number of the grid's axes.

    Examples:
        >>> coords = torch.tensor([[0, 0], [0, 1], [0, 5]])
        >>> x = pointops.nn.SparseTensor(torch.tensor([[-3.0], [-2], [4]]), coords, (1, 8))
        >>> pointops.nn.SparsePool(2, dims=1)(x).features.tolist()
        [[-2.0], [4.0]]
    """

    _mode = "regular"

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        *,
        dilation: Sizes = 1,
        reduce: Literal["max", "mean", "sum"] = "max",
        dims: int = 3,
    ) -> None:
        super().__init__(
            dims, kernel_size, kernel_size if stride is None else stride, padding, dilation
        )
        self.reduce = reduce

    def forward(self, x: SparseTensor) -> SparseTensor:
        """From features (V, C) to (V_out, C)."""
        m, sites = self._map_for(x)
        return on_sites(sparse_pool(x.features, m, self.reduce), sites)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, reduce={self.reduce!r}"
