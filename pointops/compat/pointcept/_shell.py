"""The search behind both of Pointcept's ball queries: some of the points between two radii.

Which hits stay depends on all the hits in a ball, and a ball near a LiDAR sensor holds thousands.
So the queries whose slots ran out are asked again with more, a few at a time to bound the memory.
"""

import torch
from torch import Tensor

import pointops

_SAME_POINT = 1e-5  # A squared distance up to this is a hit, whatever the radii.
_SLOTS_AT_ONCE = 2**22


def search_shell(
    nsample: int,
    max_radius: float,
    min_radius: float,
    x: Tensor,
    y: Tensor,
    x_offsets: Tensor,
    y_offsets: Tensor,
    spreads: bool,
) -> tuple[Tensor, Tensor]:
    """Indices and squared distances, each (m, nsample), with index -1 in unused slots.

    With `spreads` it keeps an even spread of the hits by distance, or else the first by index.
    """
    if nsample < 1:
        raise ValueError(f"nsample must be at least 1, got {nsample}")
    if not min_radius < max_radius:
        raise ValueError(f"min_radius must be below max_radius, got {min_radius} and {max_radius}")
    index = pointops.NeighborIndex(y, offsets=y_offsets)
    reach = max(max_radius, 2 * _SAME_POINT**0.5)

    def ask(queries: Tensor, offsets: Tensor, slots: int) -> tuple[Tensor, Tensor, Tensor]:
        """The kept hits, and whether each query needs more slots."""
        dist, idx, count = pointops.radius_neighbors(
            queries, index, reach, slots, x_offsets=offsets, order="nearest" if spreads else "index"
        )
        is_hit = (dist <= _SAME_POINT) | ((dist >= min_radius**2) & (dist < max_radius**2))
        hits_so_far = (is_hit & (idx >= 0)).cumsum(1, dtype=torch.int32)
        hits = hits_so_far[:, -1:].long()
        ranks = torch.arange(nsample, device=idx.device).repeat(len(idx), 1)
        if spreads:
            ranks = ranks * hits.clamp(min=nsample) // nsample
        kept = torch.searchsorted(hits_so_far, ranks.int(), right=True).clamp_(max=slots - 1)
        is_short = count == slots if spreads else (count == slots) & (hits[:, 0] < nsample)
        return idx.gather(1, kept).masked_fill_(ranks >= hits, -1), dist.gather(1, kept), is_short

    slots = 2 * nsample
    idx, dist, is_short = ask(x, x_offsets, slots)
    while len(pending := is_short.nonzero()[:, 0]):
        slots = min(4 * slots, len(y))
        for rows in pending.split(max(1, _SLOTS_AT_ONCE // slots)):
            offsets = torch.searchsorted(rows, x_offsets)
            idx[rows], dist[rows], is_short[rows] = ask(x[rows], offsets, slots)
        if slots == len(y):
            break
    return idx, dist
