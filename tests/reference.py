"""Slow and obvious versions of the ops, for one pair of clouds at a time."""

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
