"""The compiled code: what it links to, and what its import says when it does not fit."""

import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest
import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._subclasses import FakeTensorMode

from pointops import _C
from pointops._dispatch import extension

LAYER = Path(_C.__file__)
MEND = "in a clone of pointops, run: pip install --force-reinstall --no-deps ."


def test_the_kernels_need_no_pytorch_and_no_cuda_library():
    program = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print(open('/proc/self/maps').read())"
    command = [sys.executable, "-S", "-c", program, LAYER.with_name("libpointops_kernels.so")]
    loaded = subprocess.check_output(command, text=True)
    assert "libpointops_kernels" in loaded
    assert [name for name in ("libc10", "libtorch", "libcuda") if name in loaded] == []


def test_the_layer_uses_nothing_that_a_pytorch_for_the_cpu_lacks():
    names = LAYER.read_bytes()
    assert b"_ZN3c10" in names
    assert [name for name in (b"_ZN3c104cuda", b"_ZN2at4cuda", b"libcudart") if name in names] == []


@pytest.mark.parametrize(
    ("version", "has_new_abi", "message"),
    [
        ("2.99.0+cpu", True, r"needs a layer for 2\.99, and has 2\.6-old-abi, 2\.9, 2\.10\. "),
        ("2.6.0+cu126", True, r"this 2\.6\.0\+cu126: it needs a layer for 2\.6, and"),
        ("2.6.0+cu124", False, r"does not load beside this build.*torch-2\.6-old-abi\."),
        ("2.10.0a0+git", True, r"does not load beside this build.*torch-2\.10\."),
    ],
)
def test_a_pytorch_with_no_layer_that_loads_is_told_the_command(
    monkeypatch, tmp_path, version, has_new_abi, message
):
    for name in ("2.10", "2.6-old-abi", "2.9"):
        (tmp_path / f"torch-{name}{EXTENSION_SUFFIXES[0]}").touch()
    monkeypatch.setattr(torch, "__version__", version)
    monkeypatch.setattr(torch, "compiled_with_cxx11_abi", lambda: has_new_abi)
    with pytest.raises(ImportError, match=message) as raised:
        extension._load(tmp_path)
    assert str(raised.value).endswith(MEND)


def test_a_clone_that_was_not_built_says_so(tmp_path):
    with pytest.raises(ImportError, match=r"holds no compiled module.*outside its source folder"):
        extension._load(tmp_path / "_compiled")


@pytest.mark.skipif(_C.with_cuda, reason="needs a build without CUDA")
def test_a_build_without_cuda_explains_itself_to_a_cuda_tensor():
    # Fake tensors need no GPU, but must be steered past the op's fake to its kernel.
    op, kernel = torch.ops.pointops.points_in_boxes.default, DispatchKeySet(DispatchKey.CPU)
    with FakeTensorMode():
        xyz, boxes = torch.empty(1, 1, 3, device="cuda"), torch.empty(1, 1, 7, device="cuda")
        with pytest.raises(RuntimeError, match=r"cuda:0.*no CUDA kernels.*POINTOPS_CUDA=1 pip"):
            op.redispatch(kernel, xyz, boxes)
