"""Launches adapt to what the device allows."""

import pytest
import torch
from support.device_limits import LIMITS, limited_to

from pointops import approx_emd, certified_match, chamfer_distance

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("name", LIMITS)
@pytest.mark.parametrize("points", [32, 64, 250, 2048])
def test_a_smaller_device_gives_the_same_results(name, points, dtype):
    x, y = torch.rand(2, 1, points, 3, dtype=dtype)
    with limited_to(LIMITS[name]):
        for loss in (chamfer_distance, approx_emd):
            assert loss(x.cuda(), y.cuda()).item() == pytest.approx(loss(x, y).item(), rel=1e-4)
        match = certified_match(x.cuda(), y.cuda())
    assert match.converged.all()
    assert match.cost.item() == pytest.approx(certified_match(x, y).cost.item(), rel=0.01)


def test_a_launch_beyond_the_limits_fails():
    x, y = torch.rand(2, 1, 32, 3, device="cuda")
    too_little = LIMITS["turing"]._replace(shared_bytes=20 * 1024)
    with limited_to(too_little), pytest.raises(RuntimeError, match="pointops: CUDA error"):
        approx_emd(x, y)
    assert approx_emd(x, y).isfinite()
