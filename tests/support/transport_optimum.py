"""Checks a certified transport against the exact optimum of POT."""

import ot
import torch

from pointops import certified_transport
from support.transport_reference import assert_proof, cost_table, shares


def assert_certified(x, y, x_weights=None, y_weights=None, squared=True, tolerance=0.01):
    """Checks one unbatched pair's proof, and its bounds against POT's optimum."""
    found = certified_transport(
        x, y, x_weights=x_weights, y_weights=y_weights, squared=squared, tolerance=tolerance
    )
    table = cost_table(x, y, squared)
    masses = shares(x_weights, len(x)), shares(y_weights, len(y))
    assert_proof(found, table, *masses)
    assert found.converged
    cost, bound = found.cost.item(), found.lower_bound.item()
    assert cost <= (1 + tolerance) * bound

    # POT's own precision is relative to the largest cost.
    scale = table.max().item() or 1
    optimum = scale * ot.emd2(*masses, table / scale, numItermax=10**9).item()
    rounding = torch.finfo(x.dtype).eps * cost + 1e-12 * scale
    assert bound - rounding <= optimum <= cost + rounding
