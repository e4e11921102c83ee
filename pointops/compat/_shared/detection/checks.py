"""Checks of arguments that an adapter takes apart before a core op could see them."""

from typing import Any

import torch

from pointops.compat._shared.checks import check_shape


def check_integers(name: str, value: Any, axes: str) -> None:
    check_shape(name, value, axes)
    if value.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} must be int32 or int64, got {value.dtype}")


def check_choice(name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
