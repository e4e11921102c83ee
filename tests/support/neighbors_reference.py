"""Neighbour search by a table of all distances, exact to the bit in float32."""

import torch
from torch.nn.functional import pad

_UNUSED = 0x7FFFFFFF << 32  # The key of an unused slot, which sorts after infinity.


def distances(x, y, norm=2):
    """The product of two float32 numbers is exact in float64, which stands in for a fused add."""
    table = x.new_zeros(len(x), len(y))
    for own, other in zip(x.T.contiguous(), y.T.contiguous(), strict=True):
        difference = own[:, None] - other
        if norm == 1:
            table += difference.abs_()
        else:
            table = difference.double().square_().add_(table).float()
    return table


def search(x, y, k, norm=2, radius=None, order="nearest"):
    """`dist` and `idx` for one pair of float32 clouds, and with a radius `count`."""
    table = distances(x, y, norm)
    is_finite = x.isfinite().all(1, keepdim=True)
    admitted = is_finite & y.isfinite().all(1)
    if radius is not None:
        admitted &= table < x.new_tensor(radius).square()

    # Floats that are not negative sort in the same order as their bit patterns.
    ranks = torch.arange(len(y), device=y.device)
    if order == "nearest":
        ranks = table.view(torch.int32).long() << 32 | ranks
    best = pad(torch.where(admitted, ranks, _UNUSED), (0, k), value=_UNUSED).topk(k, largest=False)
    used = best.values != _UNUSED

    filler = torch.where(is_finite | (len(y) == 0), 0, torch.nan)
    dist = torch.where(used, pad(table, (0, k)).gather(1, best.indices), filler)
    idx = torch.where(used, best.indices, -1)
    return (dist, idx) if radius is None else (dist, idx, used.sum(1))
