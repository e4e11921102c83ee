"""Small helpers that several test files use."""

import subprocess
import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode


class Recorder(TorchDispatchMode):
    """Lists the calls of the package's registered ops, each with its arguments."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "pointops":
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


def example_pair(device="cpu"):
    """Nearest distances are 0 and 1 from x, and 0, 5 and 2 from y."""
    x = torch.tensor([[[0.0, 0, 0], [1, 0, 0]]], device=device)
    y = torch.tensor([[[0.0, 0, 0], [1, 3, 4], [1, 0, 2]]], device=device)
    return x, y


def random_pair(batch, n, m, dims=3, *, device="cpu", dtype=torch.float32):
    """Two clouds in the unit cube that require gradients, the same on every device."""
    return tuple(
        torch.rand(batch, size, dims).to(device, dtype).requires_grad_() for size in (n, m)
    )


def on_a_grid(*shape, cells=16):
    """Coordinates whose distances are exact in float32, and often tied."""
    return torch.randint(cells, shape).float() / 4


def degenerate_clouds(size):
    spread = torch.rand(size, 3)
    return {
        "uniform": spread,
        "collapsed": torch.ones(size, 3),
        "line": spread[:, :1].expand(-1, 3),
        "outlier": torch.cat([spread[1:], torch.full((1, 3), 1e18)]),
        "clusters": spread * 1e-4 + torch.randint(2, (size, 3)) * 100,
        "two groups": spread + 1000 * (torch.arange(size) % 2)[:, None],
        "sentinels": torch.where(torch.rand(size, 1) < 0.3, 1e9, spread),
        "underflowing": spread * 1e-21,
        "overflowing": (spread - 0.5) * 6e38,
        "holes": torch.where(torch.rand(size, 3) < 0.1, torch.inf, spread),
        "mostly holes": torch.where(torch.rand(size, 1) < 0.95, torch.nan, spread),
        "void": torch.full((size, 3), torch.nan),
    }


def for_brute_force(cloud):
    """Pads to twelve axes with zeros. Distances stay the same, and the search uses no BVH."""
    return torch.nn.functional.pad(cloud, (0, max(0, 12 - cloud.shape[-1])))


def offsets_of(clouds):
    return torch.tensor([0, *map(len, clouds)], device=clouds[0].device).cumsum(0)


def assert_near(actual, expected, tolerance):
    """No entry is further off than `tolerance` times the largest finite expected one."""
    sizes = expected.detach().double().abs().nan_to_num(posinf=0)
    scale = sizes.max().item() if expected.numel() else 0
    torch.testing.assert_close(
        actual.detach().cpu().double(),
        expected.detach().cpu().double(),
        rtol=0,
        atol=tolerance * scale,
        equal_nan=True,
    )


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def assert_trips_on_the_gpu(statement, message):
    """Runs `statement` in a new process, since a device assertion ends all use of CUDA."""
    program = f"""
import pytest
import torch
from pointops import *
torch.set_default_device("cuda")
{statement}
torch.cuda.synchronize()
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "device-side assert" in run.stderr
    assert message in run.stdout + run.stderr


def needs_torch(version):
    return pytest.mark.skipif(torch.__version__ < version, reason=f"needs PyTorch {version}")
