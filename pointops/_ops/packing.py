"""Making a packed batch, and finding the cloud of each of its rows."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from pointops._dispatch.arguments import check_type
from pointops._ops._shared import packed
from pointops._ops._shared.checks import check_indices, check_values, is_recording


class Packed(NamedTuple):
    """The result of `pack`."""

    rows: Tensor
    """(total, ...): the clouds, end to end."""
    offsets: Tensor
    """(B + 1,), int64: cloud `b` is `rows[offsets[b] : offsets[b + 1]]`."""


def pack(clouds: Sequence[Tensor]) -> Packed:
    """Lays clouds of any sizes end to end. Their features and labels are packed the same way.

    Args:
        clouds: A list of B tensors (N, ...), of one type and device, that differ only in N.

    Returns:
        `rows` (total, ...), through which gradients reach the clouds, and `offsets` (B + 1,), on
            the same device.

    Examples:
        >>> rows, offsets = pointops.pack([torch.zeros(2, 3), torch.ones(5, 3)])
        >>> tuple(rows.shape), offsets.tolist()
        ((7, 3), [0, 2, 7])
    """
    _check_clouds(clouds)
    rows = torch.cat(list(clouds)).contiguous()
    sizes = [0, *(cloud.shape[0] for cloud in clouds)]
    if is_recording() or (rows.is_cuda and torch.cuda.is_current_stream_capturing()):
        # A graph cannot replay a copy from a Python list, so each size is written by a kernel.
        counts = [rows.new_full((), size, dtype=torch.int64) for size in sizes]
        return Packed(rows, torch.stack(counts).cumsum(0))
    offsets = torch.tensor(list(accumulate(sizes)), device="cpu")
    return Packed(rows, offsets.to(rows.device, non_blocking=True))


def cloud_indices(offsets: Tensor, total: int) -> Tensor:
    """The cloud of each row of a packed batch, which PyTorch Geometric calls `batch`.

    Args:
        offsets: (B + 1,), rising from 0 to `total`; int32 or int64.
        total: The number of rows. Reading it from `offsets` would wait for the GPU.

    Returns:
        (total,), int64, from 0 to B - 1.

    Examples:
        >>> pointops.cloud_indices(torch.tensor([0, 2, 2, 5]), 5).tolist()
        [0, 0, 2, 2, 2]
    """
    check_indices("offsets", offsets)
    if offsets.dim() != 1 or offsets.shape[0] == 0:
        raise ValueError(f"offsets must have shape (B + 1,), got {tuple(offsets.shape)}")
    if not is_recording():
        check_type("total", total, "int")
        if total < 0:
            raise ValueError(f"total must not be negative, got {total}")
    rises = (offsets[0] == 0) & (offsets[-1].long() == total) & (offsets[:-1] <= offsets[1:]).all()
    check_values(rises, "offsets must rise from 0 to total")
    return packed.cloud_indices(offsets, total)


def _check_clouds(clouds: Sequence[Tensor]) -> None:
    if not isinstance(clouds, list | tuple):
        raise TypeError(f"clouds must be a list of tensors, got {type(clouds).__name__}")
    if not clouds:
        raise ValueError("clouds must hold at least one tensor, got none")
    first = clouds[0]
    for number, cloud in enumerate(clouds):
        check_type(f"clouds[{number}]", cloud, "Tensor")
        if cloud.dtype != first.dtype:
            raise TypeError(f"clouds must have the same dtype, got {first.dtype} and {cloud.dtype}")
        if cloud.device != first.device:
            raise ValueError(
                f"clouds must be on the same device, got {first.device} and {cloud.device}"
            )
        if cloud.dim() == 0 or cloud.shape[1:] != first.shape[1:]:
            raise ValueError(
                "clouds must have shapes (N, ...) that differ only in N, "
                f"got {tuple(first.shape)} and {tuple(cloud.shape)}"
            )
