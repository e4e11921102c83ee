"""spconv's tensor, and the record that it keeps for each `indice_key`."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from pointops._ops.voxel.dense import to_dense
from pointops._ops.voxel.kernel_map import KernelMap

__all__ = ["IndiceData", "SparseConvTensor"]

Self = TypeVar("Self", bound="SparseConvTensor")


class IndiceData:
    """A kernel map, with the indices on both of its sides."""

    def __init__(
        self, m: KernelMap, source: "SparseConvTensor", dilation: Sequence[int], is_subm: bool
    ) -> None:
        self.map, self.is_subm = m, is_subm
        self.ksize, self.dilation = list(m.kernel_size), list(dilation)
        self.indices, self.spatial_shape = source.indices, source.spatial_shape
        self.out_indices = source.indices if is_subm else m._outputs.coords.int()
        self.out_rows, self.out_spatial_shape = self.out_indices.shape[0], list(m.grid_shape[1:])

    @cached_property
    def inverse_map(self) -> KernelMap:
        return self.map.inverse()

    @cached_property
    def indice_pairs(self) -> Tensor:
        """(2, offsets, N): each offset's input rows and output rows, and then -1."""
        inputs = self.map._outputs.table.T
        outputs = (inputs < 0).sort(dim=1, stable=True).indices[:, : len(self.indices)]
        inputs = inputs.gather(1, outputs)
        pairs = torch.stack([inputs, torch.where(inputs < 0, -1, outputs).int()])
        return torch.nn.functional.pad(pairs, (0, len(self.indices) - pairs.shape[2]), value=-1)

    @property
    def indice_pair_num(self) -> Tensor:
        return (self.map._outputs.table >= 0).sum(0, dtype=torch.int32)


class SparseConvTensor:
    """Features (N, C) at `indices` (N, 1 + D), which have the batch index first.

    Callers change `indices` and the features one after the other, so only layers compare them.
    """

    # Other packages copy these from tensor to tensor. Nothing here reads them.
    thrust_allocator = _timer = int8_scale = None

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Sequence[Any],
        batch_size: int,
        grid: Any = None,
        voxel_num: Any = None,
        indice_dict: dict[str, IndiceData] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: Any = None,
    ) -> None:
        self._features, self.indices = features, indices
        self.spatial_shape, self.batch_size = [int(size) for size in spatial_shape], batch_size
        if indices.dim() != 2 or indices.shape[1] != 1 + len(self.spatial_shape):
            raise ValueError(
                f"indices must have shape (N, {1 + len(self.spatial_shape)}) to go with "
                f"spatial_shape {self.spatial_shape}, got {tuple(indices.shape)}"
            )
        self.indice_dict = {} if indice_dict is None else indice_dict
        self.grid, self.voxel_num, self.force_algo = grid, voxel_num, force_algo
        self.benchmark = benchmark
        self.benchmark_record: dict[str, Any] = {}

    @classmethod
    def from_dense(cls: type[Self], x: Tensor) -> Self:
        """The cells of (B, ..., C) that are not all zero."""
        occupied = (x != 0).any(-1)
        return cls(x[occupied], occupied.nonzero().int(), x.shape[1:-1], x.shape[0])

    @property
    def features(self) -> Tensor:
        return self._features

    # spconv 2 refuses this, but 1.x programs depend on it.
    @features.setter
    def features(self, features: Tensor) -> None:
        self._features = features

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    @property
    def sparity(self) -> float:
        return len(self.indices) / (self.spatial_size * self.batch_size)

    def shadow_copy(self: Self) -> Self:
        """Another tensor object with the same parts."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def replace_feature(self: Self, feature: Tensor) -> Self:
        twin = self.shadow_copy()
        twin._features = feature
        return twin

    def select_by_index(self: Self, valid_indices: Tensor) -> Self:
        selected = self.replace_feature(self._features[valid_indices])
        selected.indices, selected.indice_dict = self.indices[valid_indices], {}
        return selected

    def find_indice_pair(self, key: str | None) -> IndiceData | None:
        return None if key is None else self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> Tensor:
        """(B, C, ...), or (B, ..., C)."""
        grid = to_dense(self._features, self.indices, self._grid_shape())
        return grid if channels_first else grid.movedim(1, -1).contiguous()

    def _grid_shape(self) -> tuple[int, ...]:
        return int(self.batch_size), *map(int, self.spatial_shape)

    def __add__(self: Self, other: "SparseConvTensor | Tensor") -> Self:
        """Row by row, with no regard to the indices."""
        terms = other.features if isinstance(other, SparseConvTensor) else other
        return self.replace_feature(self._features + terms)

    __radd__ = __add__

    def __repr__(self) -> str:
        return f"SparseConvTensor({tuple(self._features.shape)} in {self._grid_shape()})"
