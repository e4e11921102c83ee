"""Slow and obvious versions of the ops, in float64."""

import itertools

import torch


def distances(x, y, norm=2):
    difference = x[:, None].double() - y[None].double()
    return difference.abs().sum(-1) if norm == 1 else difference.square().sum(-1)


def root(squared):
    """A square root whose gradient at zero is zero."""
    return torch.where(squared > 0, torch.where(squared > 0, squared, 1).sqrt(), 0)


def nearest_neighbor(x, y, norm=2):
    table = distances(x, y, norm)
    idx = table.argmin(1)
    return table.gather(1, idx[:, None])[:, 0], idx


def chamfer_distance(x, y, squared=True):
    ways = nearest_neighbor(x, y)[0], nearest_neighbor(y, x)[0]
    return sum((dist if squared else root(dist)).mean() for dist in ways)


@torch.no_grad()
def approx_match(x, y):
    table = distances(x, y)
    n, m = table.shape
    left, right = table.new_full((n,), max(n, m) / n), table.new_full((m,), max(n, m) / m)
    match = torch.zeros_like(table)
    for scale in [4.0**power for power in range(7, -2, -1)] + [0.0]:
        kernel = torch.exp(-scale * table)
        u = left / (1e-9 + kernel @ right)
        asked = right * (u @ kernel)
        v = (right / (asked + 1e-9)).clamp(max=1) * right
        right = (right - asked).clamp(min=0)
        moved = kernel * u[:, None] * v
        match += moved
        left = (left - moved.sum(1)).clamp(min=0)
    return match


def match_cost(x, y, match, squared=True):
    table = distances(x, y)
    return (match * (table if squared else root(table))).sum()


def roi_mask(xyz, boxes, batch_indices):
    boxes = boxes.double()[:, None]
    x, y, z = (xyz.double()[batch_indices] - boxes[..., :3]).unbind(-1)
    local = torch.complex(x, y) * torch.exp(-1j * boxes[..., 6])
    dx, dy, dz = boxes[..., 3:6].unbind(-1)
    footprint = (local.real.abs() < dx / 2 + 1e-5) & (local.imag.abs() < dy / 2 + 1e-5)
    return footprint & (z.abs() <= dz / 2)


def pool(features, mask, batch_indices, reduce):
    def over(members):
        if len(members) == 0 or reduce == "sum":
            return members.sum(0)
        return members.mean(0) if reduce == "mean" else members.max(0).values

    wide = features.double()
    return torch.stack([over(wide[b][row]) for row, b in zip(mask, batch_indices, strict=True)])


def voxel_query(xyz, coords, new_xyz, new_coords, max_range, radius, nsample, order):
    """Lists of the rows of `idx`, and of the counts."""
    owners = {tuple(cell): i for i, cell in reversed(list(enumerate(coords.tolist())))}
    rows, counts = [], []
    for away, (batch, *centre) in zip(distances(new_xyz, xyz).tolist(), new_coords.tolist(), strict=True):
        axes = [range(c - r, c + r + 1) for c, r in zip(centre, max_range, strict=True)]
        met = [owners[cell] for cell in itertools.product([batch], *axes) if cell in owners]
        hits = [i for i in met if away[i] <= radius**2]
        hits = (sorted(hits, key=away.__getitem__) if order == "nearest" else hits)[:nsample]
        rows.append(hits + (hits[:1] or [-1]) * (nsample - len(hits)))
        counts.append(len(hits))
    return rows, counts
