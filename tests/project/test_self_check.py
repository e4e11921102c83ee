"""`python -m pointops`."""

import inspect
import platform
import re
import runpy

import pytest
import torch

import pointops
from pointops import _C
from pointops._self_check import CHECKS


@pytest.fixture
def run_command(capsys):
    def run():
        with pytest.raises(SystemExit) as stopped:
            runpy.run_module("pointops", run_name="__main__")
        return stopped.value.code, capsys.readouterr().out

    return run


def test_it_describes_the_installation_and_passes(run_command, backend):
    status, report = run_command()
    assert status == 0, report
    for fact in (pointops.__version__, platform.python_version(), torch.__version__):
        assert fact in report
    assert re.search(rf"CPU kernels +{_C.current_isa()} ", report)
    kernels = r"CUDA \d+\.\d+ for .*sm_\d+" if _C.with_cuda else "none.*POINTOPS_CUDA=1 pip install"
    assert re.search(f"CUDA kernels +{kernels}", report)
    assert re.search(rf"Check {backend}\S* +{len(CHECKS)} of {len(CHECKS)} ops", report)


def test_every_public_function_has_a_check():
    public = {
        name
        for module in (pointops, pointops.metrics)
        for name in module.__all__
        if inspect.isfunction(getattr(module, name))
    }
    assert set(CHECKS) == public | {
        "BatchNorm",
        "CorrPyramid",
        "KernelMap",
        "EdgeConv",
        "NeighborIndex",
        "StereoPyramid",
    }


def raises(loss):
    raise RuntimeError("no kernel image")


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda loss: loss * 1.001, "expected"),
        (lambda loss: loss * torch.nan, "nan"),
        (lambda loss: 2 * loss - loss.detach(), "got [0.0, 0.0, 0.0, 2.0"),
        (raises, "no kernel image"),
    ],
    ids=["value", "nan", "gradient", "error"],
)
def test_a_faulty_op_is_named_and_fails_the_command(run_command, monkeypatch, spoil, reason):
    right = pointops.chamfer_distance
    monkeypatch.setattr(pointops, "chamfer_distance", lambda x, y: spoil(right(x, y)))
    status, report = run_command()
    assert status == 1
    assert set(re.findall(r"(\w+) FAILED", report)) == {"chamfer_distance"}
    assert reason in report
