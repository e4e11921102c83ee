"""Small helpers that several test files use."""

import subprocess
import sys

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
    """In a process of its own, since a device assertion ends all use of CUDA."""
    program = f"""
import torch
from pointops import *
torch.set_default_device("cuda")
{statement}
torch.cuda.synchronize()
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "device-side assert" in run.stderr
    assert message in run.stdout + run.stderr
