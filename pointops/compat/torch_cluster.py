"""The interface of torch_cluster: packed clouds (total, D), with sorted batch vectors (total,).

Indices are rows of the packed tensors. Nothing has a gradient.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

import pointops
from pointops._ops._shared.checks import check_values
from pointops._ops._shared.clouds import widened
from pointops.compat._shared.packed_sampling import sample

__all__ = ["fps", "grid_cluster", "knn", "knn_graph", "nearest", "radius", "radius_graph"]


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: float | Tensor | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | Sequence[int] | None = None,
) -> Tensor:
    """The farthest `ceil(ratio * size)` points of each cloud in turn; by default half."""
    if ptr is not None:
        offsets = torch.as_tensor(ptr, device=src.device)
    else:
        (offsets,) = _offsets(batch_size, batch=(src, batch))
    sizes = offsets.diff()
    # The product is taken in the original's type, since its rounding can change the count.
    real_sizes = sizes.to(torch.promote_types(src.dtype, torch.float32))
    share = ratio.to(real_sizes) if isinstance(ratio, Tensor) else 0.5 if ratio is None else ratio
    if not isinstance(share, Tensor) and not 0 <= share < float("inf"):
        raise ValueError(f"ratio must be finite and not negative, got {ratio}")
    start = None
    if random_start:
        start = torch.randint(2**62, sizes.shape, device=src.device) % sizes.clamp(min=1)
    return sample(_rows(src), offsets, (real_sizes * share).ceil().long(), start)


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Edges (2, E), from each row of `y` to its `k` nearest rows of `x`, nearest first.

    Giving `batch_size` saves a wait for the GPU.
    """  # PyTorch Geometric passes `batch_size` only if it finds that word in this docstring.
    offsets = _offsets(batch_size, batch_x=(x, batch_x), batch_y=(y, batch_y))
    return _edges(_knn(x, y, k, *offsets, cosine=cosine))


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Edges (2, E) to each point from its `k` nearest, or with "target_to_source" the reverse."""
    _check_flow(flow)
    (offsets,) = _offsets(batch_size, batch=(x, batch))
    idx = _knn(x, x, k if loop else k + 1, offsets, offsets, cosine=cosine)
    return _edges(idx if loop else _without_self(idx, k), reverse=flow == "source_to_target")


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
    ignore_same_index: bool = False,
) -> Tensor:
    """Edges (2, E), from each row of `y` to the first rows of `x` that lie within `r` of it."""
    offsets = _offsets(batch_size, batch_x=(x, batch_x), batch_y=(y, batch_y))
    return _edges(_within(x, y, r, max_num_neighbors, *offsets, skip_self=ignore_same_index))


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """As `knn_graph`, for the first points within `r`."""
    _check_flow(flow)
    (offsets,) = _offsets(batch_size, batch=(x, batch))
    idx = _within(x, x, r, max_num_neighbors, offsets, offsets, skip_self=not loop)
    return _edges(idx, reverse=flow == "source_to_target")


def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None
) -> Tensor:
    """The nearest row of `y` to each row of `x`."""
    x_offsets, y_offsets = _offsets(None, batch_x=(x, batch_x), batch_y=(y, batch_y))
    if not torch.equal(x_offsets.diff() > 0, y_offsets.diff() > 0):
        raise ValueError("batch_x and batch_y must name the same clouds")
    return pointops.nearest_neighbor(
        _rows(x), _rows(y), x_offsets=x_offsets, y_offsets=y_offsets
    ).idx


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """The number of each point's cell, first axis fastest. By default the grid spans `pos`.

    A point outside the grid gets the nearest cell.
    """
    pos, size = widened(_rows(pos), size)
    if size.shape != pos.shape[1:]:
        raise ValueError(f"size must have shape ({pos.shape[1]},), got {tuple(size.shape)}")
    if len(pos) == 0:
        return pos.new_empty(0, dtype=torch.int64)
    start, end = widened(
        pos.amin(0) if start is None else start, pos.amax(0) if end is None else end
    )
    last = ((end - start) / size).trunc()
    check_values(
        (last >= 0).all() & ((last.double() + 1).prod() < 2.0**63) & pos.isfinite().all(),
        "pos must be finite, and start, end and size must give between 1 and 2^63 cells",
    )
    cells = last.long() + 1
    places = ((pos - start) / size).clamp(min=0).minimum(last).long()
    return (places * (cells.cumprod(0) // cells)).sum(1)


def _rows(points: Tensor) -> Tensor:
    return points.detach()[:, None] if points.dim() == 1 else points.detach().flatten(1)


def _offsets(batch_size: int | None, **sides: tuple[Tensor, Tensor | None]) -> list[Tensor]:
    """Where each cloud starts on each side. A side with no batch vector is one cloud."""
    batches = {}
    for name, (points, batch) in sides.items():
        if batch is None:
            batch = points.new_zeros(len(points), dtype=torch.int64)
        elif batch.shape != (len(points),):
            raise ValueError(f"{name} must have shape ({len(points)},), got {tuple(batch.shape)}")
        batches[name] = batch.long().contiguous()
    missing = [name for name, (_, batch) in sides.items() if batch is None]
    if len(missing) == len(sides):
        batch_size = 1
    elif batch_size is None:
        batch_size = _count_clouds(batches)
    else:
        for name, batch in batches.items():
            rises = pad(pad(batch, (1, 0)), (0, 1), value=max(batch_size - 1, 0)).diff() >= 0
            check_values(rises, f"{name} must be sorted, and lie in [0, batch_size)")
    if missing and batch_size > 1:
        raise ValueError(f"{missing[0]} must be given for a batch of {batch_size} clouds")
    return [
        torch.searchsorted(batch, torch.arange(batch_size + 1, device=batch.device))
        for batch in batches.values()
    ]


def _count_clouds(batches: dict[str, Tensor]) -> int:
    """Reads the last index and the count of descents of every batch vector in one wait."""
    padded = [pad(batch, (1, 0)) for batch in batches.values()]
    facts = torch.stack(
        [fact for batch in padded for fact in (batch[-1], (batch.diff() < 0).sum())]
    )
    values: list[int] = facts.tolist()
    for name, descents in zip(batches, values[1::2], strict=True):
        if descents:
            raise ValueError(f"{name} must be sorted, and not negative")
    return max(values[::2]) + 1


def _knn(x: Tensor, y: Tensor, k: int, *offsets: Tensor | None, cosine: bool) -> Tensor:
    x, y = _rows(x), _rows(y)
    if cosine:  # On the unit sphere, distance rises as the cosine falls.
        x, y = map(_directions, widened(x, y))
    slots = min(k, max(len(x), 1))
    return pointops.knn(y, x, slots, x_offsets=offsets[1], y_offsets=offsets[0]).idx


def _directions(rows: Tensor) -> Tensor:
    """Unit vectors. A row of zeros has no direction: it becomes NaN, which gets no edges."""
    rows = rows / rows.abs().amax(1, keepdim=True)  # The squares can then not leave the range.
    directions: Tensor = rows / rows.norm(dim=1, keepdim=True)
    return directions


def _within(x: Tensor, y: Tensor, r: float, most: int, *offsets: Tensor, skip_self: bool) -> Tensor:
    slots = min(most + skip_self, max(len(x), 1))
    idx = pointops.radius_neighbors(
        _rows(y), _rows(x), r, slots, x_offsets=offsets[1], y_offsets=offsets[0], order="index"
    ).idx
    return _without_self(idx, most) if skip_self else idx


def _without_self(idx: Tensor, most: int) -> Tensor:
    """Keeps `most` slots of each row of `idx`, which has one to spare for the point itself."""
    idx.masked_fill_(idx == torch.arange(len(idx), device=idx.device)[:, None], -1)
    # Points of lower index may have taken all the slots, as duplicates do. The spare one then goes.
    idx[:, most:].masked_fill_((idx[:, :most] >= 0).all(1, keepdim=True), -1)
    return idx


def _edges(idx: Tensor, reverse: bool = False) -> Tensor:
    queries, slots = (idx >= 0).nonzero(as_tuple=True)
    targets = idx[queries, slots]
    return torch.stack([targets, queries] if reverse else [queries, targets])


def _check_flow(flow: str) -> None:
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(f"flow must be 'source_to_target' or 'target_to_source', got {flow!r}")
