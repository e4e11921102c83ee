import os
from functools import partial
from pathlib import Path

import hypothesis
import numpy as np
import pytest
import torch
from support.checkouts import checkout_in
from support.compiled_calls import on_device
from support.device_limits import LIMITS

from pointops import _C

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture],
)
hypothesis.settings.load_profile("seeded")

# POT would start every framework that it finds, and JAX takes most of a GPU's memory.
for framework in ("JAX", "TENSORFLOW", "CUPY"):
    os.environ[f"POT_BACKEND_DISABLE_{framework}"] = "1"

if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
    torch.set_num_threads(max(2, torch.get_num_threads() // int(workers)))

CUDA = pytest.param("cuda", marks=pytest.mark.cuda)


def pytest_addoption(parser):
    parser.addoption(
        "--device-limits", choices=list(LIMITS), help="hold CUDA launches to a smaller GPU's limits"
    )


def pytest_configure(config):
    if name := config.getoption("--device-limits"):
        _C.swap_device_caps(LIMITS[name])


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not (torch.cuda.is_available() and _C.with_cuda):
        pytest.skip("needs a GPU and a CUDA build")
    if item.get_closest_marker("torchscript") and not hasattr(torch.jit, "script"):
        pytest.skip("needs a PyTorch with TorchScript")


def pytest_runtest_teardown(item):
    if item.get_closest_marker("slow"):
        torch.cuda.empty_cache()  # Other test processes share the GPU.


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    return request.param


@pytest.fixture
def call(device):
    """Calls a function on the device, with arguments and results that lie on the CPU."""
    return partial(on_device, device)


@pytest.fixture(params=["portable", "avx2", "avx512", CUDA])
def backend(request):
    """As `device`, but the CPU comes once with each instruction set."""
    if request.param == "cuda":
        yield "cuda"
        return
    if request.param not in _C.supported_isas():
        pytest.skip(f"needs a processor and a build with {request.param}")
    before = _C.current_isa()
    _C.select_isa(request.param)
    yield "cpu"
    _C.select_isa(before)


@pytest.fixture(params=[torch.float32, torch.float64], ids=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def upstream(device):
    """Loads one case of the original kernels' inputs and outputs."""

    def load(case):
        with np.load(Path(__file__).parent / "data" / "upstream.npz") as arrays:
            return {
                key.split("/")[1]: torch.from_numpy(arrays[key]).to(device)
                for key in arrays
                if key.startswith(f"{case}/")
            }

    return load


@pytest.fixture
def checkout(tmp_path):
    with checkout_in(tmp_path) as made:
        yield made
