"""An op's arguments as its schema declares them: their names, defaults and types."""

import math
import operator
import sys
from collections.abc import Sequence
from numbers import Integral
from typing import Any, SupportsFloat, SupportsIndex

import torch
from torch import Tensor

_DESCRIPTIONS = {
    "Tensor": "a tensor",
    "int": "an int",
    "float": "a number",
    "bool": "a bool",
    "str": "a string",
    "List[int]": "a tuple of ints",
    "List[float]": "a tuple of numbers",
    "List[bool]": "a tuple of bools",
}


class Signature:
    def __init__(self, schema: torch.FunctionSchema) -> None:
        self.names = tuple(argument.name for argument in schema.arguments)
        self._types = tuple(str(argument.type) for argument in schema.arguments)
        self._defaults = tuple(argument.default_value for argument in schema.arguments)
        self.tensor_names = tuple(
            name for name, kind in zip(self.names, self._types, strict=True) if "Tensor" in kind
        )

    def with_defaults(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """Appends the trailing defaults, which callers and the dispatcher leave out."""
        return inputs + self._defaults[len(inputs) :]

    def check(self, inputs: Sequence[Any]) -> None:
        """Raises for the first input that does not fit its type, if there is one."""
        for name, value, schema_type in zip(self.names, inputs, self._types, strict=False):
            check_type(name, value, schema_type)


def check_type(name: str, value: Any, schema_type: str) -> None:
    """Raises an error that names the argument. PyTorch's own would print the whole schema."""
    optional = schema_type.startswith("Optional[")
    if optional and value is None:
        return
    kind = _inner(schema_type) if optional else schema_type
    if not _fits(value, kind):
        wanted = _DESCRIPTIONS[kind] + (" or None" if optional else "")
        raise TypeError(f"{name} must be {wanted}, got {type(value).__name__}") from None
    refuse_nested(name, value)
    if _overflows(value, kind):
        raise ValueError(f"{name} must fit in 64 bits, got a larger number") from None


def refuse_nested(name: str, value: Any) -> None:
    if isinstance(value, Tensor) and value.is_nested:
        raise TypeError(
            f"{name} must be a dense tensor, got a nested one. Where the op takes a packed batch, "
            f"pass a jagged tensor's values() and offsets(). Elsewhere pass "
            f"torch.nested.to_padded_tensor({name}, 0), with offsets().diff() as any lengths"
        ) from None


def whole_numbers(name: str, values: Any) -> tuple[Any, ...]:
    """Symbolic sizes stay so."""
    try:
        return tuple(v if isinstance(v, (int, torch.SymInt)) else operator.index(v) for v in values)
    except TypeError:
        raise TypeError(f"{name} must be a sequence of ints, got {values!r}") from None


def _inner(schema_type: str) -> str:
    return schema_type[schema_type.index("[") + 1 : -1]


def _fits(value: Any, kind: str) -> bool:
    if kind == "Tensor":
        return isinstance(value, Tensor)
    if kind == "str":
        return isinstance(value, str)
    if kind.startswith("List["):
        inner = _inner(kind)
        return isinstance(value, tuple | list) and all(_fits(v, inner) for v in value)
    if type(value) is int:  # The checks below take microseconds, and a list can hold thousands.
        return True
    # NumPy's scalars and tensors of one element pass for numbers, as they do in PyTorch's own ops.
    if math.prod(getattr(value, "shape", ())) != 1:
        return False
    if kind == "bool":
        return hasattr(value, "__bool__")
    return isinstance(value, SupportsIndex if kind == "int" else SupportsFloat)


def _overflows(value: Any, kind: str) -> bool:
    if kind.startswith("List["):
        inner = _inner(kind)
        return any(_overflows(v, inner) for v in value)
    if kind == "int" and isinstance(value, (int, Integral)):  # `Integral` alone is slow.
        return not -(2**63) <= int(value) < 2**63
    return kind == "float" and isinstance(value, int) and abs(value) > sys.float_info.max
