"""Lets a float argument change from call to call under torch.compile, without recompiling.

A graph can pass a varying float to an op only as a tensor. So such an op gets a second overload,
which takes its floats as tensors on the CPU and reads them when it runs.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

_library = torch.library.Library("pointops", "FRAGMENT")

# PyTorch 2.6 cannot tell which floats vary, so it compiles again for each value.
_CAN_TELL = not torch.__version__.startswith("2.6.")


class VaryingFloats:
    def __init__(self, name: str, schema: torch.FunctionSchema, run: Callable[..., Any]) -> None:
        kinds = [str(argument.type) for argument in schema.arguments]
        self._is_float = [kind in ("float", "Optional[float]") for kind in kinds]
        arguments = re.sub(r"\bfloat\b", "Tensor", str(schema).partition("(")[2])
        _library.define(f"{name}.varying({arguments}", tags=[torch.Tag.pt2_compliant_tag])
        _library.impl(
            f"{name}.varying",
            lambda *inputs: run(*self._converted(inputs, torch.Tensor.item)),
            "CompositeExplicitAutograd",
        )
        self.overload = getattr(torch.ops.pointops, name).varying

    def any_varies(self, inputs: Sequence[Any]) -> bool:
        if not _CAN_TELL:
            return False
        from torch.fx.experimental.symbolic_shapes import has_static_value  # Slow to import.

        return any(
            is_float and isinstance(value, (float, torch.SymFloat)) and not has_static_value(value)
            for value, is_float in zip(inputs, self._is_float, strict=False)
        )

    def __call__(self, *inputs: Any) -> Any:
        one = torch.ones((), dtype=torch.float64, device="cpu")
        return self.overload(*self._converted(inputs, one.mul))

    def _converted(self, inputs: Sequence[Any], convert: Callable[[Any], Any]) -> list[Any]:
        return [
            convert(value) if is_float and value is not None else value
            for value, is_float in zip(inputs, self._is_float, strict=False)
        ]
