"""Whether a call runs as written, and whether autograd follows it."""

import torch


def is_eager() -> bool:
    """Whether no compiler, tracer or `torch.func` transform is watching."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def is_differentiated(*inputs: object) -> bool:
    """Whether eager autograd records a call on `inputs`, which need not all be tensors."""
    return torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs)
