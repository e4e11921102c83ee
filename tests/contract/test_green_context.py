"""A green context confines a stream to a few of the GPU's multiprocessors."""

import pytest
import torch
from support import assert_near, needs_torch

import pointops
from pointops.compat import msn

pytestmark = [pytest.mark.cuda, needs_torch("2.11")]


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (lambda x: pointops.farthest_points(x, 3000), (2, 200_000, 3)),
        (lambda x: pointops.farthest_points(x, 20), (1, 300_000, 16)),
        (lambda x: pointops.certified_emd(x[:, :3000], x[:, 3000:], tolerance=1e-4), (8, 5000, 3)),
        (lambda x: msn.emdFunction.apply(x, x.flip(0), 0.005, 20)[0], (16, 2048, 3)),
    ],
    ids=["sampling", "sampling features", "transport", "msn"],
)
def test_kernels_whose_blocks_wait_for_each_other_fit(call, shape):
    from torch.cuda.green_contexts import GreenContext

    x = torch.rand(shape, device="cuda")
    expected = call(x)
    torch.cuda.synchronize()
    context = GreenContext.create(num_sms=16, device_id=torch.cuda.current_device())
    with torch.cuda.stream(context.Stream()):
        found = call(x).cpu()
    assert_near(found, expected, 2e-4)
