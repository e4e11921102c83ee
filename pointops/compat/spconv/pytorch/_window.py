"""What spconv's convolutions and pools share: finding or making the map for an `indice_key`."""

from typing import Any

from torch import Tensor

from pointops._ops.voxel.kernel_map import KernelMap, Sizes, Window, for_each_axis, make_map
from pointops.compat.spconv.pytorch.core import IndiceData, SparseConvTensor
from pointops.compat.spconv.pytorch.modules import SparseModule


class WindowLayer(SparseModule):
    transposed = inverse = False

    def __init__(
        self,
        ndim: int,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        subm: bool,
        indice_key: str | None,
        algo: Any,
        name: str | None,
    ) -> None:
        super().__init__(name)
        self.ndim, self.subm, self.indice_key, self.algo = ndim, subm, indice_key, algo
        self.kernel_size = list(for_each_axis("kernel_size", kernel_size, ndim, least=1))
        self.stride = list(for_each_axis("stride", stride, ndim, least=1))
        self.padding = list(for_each_axis("padding", padding, ndim, least=0))
        self.dilation = list(for_each_axis("dilation", dilation, ndim, least=1))
        self.output_padding = [0] * ndim

    def _apply_window(self, features: Tensor, m: KernelMap) -> Tensor:
        raise NotImplementedError

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        if not isinstance(input, SparseConvTensor):
            raise TypeError(f"input must be a SparseConvTensor, got {type(input).__name__}")
        record = input.find_indice_pair(self.indice_key)
        output = input.shadow_copy()
        if record is None:
            record = self._new_record(input)
            if self.indice_key is not None:
                self._keep(record, output, self.indice_key)
        else:
            self._check_record(record, input)
        if self.inverse:
            m, output.indices, output.spatial_shape = (
                record.inverse_map,
                record.indices,
                record.spatial_shape,
            )
        else:
            m = record.map
            if not self.subm:
                output.indices, output.spatial_shape = record.out_indices, record.out_spatial_shape
        output._features = self._apply_window(input.features, m)
        return output

    def _new_record(self, input: SparseConvTensor) -> IndiceData:
        if self.inverse:
            raise ValueError(
                f"an inverse layer needs the indice_key of an earlier strided layer, got "
                f"{self.indice_key!r} beside the keys {list(input.indice_dict)}"
            )
        shape = input._grid_shape()
        if len(shape) != 1 + self.ndim:
            raise ValueError(
                f"input must have the layer's {self.ndim} axes, got {len(shape) - 1} axes"
            )
        # spconv ignores a submanifold layer's stride and padding, and so does its map.
        mode = "transposed" if self.transposed else "submanifold" if self.subm else "regular"
        sizes = self.kernel_size, self.stride, self.padding, self.dilation, self.output_padding
        window = Window(mode, *map(tuple, sizes))
        m = make_map(input.indices, shape, window, keeps_type=True)
        return IndiceData(m, input, self.dilation, self.subm)

    def _keep(self, record: IndiceData, output: SparseConvTensor, key: str) -> None:
        """In a copy of the dict, so that a sibling branch does not see the key."""
        output.indice_dict = output.indice_dict | {key: record}

    def _check_record(self, record: IndiceData, input: SparseConvTensor) -> None:
        """Comparing the indices themselves would wait for the GPU."""
        if record.is_subm != self.subm or not (self.subm or self.inverse):
            raise ValueError(
                f"indice_key {self.indice_key!r} already belongs to another layer. Only "
                "submanifold layers share a key, and a strided layer with its inverse"
            )
        if not self._fits_window(record):
            raise ValueError(
                f"indice_key {self.indice_key!r} was made for kernel_size {record.ksize} and "
                f"dilation {record.dilation}, got {self.kernel_size} and {self.dilation}"
            )
        rows, shape = input.indices.shape[0], list(input.spatial_shape)
        if rows != record.out_rows or shape != record.out_spatial_shape:
            raise ValueError(
                f"indice_key {self.indice_key!r} was made for {record.out_rows} voxels in "
                f"{record.out_spatial_shape}, got {rows} in {shape}"
            )

    def _fits_window(self, record: IndiceData) -> bool:
        return record.ksize == self.kernel_size and (
            self.inverse or record.dilation == self.dilation
        )

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation", "indice_key"
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
