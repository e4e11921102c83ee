"""Which modules may be skipped for a fused kernel, without anyone being able to tell."""

from typing import Any

from torch import nn
from torch.nn.modules import module as _hooks

# The `forward` methods that do nothing but a batch norm. `accelerate` adds its own.
NORM_FORWARDS = {nn.modules.batchnorm._BatchNorm.forward}


def is_unobserved(module: Any) -> bool:
    """Whether calling the module runs its class's `forward`, and nothing else."""
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in module.__dict__
        or _hooks._global_forward_hooks
        or _hooks._global_forward_pre_hooks
        or _hooks._global_backward_hooks
        or _hooks._global_backward_pre_hooks
    )


def is_plain(module: Any, kind: type) -> bool:
    return type(module) is kind and is_unobserved(module)


def is_plain_norm(module: object) -> bool:
    """Whether it is a `BatchNorm1d` or a `BatchNorm2d`, accelerated or not, and no more."""
    return (
        isinstance(module, (nn.BatchNorm1d, nn.BatchNorm2d))
        and type(module).forward in NORM_FORWARDS
        and is_unobserved(module)
    )


def is_plain_relu(module: object) -> bool:
    return is_plain(module, nn.ReLU)
