"""Puts the fused norm behind the batch norms of a model that was written for PyTorch's.

A module is accelerated by giving it a subclass of its own class, in which one of the two mixins
below comes just before PyTorch's `forward`. So a user's subclass keeps its `forward`, and reaches
the fused kernels through `super()`. Nothing is stored on the module, and each call decides afresh
what it may fuse, so hooks and replaced children are honoured whenever they come.
"""

import copy
import functools
from collections.abc import Sequence
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.jit import is_scripting  # type: ignore[attr-defined]
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import parametrize

from pointops._ops.norm.modules import is_plain_eager, try_channels_second
from pointops.nn._fusion import NORM_FORWARDS, is_plain_norm, is_plain_relu

Model = TypeVar("Model", bound=nn.Module)


def accelerate(model: Model) -> Model:
    """Makes a model's `BatchNorm1d` and `BatchNorm2d`, subclasses included, use the fused kernels.

    In a `Sequential`, a `ReLU` that follows such a norm is fused into it, unless either has a hook.
    Parameters, `state_dict`, hooks and `isinstance` are as before. Compiled, exported and traced
    models keep PyTorch's own norm, and so do the inputs that PyTorch refuses.

    Args:
        model: Any module. It is changed in place.

    Returns:
        `model`.

    Examples:
        >>> model = torch.nn.Sequential(torch.nn.BatchNorm1d(1), torch.nn.ReLU())
        >>> pointops.nn.accelerate(model)(torch.tensor([[1.0], [5.0]])).round().tolist()
        [[0.0], [1.0]]
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    for module in model.modules():
        children = module.children() if isinstance(module, nn.Sequential) else ()
        # A parametrized module already has a class of its own, which PyTorch means to take off.
        if isinstance(module, _Accelerated) or parametrize.is_parametrized(module):
            continue
        if any(map(_is_norm, (module, *children))):
            module.__class__ = _accelerated_class(type(module))  # type: ignore[arg-type]
    return model


def accelerate_everything(_torch: object) -> None:
    """For the runner's `--accelerate`. It changes PyTorch's classes, so no pickle changes."""
    for kind, forward in (
        (_BatchNorm, _any_norm_forward),
        (nn.Sequential, _any_sequential_forward),
    ):
        if kind.forward is not forward:
            kind.forward.__name__ = "_plain_forward"  # TorchScript names a method by this.
            kind._plain_forward, kind.forward = kind.forward, forward  # type: ignore[union-attr, method-assign]


# TorchScript compiles these two, but for what `is_scripting` rules out.
def _any_norm_forward(self: Any, input: Tensor) -> Tensor:
    if not is_scripting():
        y = _try_norm(self, input, relu=False) if _is_norm(self) else None
        if y is not None:
            return y
    return self._plain_forward(input)  # type: ignore[no-any-return]


def _any_sequential_forward(self: Any, input: Tensor) -> Tensor:
    if not is_scripting():
        return _run_fusing(list(self), input)  # type: ignore[no-any-return]
    return self._plain_forward(input)  # type: ignore[no-any-return]


def _is_norm(module: nn.Module) -> bool:
    return isinstance(module, (nn.BatchNorm1d, nn.BatchNorm2d))


class _Accelerated:
    _plain_class: type

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle cannot name a class that was made at run time, so it names the plain one."""
        return _new_accelerated, (self._plain_class,), *super().__reduce_ex__(2)[2:]

    def __prepare_scriptable__(self) -> Any:
        """TorchScript gets a twin of the plain class, with the same parameters."""
        twin: Any = object.__new__(self._plain_class)
        twin.__dict__.update(self.__dict__, _modules=copy.copy(self.__dict__["_modules"]))
        return twin


class _AcceleratedNorm(_Accelerated, _BatchNorm):
    def forward(self, input: Tensor) -> Tensor:
        y = _try_norm(self, input, relu=False)
        return super().forward(input) if y is None else y


class _AcceleratedSequential(_Accelerated, nn.Sequential):
    def forward(self, input: Any) -> Any:
        return _run_fusing(list(self), input)


NORM_FORWARDS.update([_AcceleratedNorm.forward, _any_norm_forward])


def _try_norm(norm: Any, x: Any, relu: bool) -> Tensor | None:
    if not is_plain_eager(x):
        return None
    norm._check_input_dim(x)
    return try_channels_second(norm, x, relu)


def _run_fusing(layers: Sequence[nn.Module], x: Any) -> Any:
    """Runs the layers in turn, with one kernel for each norm and the ReLU after it."""
    place = 0
    while place < len(layers):
        y = None
        if place + 1 < len(layers) and is_plain_relu(layers[place + 1]):
            y = _try_norm(layers[place], x, relu=True) if is_plain_norm(layers[place]) else None
        x, place = (layers[place](x), place + 1) if y is None else (y, place + 2)
    return x


@functools.cache
def _accelerated_class(plain: type) -> type:
    mixin = _AcceleratedSequential if issubclass(plain, nn.Sequential) else _AcceleratedNorm
    # Initialisers and torch.fx tell layers by these names.
    names = {"__module__": plain.__module__, "__qualname__": plain.__qualname__}
    bases = (mixin,) if plain is nn.Sequential else (plain, mixin)
    return type(plain.__name__, bases, names | {"_plain_class": plain})


def _new_accelerated(plain: type) -> Any:
    return object.__new__(_accelerated_class(plain))


_new_accelerated.__module__ = "pointops.nn"  # Pickles name it, and must not name a private module.
