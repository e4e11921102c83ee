"""Checks of the arguments from which the correlation pyramids are built."""

from numbers import Integral

import torch
from torch import Tensor

from pointops._dispatch.arguments import check_type, refuse_nested

__all__ = ["check_levels", "check_maps", "check_window"]

_MAX_RADIUS, _MAX_LEVELS = 8192, 30  # As in the kernels' headers, correlation.h and stereo.h.
_TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def check_maps(fmap1: Tensor, fmap2: Tensor) -> None:
    for name, fmap in (("fmap1", fmap1), ("fmap2", fmap2)):
        if not isinstance(fmap, Tensor) or fmap.dtype not in _TYPES:
            got = fmap.dtype if isinstance(fmap, Tensor) else type(fmap).__name__
            raise TypeError(f"{name} must be a floating-point tensor, got {got}")
        refuse_nested(name, fmap)
        if fmap.dim() != 4:
            raise ValueError(f"{name} must have shape (N, C, H, W), got {tuple(fmap.shape)}")
    if fmap2.dtype != fmap1.dtype:
        raise TypeError(
            f"fmap2 must have the same dtype as fmap1 ({fmap1.dtype}), got {fmap2.dtype}"
        )
    if fmap2.device != fmap1.device:
        raise ValueError(
            f"fmap2 must be on the same device as fmap1 ({fmap1.device}), got {fmap2.device}"
        )
    if fmap2.shape[:2] != fmap1.shape[:2]:
        raise ValueError(
            f"fmap2 must have the batch size and channels of fmap1, {tuple(fmap1.shape[:2])}, "
            f"got {tuple(fmap2.shape[:2])}"
        )


def check_window(radius: int, num_levels: int = 1) -> None:
    for name, value, least, most in (
        ("radius", radius, 0, _MAX_RADIUS),
        ("num_levels", num_levels, 1, _MAX_LEVELS),
    ):
        if not isinstance(value, Integral):
            raise TypeError(f"{name} must be an int, got {type(value).__name__}")
        if not least <= value <= most:
            check_type(name, value, "int")  # Refuses a number too long to print.
            raise ValueError(f"{name} must lie in [{least}, {most}], got {value}")


def check_levels(fmap2: Tensor, radius: int, num_levels: int) -> None:
    check_window(radius, num_levels)
    side = 2 ** (num_levels - 1)
    if fmap2.shape[2] < side or fmap2.shape[3] < side:
        raise ValueError(
            f"fmap2 must have at least {side} x {side} pixels for num_levels={num_levels}, "
            f"got {fmap2.shape[2]} x {fmap2.shape[3]}"
        )
