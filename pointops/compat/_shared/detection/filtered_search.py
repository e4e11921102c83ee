"""The first points, by index, in a region that is no ball: a cube, say, or a shell.

It searches the ball around the region and filters the hits. How many hits that takes is not known
beforehand, so queries that ran out of slots are asked again with more. The host waits each time.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

import pointops

_FIRST_SLOTS = 64
_SLOTS_AT_ONCE = 1 << 23  # Bounds the memory, at about 100 bytes a slot.


class Block(NamedTuple):
    """The answer for Q of the queries, with K slots each."""

    queries: Tensor
    """(Q,), rows of the queries."""
    rows: Tensor
    """(Q, K), rising rows of the points, with -1 anywhere between them."""
    local_xyz: Tensor
    """(Q, K, 3), each point minus its query."""


def filtered_neighbors(
    xyz: Tensor,
    offsets: Tensor,
    new_xyz: Tensor,
    new_offsets: Tensor,
    radius: float,
    accept: Callable[[Tensor, Tensor], Tensor],
    limit: int | None,
) -> Iterator[Block]:
    """Gives each query once, with the first `limit` points that are accepted.

    `accept(local_xyz, queries)` takes those parts of a `Block`. `radius` encloses the region, its
    boundary included. Both clouds are packed.
    """
    xyz, new_xyz = xyz.detach(), new_xyz.detach()
    index = pointops.NeighborIndex(xyz, offsets=offsets)
    reach = radius * 1.0001 + 1e-12  # The search is strict, and rounds.
    pending = torch.arange(len(new_xyz), device=new_xyz.device)
    slots = _FIRST_SLOTS
    while len(pending):
        unfinished = []
        for queries in pending.split(max(1, _SLOTS_AT_ONCE // slots)):
            centres = new_xyz[queries]
            starts = torch.searchsorted(queries, new_offsets)
            _, rows, count = pointops.radius_neighbors(
                centres, index, reach, slots, x_offsets=starts, order="index"
            )
            local_xyz = pointops.group(xyz, rows) - centres[:, None]
            accepted = (rows >= 0) & accept(local_xyz, queries)
            finished = count < slots
            if limit is not None:
                rank = accepted.cumsum(1)
                finished |= rank[:, -1] >= limit
                accepted &= rank <= limit
            done = finished.nonzero()[:, 0]
            yield Block(queries[done], rows.masked_fill_(~accepted, -1)[done], local_xyz[done])
            unfinished.append(queries[~finished])
        pending = torch.cat(unfinished)
        slots *= 4
