"""Applies an op's rule for `vmap` without PyTorch's wrapper, through functorch's private names.

The wrapper of `torch.library.register_vmap` flattens all arguments and results as pytrees, which
makes a small mapped call about 40% slower. `Op` registers the same rule there too, so nothing but
that time depends on this file.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch._C import _functorch
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter

from pointops._dispatch.vmap import Call


def is_innermost() -> bool:
    """Whether `vmap` is the transform that was entered last."""
    return _functorch.peek_interpreter_stack().key() == _functorch.TransformType.Vmap


def apply(call: Call, rule: Call, inputs: Sequence[Any]) -> Any:
    interpreter: Any = retrieve_current_functorch_interpreter()
    level = interpreter.level()
    unwrapped = [
        _functorch._unwrap_batched(v, level) if isinstance(v, Tensor) else (v, None) for v in inputs
    ]
    values, in_dims = zip(*unwrapped, strict=True)
    with interpreter.lower():
        if all(dim is None for dim in in_dims):
            return call(*values)
        results, out_dims = rule(call, interpreter.batch_size(), in_dims, values)
    if isinstance(results, Tensor):
        return _functorch._add_batch_dim(results, 0, level)
    return tuple(
        result if dim is None else _functorch._add_batch_dim(result, dim, level)
        for result, dim in zip(results, out_dims, strict=True)
    )
