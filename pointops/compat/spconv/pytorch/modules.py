"""spconv's base class and containers."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

from pointops._ops.norm.modules import try_channels_second
from pointops.compat.spconv.pytorch.core import SparseConvTensor
from pointops.nn._fusion import is_plain_norm, is_plain_relu

__all__ = [
    "AddTable",
    "ConcatTable",
    "Identity",
    "JoinTable",
    "SparseBatchNorm",
    "SparseModule",
    "SparseReLU",
    "SparseSequential",
    "ToDense",
    "is_spconv_module",
]


class SparseModule(nn.Module):
    """A module that takes the sparse tensor itself. Others get only its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name


def is_spconv_module(module: nn.Module) -> bool:
    return isinstance(module, (SparseModule, SparseBatchNorm, SparseReLU))


class SparseSequential(SparseModule):
    """Runs modules in turn. A batch norm and its ReLU are fused, unless one has a hook."""

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        is_named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in [*(args[0].items() if is_named else enumerate(args)), *kwargs.items()]:
            self.add(module, str(name))

    def add(self, module: nn.Module, name: str | None = None) -> None:
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise KeyError(f"there is already a module named {name!r}")
        self.add_module(name, module)

    def __len__(self) -> int:
        return len(self._modules)

    def __getitem__(self, index: int) -> Any:
        return list(self._modules.values())[index]

    def forward(self, input: Any) -> Any:
        layers: list[Any] = list(self._modules.values())
        place = 0
        while place < len(layers):
            layer, count = layers[place], 1
            if is_spconv_module(layer) or not isinstance(input, SparseConvTensor):
                input = layer(input)
            else:
                features, count = _run_on_features(layers, place, input.features)
                input = self._with_features(input, features)
            place += count
        return input

    def _with_features(self, input: SparseConvTensor, features: Tensor) -> SparseConvTensor:
        return input.replace_feature(features)


def _run_on_features(layers: list[nn.Module], place: int, features: Tensor) -> tuple[Tensor, int]:
    """The result, and how many layers it took."""
    if is_plain_norm(layers[place]):
        with_relu = place + 1 < len(layers) and is_plain_relu(layers[place + 1])
        if (fused := try_channels_second(layers[place], features, with_relu)) is not None:
            return fused, 1 + with_relu
    return layers[place](features), 1


class SparseBatchNorm(nn.BatchNorm1d):
    def forward(self, input: Any) -> Any:
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseReLU(nn.ReLU):
    def forward(self, input: Any) -> Any:
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class Identity(SparseModule):
    def forward(self, input: Any) -> Any:
        return input


class ToDense(SparseModule):
    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()


class ConcatTable(SparseModule):
    """Gives its input to each of its modules, and lists their results."""

    def add(self, module: nn.Module) -> "ConcatTable":
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self._modules.values() if module is not None]


class AddTable(SparseModule):
    def forward(self, input: list[SparseConvTensor]) -> SparseConvTensor:
        return sum(input[1:], input[0])


class JoinTable(SparseModule):
    def forward(self, input: list[SparseConvTensor]) -> SparseConvTensor:
        return input[0].replace_feature(torch.cat([part.features for part in input], 1))
