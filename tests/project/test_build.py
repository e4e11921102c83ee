"""What the build decides and says, with stand-ins for PyTorch and nvcc. Nothing is compiled."""

import os
import subprocess
import venv
from pathlib import Path

import pytest

from builder import cuda, ninja, pytorch, steps

ROOT = Path(__file__).parents[2]


def fake_torch(folder, version="2.14.0", cuda="13.0", string="NSt7__cxx1112basic_string"):
    (folder / "torch/lib").mkdir(parents=True, exist_ok=True)
    (folder / "torch/__init__.py").touch()
    (folder / "torch/version.py").write_text(f"__version__ = {version!r}\ncuda = {cuda!r}")
    (folder / "torch/lib/libc10.so").write_text(
        f"__cxx11 _ZN3c106detail14torchCheckFailEPKcS2_jRK{string}"
    )
    return pytorch.PyTorch(folder / "torch")


@pytest.fixture
def configure(monkeypatch, tmp_path):
    """Plans a build, by default beside a PyTorch and an nvcc for CUDA 13.0, with no GPU."""
    monkeypatch.chdir(ROOT)

    def run(nvcc="13.0", torches=None, driver=None, **variables):
        if nvcc:
            program = tmp_path / "bin" / "nvcc"
            program.parent.mkdir(exist_ok=True)
            program.write_text(f"#!/bin/sh\necho 'release {nvcc}, V0' sm_75 sm_89 sm_90 sm_120\n")
            program.chmod(0o755)
        names = ["POINTOPS_CUDA", "POINTOPS_NATIVE", "TORCH_CUDA_ARCH_LIST", "LDFLAGS"]
        for name, value in (dict.fromkeys(names, "") | variables).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("CUDA_HOME", str(tmp_path))
        monkeypatch.setattr(cuda, "find_driver", lambda: driver)
        torches = torches or [fake_torch(tmp_path)]
        plan = steps.plan(torches, cuda.choose(torches[0]), tmp_path, threads=1)
        return {str(step.output.relative_to(tmp_path)): step.command for step in plan}

    return run


def has_cuda_kernels(plan):
    return "core/device.cu.o" in plan


def codes(command):
    return [flag.split("=")[-1] for flag in command if flag.startswith("-gencode")]


def targets(plan):
    """What nvcc will be asked for, which must also be what `python -m pointops` will report."""
    names = codes(plan["core/device.cu.o"])
    assert f"-DPOINTOPS_CUDA_TARGETS={'+'.join(names)}" in plan["torch-2.14.o"]
    return " ".join(names)


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("", "sm_75 sm_80 sm_86 sm_90 compute_90"),
        ("native", "sm_75 sm_80 sm_86 sm_90 compute_90"),
        ("7.5+PTX 8.9", "sm_75 compute_75 sm_89"),
        ("9.0a;Turing;7.5", "sm_90a sm_75 compute_75"),
    ],
)
def test_the_list_of_architectures_is_honoured(configure, asked, expected):
    assert targets(configure(TORCH_CUDA_ARCH_LIST=asked)) == expected


@pytest.mark.parametrize(
    "variables", [{}, {"TORCH_CUDA_ARCH_LIST": "native"}, {"POINTOPS_NATIVE": "1"}], ids=str
)
def test_the_visible_gpus_are_built_for_as_far_as_nvcc_knows_them(configure, variables):
    plan = configure(driver=cuda.Driver(13, [89, 121]), **variables)
    assert targets(plan) == "sm_89 sm_120 compute_120"


def test_a_file_for_hopper_alone_is_built_for_nothing_else(configure, monkeypatch, tmp_path):
    (tmp_path / "csrc").mkdir()
    (tmp_path / "csrc/product_sm90a.cu").touch()
    monkeypatch.chdir(tmp_path)
    command = configure(TORCH_CUDA_ARCH_LIST="7.5 12.0+PTX")["product_sm90a.cu.o"]
    assert codes(command) == ["sm_90a"]
    assert "-gencode=arch=compute_90a,code=sm_90a" in command


def test_a_native_build_with_no_gpu_has_cuda_only_if_asked(configure, capsys):
    assert not has_cuda_kernels(configure("11.8", POINTOPS_NATIVE="1"))
    assert "there is no GPU" in capsys.readouterr().err
    assert has_cuda_kernels(configure(POINTOPS_NATIVE="1", POINTOPS_CUDA="1"))
    assert has_cuda_kernels(configure(POINTOPS_NATIVE="1", TORCH_CUDA_ARCH_LIST="8.0"))


@pytest.mark.parametrize("native", ["", "1"])
def test_only_a_native_build_is_for_one_instruction_set(configure, native):
    command = configure(POINTOPS_NATIVE=native)["core/isa_cpu.cpp.o"]
    assert any("POINTOPS_ONLY_ISA" in flag for flag in command) == bool(native)


@pytest.mark.parametrize(
    ("nvcc", "cause"),
    [("11.8", "needs 12.4 or newer"), ("14.0", "nothing above CUDA 13"), ("?", "does not tell")],
)
def test_an_nvcc_that_cannot_serve_is_explained(configure, nvcc, cause):
    driver = cuda.Driver(13, [90])
    with pytest.raises(SystemExit, match=f"bin/nvcc .*{cause}") as stopped:
        configure(nvcc, driver=driver)
    assert "CUDA_HOME=/usr/local/cuda-13.0 pip install ." in str(stopped.value)
    assert "POINTOPS_CUDA=0 pip install ." in str(stopped.value)
    assert not has_cuda_kernels(configure(nvcc, driver=driver, POINTOPS_CUDA="0"))


def test_nvcc_need_not_have_the_version_of_pytorchs_cuda(configure):
    assert "-DPOINTOPS_CUDA_VERSION=12.8" in configure("12.8")["torch-2.14.o"]


def test_a_build_without_nvcc_says_why(configure, capsys):
    assert not has_cuda_kernels(configure(None))
    assert "nvcc was not found" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="POINTOPS_CUDA is 1, but nvcc was not found"):
        configure(None, POINTOPS_CUDA="1")


def test_a_pytorch_for_the_cpu_gets_cuda_kernels_only_if_asked(configure, capsys, tmp_path):
    torches = [fake_torch(tmp_path, cuda=None)]
    assert not has_cuda_kernels(configure(torches=torches))
    assert "is not a CUDA build" in capsys.readouterr().err
    assert has_cuda_kernels(configure(torches=torches, POINTOPS_CUDA="1"))


@pytest.mark.parametrize("name", ["POINTOPS_CUDA", "TORCH_CUDA_ARCH_LIST"])
def test_a_mistyped_variable_is_refused(configure, name):
    with pytest.raises(SystemExit, match=f"{name} must be .*, got '90'"):
        configure(**{name: "90"})


def test_an_old_pytorch_is_refused(tmp_path):
    with pytest.raises(SystemExit, match=r"needs PyTorch 2\.6 or newer, found 2\.5"):
        fake_torch(tmp_path, "2.5.1")


def test_each_pytorch_gets_a_layer_with_its_own_string_abi(configure, tmp_path):
    old, new = fake_torch(tmp_path / "old", "2.6.0+cu124", string="Ss"), fake_torch(tmp_path)
    plan = configure(torches=[old, new])
    assert "-D_GLIBCXX_USE_CXX11_ABI=0" in plan["torch-2.6-old-abi.o"]
    assert "-D_GLIBCXX_USE_CXX11_ABI=1" in plan["torch-2.14.o"]


def test_no_folder_is_searched_for_libraries(configure):
    """That of conda's Python or PyTorch holds a libstdc++ which few systems have."""
    links = [command for output, command in configure().items() if output.endswith(".so")]
    assert len(links) == 2
    assert [flag for command in links for flag in command if flag.startswith("-L")] == []


def test_a_build_leaves_no_layer_of_an_earlier_one(monkeypatch, tmp_path):
    output = tmp_path / "a $ b" / "torch-2.14.so"
    command = ["sh", "-c", 'echo new > "$2"', "sh"]
    monkeypatch.setattr(steps, "plan", lambda *_: [steps.Step(output, [Path(__file__)], command)])
    monkeypatch.setenv("POINTOPS_CUDA", "0")
    compiled = tmp_path / "_compiled"
    for folder in (compiled, output.parent):
        folder.mkdir()
    (compiled / "torch-2.13.so").touch()
    ninja.build([fake_torch(tmp_path)], output.parent, tmp_path)
    assert {path.name: path.read_text() for path in compiled.iterdir()} == {output.name: "new\n"}


@pytest.mark.parametrize("place", ["PYTHONPATH", "site-packages"])
def test_the_pytorch_that_pip_hides_is_found(tmp_path, place):
    """As pip does, one Python starts the build in another, with another PYTHONPATH."""
    for name in ("user", "isolated"):
        venv.create(tmp_path / name, symlinks=True)
    folder = tmp_path / "x" if place == "PYTHONPATH" else next(tmp_path.glob(f"user/lib/*/{place}"))
    expected = fake_torch(folder).folder
    build = "from builder import pytorch; print(pytorch.targets()[0].folder)"
    variables = {"PYTHONPATH": str(ROOT), "_PYPROJECT_HOOKS_BUILD_BACKEND": "setuptools.build_meta"}
    command = ["isolated/bin/python", "-c", build]
    pip = f"import subprocess; subprocess.run({command}, env={variables})"
    found = subprocess.check_output(
        ["user/bin/python", "-c", pip],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": "x"},
        text=True,
    )
    assert (tmp_path / found.strip()).samefile(expected)


def test_the_package_pins_no_pytorch():
    assert f'dependencies = ["{pytorch.REQUIREMENT}", ' in (ROOT / "pyproject.toml").read_text()
