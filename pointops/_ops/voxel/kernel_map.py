"""Kernel maps: which voxels each offset of a sparse convolution's kernel connects."""

import math
import operator
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from pointops._dispatch.arguments import whole_numbers
from pointops._dispatch.op import NO_GRADIENT, Op

Sizes = int | Sequence[int]
Mode = Literal["submanifold", "regular", "transposed"]


class Window(NamedTuple):
    """The arguments of `kernel_map` that a layer fixes."""

    mode: str
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    output_padding: tuple[int, ...]


class Side(NamedTuple):
    """A map's inputs or its outputs."""

    coords: Tensor
    grid_shape: tuple[int, ...]
    table: Tensor
    """(rows, offsets): for each row and offset, the row of the other side, or -1."""
    plan: Tensor | None
    """The `Plan` of csrc/ops/voxel/convolution. The inputs' is needed only for gradients."""


class Parts(NamedTuple):
    mode: str
    kernel_size: tuple[int, ...]
    inputs: Side
    outputs: Side
    duplicates: Tensor
    """The `DuplicateLists` of the rows that `kernel_map` was given."""


class KernelMap:
    """What `kernel_map` returns. It serves any number of layers, forward and backward.

    Its `coords`, (V_out, 1 + D), and `grid_shape` are those of the layers' results.

    Examples:
        >>> coords = torch.tensor([[0, 5], [0, 0], [0, 1]])
        >>> down = pointops.kernel_map(coords, (1, 8), 2, stride=2, mode="regular")
        >>> down
        KernelMap(regular, kernel (2,), from 3 voxels in (1, 8) to 2 in (1, 4) on cpu)
        >>> down.inverse().coords.tolist()
        [[0, 5], [0, 0], [0, 1]]
    """

    def __init__(self, parts: Parts) -> None:
        self._mode, self._kernel_size, self._inputs, self._outputs, self._duplicates = parts

    @property
    def coords(self) -> Tensor:
        """(V_out, 1 + D), the output voxels, with the batch index first."""
        return self._outputs.coords.long()

    @property
    def grid_shape(self) -> tuple[int, ...]:
        """(B, ...), the output grid."""
        return self._outputs.grid_shape

    @property
    def kernel_size(self) -> tuple[int, ...]:
        """The kernel's size along each axis."""
        return self._kernel_size

    def inverse(self) -> "KernelMap":
        """The map of the transposed convolution, read at this map's input rows, in their order."""
        is_back = self._mode in ("regular", "transposed")
        inputs, outputs = self._outputs, _with_plan(self._inputs, _may_train(), is_back)
        mode = f"inverse {self._mode}".removeprefix("inverse inverse ")
        return KernelMap(Parts(mode, self._kernel_size, inputs, outputs, self._duplicates))

    def __repr__(self) -> str:
        inputs, outputs = self._inputs, self._outputs
        return (
            f"KernelMap({self._mode}, kernel {self._kernel_size}, from {len(inputs.table)} voxels "
            f"in {inputs.grid_shape} to {len(outputs.table)} in {outputs.grid_shape} "
            f"on {outputs.table.device})"
        )


def kernel_map(
    coords: Tensor,
    grid_shape: Sequence[int],
    kernel_size: Sizes,
    *,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    output_padding: Sizes = 0,
    mode: Mode = "submanifold",
) -> KernelMap:
    """Finds the output voxels of a sparse convolution, and the inputs of each.

    A submanifold map never waits for the GPU. The others wait once, for the number of outputs.
    Of rows with the same coordinate, the first is the input that other voxels see.

    Args:
        coords: (V, 1 + D) integers, with the batch index first. D is 1 to 4.
        grid_shape: (B, ...), the batch size and the grid's size along each axis.
        kernel_size: An int, or one for each axis, as are the next four.
        stride: As in PyTorch's convolutions.
        padding: Likewise.
        dilation: Likewise.
        output_padding: As in PyTorch's transposed convolutions.
        mode: "submanifold" keeps the input rows, under an odd, centred kernel. "regular" has an
            output wherever the window holds a voxel, sorted by coordinate, and "transposed" is the
            same for the transposed convolution.

    Returns:
        The map for `sparse_conv` and `sparse_pool`, with the outputs' `coords`, (V_out, 1 + D).

    Examples:
        >>> coords = torch.tensor([[0, 0, 5], [0, 1, 1], [0, 0, 0]])
        >>> m = pointops.kernel_map(coords, (1, 8, 8), 2, stride=2, mode="regular")
        >>> m.coords.tolist(), m.grid_shape
        ([[0, 0, 0], [0, 0, 2]], (1, 4, 4))
    """
    shape = whole_numbers("grid_shape", grid_shape)
    if not 2 <= len(shape) <= 5:
        raise ValueError(f"grid_shape must be the batch size and one to four sizes, got {shape}")
    dims = len(shape) - 1
    kernel = for_each_axis("kernel_size", kernel_size, dims, least=1)
    steps = for_each_axis("stride", stride, dims, least=1)
    pads = for_each_axis("padding", padding, dims, least=0)
    gaps = for_each_axis("dilation", dilation, dims, least=1)
    extra = for_each_axis("output_padding", output_padding, dims, least=0)
    if mode not in ("submanifold", "regular", "transposed"):
        raise ValueError(f"mode must be 'submanifold', 'regular' or 'transposed', got {mode!r}")
    if mode != "transposed" and any(extra):
        raise ValueError(f"output_padding must be 0 in a {mode} map, got {output_padding}")
    if mode == "submanifold" and (max(steps) > 1 or any(pads)):
        raise ValueError(
            "stride must be 1 and padding 0 in a submanifold map, whose kernel is centred, got "
            f"stride {stride} and padding {padding}. To change the grid, pass mode='regular'"
        )
    return make_map(coords, shape, Window(mode, kernel, steps, pads, gaps, extra))


def make_map(
    coords: Tensor, shape: tuple[int, ...], window: Window, keeps_type: bool = False
) -> KernelMap:
    """`kernel_map` for a checked window. With `keeps_type`, int32 coordinates stay int32."""
    mode, kernel, steps, pads, gaps, extra = window
    trains = _may_train()
    if mode == "submanifold":
        table, duplicates = _submanifold_map(coords, shape, kernel, gaps)
        side = Side(coords, shape, table, _sparse_plan(table, trains, False))
        return KernelMap(Parts(mode, kernel, side, side, duplicates))

    sizes = [
        _output_size(mode, *axis)
        for axis in zip(shape[1:], kernel, steps, pads, gaps, extra, strict=True)
    ]
    if min(sizes) < 1:
        raise ValueError(
            f"kernel_size, dilation and padding must leave the output grid a cell along each axis, "
            f"got sizes {tuple(sizes)} from grid_shape {shape}"
        )
    output_shape = (shape[0], *sizes)
    output_coords, table, back_table, duplicates = _strided_map(
        coords, shape, output_shape, kernel, steps, pads, gaps, mode == "transposed", keeps_type
    )
    outputs = Side(output_coords, output_shape, table, _sparse_plan(table, trains, False))
    back_plan = _sparse_plan(back_table, False, True) if trains else None
    inputs = Side(coords, shape, back_table, back_plan)
    return KernelMap(Parts(mode, kernel, inputs, outputs, duplicates))


def is_first_of_cell(coords: Tensor, grid_shape: Sequence[int]) -> Tensor:
    """(V,) bools: whether no earlier row has the same coordinate."""
    ones = (1,) * (len(grid_shape) - 1)
    _, duplicates = _submanifold_map(coords, grid_shape, ones, ones)
    rows = torch.arange(coords.shape[0], device=coords.device)
    firsts: Tensor = duplicates[: coords.shape[0]] == rows
    return firsts


def for_each_axis(name: str, value: Any, dims: int, least: int) -> tuple[int, ...]:
    """An int, or one for each axis, as a tuple."""
    try:
        is_sequence = isinstance(value, (tuple, list)) or getattr(value, "ndim", 0) > 0
        sizes = (
            tuple(map(operator.index, value)) if is_sequence else (operator.index(value),) * dims
        )
    except TypeError:
        raise TypeError(f"{name} must be an int or one for each axis, got {value!r}") from None
    if len(sizes) != dims:
        raise ValueError(f"{name} must be an int or one for each of {dims} axes, got {sizes}")
    if min(sizes) < least or max(sizes) >= 2**31:
        got = f"{value}" if max(map(abs, sizes)) < 2**64 else "a number beyond 64 bits"
        raise ValueError(f"{name} must be at least {least} and below 2^31, got {got}")
    return sizes


def _output_size(
    mode: str, size: int, kernel: int, stride: int, padding: int, dilation: int, extra: int
) -> int:
    span = dilation * (kernel - 1) + 1
    if mode == "regular":
        return (size + 2 * padding - span) // stride + 1
    if extra >= max(stride, dilation):
        raise ValueError(f"output_padding must be below the stride or the dilation, got {extra}")
    return (size - 1) * stride - 2 * padding + span + extra


def _may_train() -> bool:
    """`torch.jit.trace` traces with gradients and without, and wants the same graph."""
    return torch.is_grad_enabled() or (not torch.compiler.is_compiling() and torch._C._is_tracing())


def _with_plan(side: Side, with_pairs: bool, is_back: bool) -> Side:
    if side.plan is not None and (not with_pairs or side.plan.shape[0] > side.table.shape[0]):
        return side
    plan = _sparse_plan(side.table, with_pairs, is_back)
    return Side(side.coords, side.grid_shape, side.table, plan)


def _fake_submanifold_map(
    coords: Tensor, grid_shape: Any, kernel_size: Sequence[int], dilation: Any
) -> tuple[Tensor, Tensor]:
    rows = coords.shape[0]
    table = coords.new_empty((rows, math.prod(kernel_size)), dtype=torch.int32)
    return table, table.new_empty(2 * rows + 1)


def _fake_strided_map(
    coords: Tensor, grid_shape: Any, output_shape: Any, kernel_size: Sequence[int], *others: Any
) -> tuple[Tensor, ...]:
    """The number of outputs is unknown, so `torch.compile` breaks its graph here."""
    rows = torch.library.get_ctx().new_dynamic_size()
    back_table, duplicates = _fake_submanifold_map(coords, grid_shape, kernel_size, None)
    *_, keeps_type = others
    dtype = coords.dtype if keeps_type else torch.int64
    output_coords = coords.new_empty((rows, coords.shape[1]), dtype=dtype)
    return output_coords, back_table.new_empty((rows, back_table.shape[1])), back_table, duplicates


def _fake_sparse_plan(table: Tensor, with_pairs: bool, is_back: bool) -> Tensor:
    """The sizes of `Plan::size_for`."""
    rows, volume = table.shape
    return table.new_empty((rows + volume + 2) // 2 * 2 + 2 * rows * volume if with_pairs else rows)


_submanifold_map = Op("submanifold_map", _fake_submanifold_map, NO_GRADIENT)
_strided_map = Op("strided_map", _fake_strided_map, NO_GRADIENT)
_sparse_plan = Op("sparse_plan", _fake_sparse_plan, NO_GRADIENT)
