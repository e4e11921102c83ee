"""Whether a call runs as written, which code that keeps state between calls must know."""

import torch


def is_eager() -> bool:
    """Whether no compiler, tracer or `torch.func` transform is watching."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )
