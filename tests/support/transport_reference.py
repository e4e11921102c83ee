"""Checks the proof that comes with a transport plan, as its user could."""

import math

import torch

from support.reference import distances


def cost_table(x, y, squared):
    table = distances(x.detach().cpu(), y.detach().cpu())
    return table if squared else table.sqrt()


def shares(weights, size):
    weights = torch.ones(size) if weights is None else weights.detach().cpu()
    weights = weights.double() / weights.max()
    return weights / weights.sum()


def assert_plan(found, x_shares, y_shares):
    """One pair's plan moves just the given masses. Returns its entries."""
    source, target, mass = (part.cpu() for part in found[3:6])
    assert len(mass) >= 3 * (len(x_shares) + len(y_shares))
    used = mass > 0
    assert (mass[~used] == 0).all()
    for rows, wanted in [(source, x_shares), (target, y_shares)]:
        assert (rows[~used] == -1).all()
        moved = torch.zeros_like(wanted).index_add(0, rows[used], mass[used])
        assert (moved - wanted).abs().sum() <= 1e-9
        assert not moved[wanted == 0].any() or wanted[wanted > 0].min() < 1e-250
    return source[used], target[used], mass[used]


def assert_proof(found, table, x_shares, y_shares):
    """One pair's cost is that of its plan, and its bound that of feasible potentials."""
    source, target, mass = assert_plan(found, x_shares, y_shares)
    cost, bound = found[0].item(), found[1].item()
    limits = torch.finfo(found[0].dtype)
    rounding = {"rel_tol": max(limits.eps, 1e-12), "abs_tol": limits.tiny}
    assert math.isclose(cost, (mass * table[source, target]).sum(), **rounding)

    f, g = found[6].cpu()[: len(x_shares)], found[7].cpu()[: len(y_shares)]
    sizes = f.abs()[:, None] + g.abs()
    assert (f[:, None] + g <= table + 1e-14 * sizes).all()
    rounding["abs_tol"] += 1e-13 * (x_shares @ sizes @ y_shares)
    assert math.isclose(bound, x_shares @ f + y_shares @ g, **rounding)
