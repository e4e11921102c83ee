"""What setup.py decides and says, with a stand-in for the CUDA toolkit. Nothing is compiled."""

import runpy
from pathlib import Path

import pytest
import setuptools
import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._subclasses import FakeTensorMode
from torch.utils import cpp_extension

from pointops import _C


@pytest.fixture
def configure(monkeypatch, tmp_path):
    """Runs setup.py beside a PyTorch for CUDA 13.0 with no GPU, and returns the extension."""
    declared = {}
    monkeypatch.chdir(Path(__file__).parents[2])
    monkeypatch.setattr(setuptools, "setup", declared.update)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(cpp_extension, "CUDA_HOME", str(tmp_path))

    def run(nvcc="13.0", **variables):
        if nvcc:
            program = tmp_path / "bin" / "nvcc"
            program.parent.mkdir(exist_ok=True)
            program.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {nvcc}, V0'\n")
            program.chmod(0o755)
        unset = dict.fromkeys(["POINTOPS_CUDA", "POINTOPS_NATIVE", "TORCH_CUDA_ARCH_LIST"], "")
        for name, value in (unset | variables).items():
            monkeypatch.setenv(name, value)
        runpy.run_path("setup.py")
        return declared["ext_modules"][0]

    return run


def has_cuda_kernels(extension):
    return any(source.endswith(".cu") for source in extension.sources)


def targets(extension):
    """What nvcc will be asked for, which must also be what `python -m pointops` will report."""
    flags = cpp_extension._get_cuda_arch_flags(extension.extra_compile_args["nvcc"])
    names = [flag.split("=")[-1] for flag in flags]
    assert f"-DPOINTOPS_CUDA_TARGETS={'+'.join(names)}" in extension.extra_compile_args["cxx"]
    return set(names)


@pytest.mark.parametrize("asked", ["", "native"])
def test_with_no_gpu_it_builds_for_turing_onward(configure, asked):
    extension = configure(TORCH_CUDA_ARCH_LIST=asked)
    assert targets(extension) == {"sm_75", "sm_80", "sm_86", "sm_90", "compute_90"}


def test_the_list_of_architectures_is_honoured(configure):
    extension = configure(TORCH_CUDA_ARCH_LIST="7.5+PTX 8.9", POINTOPS_WERROR="1")
    assert targets(extension) == {"sm_75", "compute_75", "sm_89"}


@pytest.mark.parametrize(
    "variables", [{}, {"TORCH_CUDA_ARCH_LIST": "native"}, {"POINTOPS_NATIVE": "1"}], ids=str
)
def test_a_visible_gpu_is_built_for(configure, monkeypatch, variables):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (8, 9))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_80", "sm_90"])
    assert targets(configure(**variables)) == {"sm_89", "compute_89"}


def test_a_native_build_with_no_gpu_has_cuda_only_if_asked(configure, capsys):
    assert not has_cuda_kernels(configure("12.4", POINTOPS_NATIVE="1"))
    assert "there is no GPU" in capsys.readouterr().err
    assert has_cuda_kernels(configure(POINTOPS_NATIVE="1", POINTOPS_CUDA="1"))
    assert has_cuda_kernels(configure(POINTOPS_NATIVE="1", TORCH_CUDA_ARCH_LIST="8.0"))


@pytest.mark.parametrize(
    ("native", "processor", "built"),
    [("1", "AVX2", False), ("1", "AVX512", True), ("", "AVX2", True)],
)
def test_only_a_native_build_may_lack_avx512(configure, monkeypatch, native, processor, built):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: processor)
    flags = configure(POINTOPS_NATIVE=native).extra_compile_args["cxx"]
    assert ("-DPOINTOPS_WITHOUT_AVX512" not in flags) == built


@pytest.mark.parametrize(
    ("nvcc", "cause"),
    [("12.4", "is for CUDA 12.4"), ("14.0", "is for CUDA 14.0"), ("?", "does not tell")],
)
def test_an_nvcc_that_does_not_match_is_explained(configure, nvcc, cause):
    with pytest.raises(SystemExit, match=rf"bin/nvcc {cause}.*built with CUDA 13\.0") as stopped:
        configure(nvcc)
    assert "CUDA_HOME=/usr/local/cuda-13.0 pip install ." in str(stopped.value)
    assert "POINTOPS_CUDA=0 pip install ." in str(stopped.value)
    assert not has_cuda_kernels(configure(nvcc, POINTOPS_CUDA="0"))


def test_a_toolkit_from_conda_is_found(configure, tmp_path):
    target = tmp_path / "targets" / "x86_64-linux"
    target.mkdir(parents=True)
    extension = configure()
    assert str(target / "include") in extension.include_dirs
    assert str(target / "lib") in extension.library_dirs


def test_the_minor_version_of_nvcc_may_differ(configure):
    extension = configure("13.2")
    assert has_cuda_kernels(extension)
    assert "-DPOINTOPS_CUDA_VERSION=13.2" in extension.extra_compile_args["cxx"]


@pytest.mark.parametrize(
    ("torch_cuda", "nvcc", "cause"),
    [("13.0", None, "nvcc was not found"), (None, "13.0", "is not a CUDA build")],
)
def test_a_build_without_cuda_says_why(configure, monkeypatch, capsys, torch_cuda, nvcc, cause):
    monkeypatch.setattr(torch.version, "cuda", torch_cuda)
    assert not has_cuda_kernels(configure(nvcc))
    assert cause in capsys.readouterr().err
    with pytest.raises(SystemExit, match=f"POINTOPS_CUDA is 1, but .*{cause}"):
        configure(nvcc, POINTOPS_CUDA="1")


def test_a_mistyped_switch_is_refused(configure):
    with pytest.raises(SystemExit, match="POINTOPS_CUDA must be 0 or 1, got 'yes'"):
        configure(POINTOPS_CUDA="yes")


def test_an_old_pytorch_is_refused(configure, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.5.1")
    with pytest.raises(SystemExit, match=r"needs PyTorch 2\.6 or newer, found 2\.5"):
        configure()


@pytest.mark.skipif(_C.with_cuda, reason="needs a build without CUDA")
def test_a_build_without_cuda_explains_itself_to_a_cuda_tensor():
    # Fake tensors need no GPU, but must be steered past the op's fake to its kernel.
    op, kernel = torch.ops.pointops.points_in_boxes.default, DispatchKeySet(DispatchKey.CPU)
    with FakeTensorMode():
        xyz, boxes = torch.empty(1, 1, 3, device="cuda"), torch.empty(1, 1, 7, device="cuda")
        with pytest.raises(RuntimeError, match=r"cuda:0.*no CUDA kernels.*POINTOPS_CUDA=1 pip"):
            op.redispatch(kernel, xyz, boxes)
