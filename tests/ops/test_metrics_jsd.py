import itertools
import math

import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree
from scipy.spatial.distance import jensenshannon

from pointops.metrics import jsd


def plain_jsd(samples, references, resolution):
    axis = [i * (1 / (resolution - 1)) - 0.5 for i in range(resolution)]
    nodes = np.array(list(itertools.product(axis, repeat=3)), dtype=np.float32)
    nodes = nodes[np.linalg.norm(nodes, axis=1) <= 0.5]
    tree = cKDTree(nodes)
    p, q = (
        np.bincount(tree.query(clouds.reshape(-1, 3).double().numpy())[1], minlength=len(nodes))
        for clouds in (samples, references)
    )
    return jensenshannon(p, q, base=2) ** 2


@pytest.mark.parametrize("resolution", [3, 8, 11, 28, 31])
def test_matches_a_plain_reference(device, dtype, resolution):
    samples, references = torch.randn(5, 300, 3) * 0.21, torch.rand(3, 700, 3) - 0.5
    found = jsd(samples.to(device, dtype), references.to(device, dtype), resolution)
    assert isinstance(found, float)
    assert found == pytest.approx(plain_jsd(samples, references, resolution), abs=1e-12)


def test_half_precision_and_the_default_resolution(device):
    samples, references = (torch.randn(2, 300, 3) * 0.21).bfloat16(), torch.rand(3, 70, 3) - 0.5
    found = jsd(samples.to(device), references.to(device))
    assert found == pytest.approx(plain_jsd(samples, references, 28), abs=1e-12)


def test_only_the_pooled_points_count(device):
    clouds = torch.rand(4, 100, 3, device=device) / 5 + 0.05
    assert jsd(clouds, clouds.view(1, 400, 3).repeat(2, 1, 1)) == 0
    assert jsd(clouds, -clouds) == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_point_that_is_not_finite_gives_nan(device, value):
    clouds, spoiled = torch.rand(2, 2, 10, 3, device=device) - 0.5
    spoiled[1, 3, 0] = value
    assert math.isnan(jsd(clouds, spoiled))
    assert math.isnan(jsd(spoiled, clouds))


@pytest.mark.parametrize("change", [lambda c: c + 5, lambda c: c - 0.25, lambda c: c * 1000])
def test_a_set_that_does_not_fit_the_cube_is_refused(device, change):
    clouds = torch.rand(2, 100, 3, device=device) - 0.5
    with pytest.raises(ValueError, match="samples must have nine tenths of its points in the cube"):
        jsd(change(clouds), clouds)
    with pytest.raises(ValueError, match="references must have nine tenths"):
        jsd(clouds, change(clouds))


def test_a_tenth_of_the_points_may_lie_outside(device):
    clouds = torch.full((2, 10, 3), 0.500001, device=device)  # On a face, but for rounding.
    clouds[:, 0, 1] = -0.6
    assert jsd(clouds, clouds) == 0
    clouds[0, 1, 2] = 0.6
    with pytest.raises(ValueError, match="got 3 of 20 outside"):
        jsd(clouds, clouds)


def test_bad_arguments():
    clouds = torch.rand(2, 10, 3) - 0.5
    for error, message, arguments in [
        (TypeError, "samples must be a tensor, got ndarray", (clouds.numpy(), clouds)),
        (TypeError, "samples must be a floating-point tensor", (clouds.long(), clouds)),
        (TypeError, "references must have the same dtype", (clouds, clouds.double())),
        (ValueError, "references must be on the same device", (clouds, clouds.to("meta"))),
        (ValueError, r"references must have shape .* got \(2, 3, 10\)", (clouds, clouds.mT)),
        (ValueError, r"samples must .* hold a point, got \(0, 10, 3\)", (clouds[:0], clouds)),
        (TypeError, "resolution must be an int, got float", (clouds, clouds, 28.0)),
        (ValueError, r"resolution must lie in \[3, 256\], got 2", (clouds, clouds, 2)),
        (ValueError, r"resolution must lie in \[3, 256\], got 100000", (clouds, clouds, 10**5)),
    ]:
        with pytest.raises(error, match=message):
            jsd(*arguments)
