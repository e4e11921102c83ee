"""The commands that compile and link one library of kernels, and a layer for each PyTorch."""

import os
import re
import shlex
import shutil
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import NamedTuple

from builder.cuda import Cuda
from builder.pytorch import PyTorch

CSRC = Path("csrc")
KERNELS = "libpointops_kernels.so"
SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow"

# Each library keeps to its own symbols, and hides those of the CUDA runtime.
LINK = ["-shared", "-Wl,-Bsymbolic", "-Wl,--exclude-libs,ALL"]


class Step(NamedTuple):
    output: Path
    inputs: list[Path]
    command: list[str]  # The whole of it, but for the output.


def plan(torches: list[PyTorch], cuda: Cuda | None, folder: Path, threads: int) -> list[Step]:
    """The longest steps come first. `threads` is how many GPUs one nvcc compiles for at once."""
    kernels = []
    if cuda:
        sources = sorted(CSRC.rglob("*.cu"))
        kernels += [_cuda_object(path, torches[0], cuda, folder, threads) for path in sources]
    kernels += [_cpu_object(path, torches[0], folder) for path in sorted(CSRC.rglob("*_cpu.cpp"))]
    source = write_layer_source(folder)
    layers = [_layer_object(source, torch, cuda) for torch in torches]
    library = _library([step.output for step in kernels], cuda, folder)
    # Ninja starts the longest chains of steps first, so without this the layers would start last.
    library.inputs.extend(step.output for step in layers)
    links = [_layer(torch, folder) for torch in torches]
    return [*layers, *kernels, library, *links]


def write_layer_source(folder: Path) -> Path:
    """The files that see tensors compile as one, since PyTorch's headers are most of their cost."""
    paths = sorted(path for path in CSRC.rglob("*.cpp") if not path.stem.endswith("_cpu"))
    line = '#include "{}"  // NOLINT(bugprone-suspicious-include)\n'
    text = "".join(line.format(path.relative_to(CSRC)) for path in paths)
    source = folder / "aten_layer.cpp"
    if not source.exists() or source.read_text() != text:
        folder.mkdir(parents=True, exist_ok=True)
        source.write_text(text)
    return source


def best_isa() -> int:
    """This processor's, as csrc/core/isa.h numbers them."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    if not {"avx2", "fma"} <= flags:
        return 0
    return 2 if {"avx512f", "avx512dq", "avx512bw", "avx512vl"} <= flags else 1


def _is_on(name: str) -> bool:
    return os.environ.get(name) == "1"


def _words(name: str, default: str = "") -> list[str]:
    return shlex.split(os.environ.get(name) or default)


def _compiler(torch: PyTorch, *flags: str) -> list[str]:
    command = [*_words("CXX", "c++"), *_words("CPPFLAGS"), *_words("CXXFLAGS"), *flags]
    command += ["-fPIC", "-DNDEBUG", f"-I{CSRC}", *torch.compiler_flags()]
    if _is_on("POINTOPS_WERROR"):
        command += ["-Wall", "-Wextra", "-Werror"]
    if _is_on("POINTOPS_SANITIZE"):
        command += ["-O2", "-g1", SANITIZERS, "-fno-sanitize-recover=all"]
    return command


def _linker() -> list[str]:
    return [*_words("CXX", "c++"), *[SANITIZERS] * _is_on("POINTOPS_SANITIZE")]


def _nvcc(cuda: Cuda) -> list[str]:
    host = shutil.which(os.environ.get("CXX", ""))
    return [cuda.nvcc, "--forward-unknown-to-host-compiler", *(["-ccbin", host] if host else [])]


def _object(source: Path, folder: Path, command: list[str]) -> Step:
    output = folder / f"{source.relative_to(CSRC)}.o"
    return Step(output, [source], [*command, "-c", str(source)])


def _cpu_object(source: Path, torch: PyTorch, folder: Path) -> Step:
    """Of PyTorch, kernels include only the header-only types of half precision."""
    flags = ["-O3", "-std=c++17", "-fvisibility-inlines-hidden", "-fno-semantic-interposition"]
    # These let more loops be vectorised. They need no OpenMP runtime: the threads are PyTorch's.
    flags += ["-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math"]
    if _is_on("POINTOPS_NATIVE"):
        flags += [f"-DPOINTOPS_ONLY_ISA={best_isa()}"]
    return _object(source, folder, _compiler(torch, *flags))


def _cuda_object(source: Path, torch: PyTorch, cuda: Cuda, folder: Path, threads: int) -> Step:
    # The host calls such a file's kernels on compute capability 9.0 only.
    targets = ["sm_90a"] if source.stem.endswith("_sm90a") else cuda.targets
    flags = [f"-gencode=arch={re.sub('^sm', 'compute', code)},code={code}" for code in targets]
    flags += ["-O3", "-std=c++17", "--expt-relaxed-constexpr", "-fPIC", "-Xfatbin=-compress-all"]
    conversions = ("HALF_OPERATORS", "HALF2_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS")
    flags += [f"-D__CUDA_NO_{name}__" for name in conversions]  # They clash with PyTorch's own.
    flags += [f"--threads={threads}", f"-I{CSRC}", *torch.compiler_flags()]
    if _is_on("POINTOPS_WERROR"):
        flags += ["-Werror=all-warnings"]
    return _object(source, folder, _nvcc(cuda) + flags)


def _library(objects: list[Path], cuda: Cuda | None, folder: Path) -> Step:
    # nvcc knows where its runtime lies, which it links statically.
    command = [*_nvcc(cuda), "--no-device-link", "--cudart=static"] if cuda else _linker()
    command += [*LINK, *_words("LDFLAGS"), f"-Wl,-soname,{KERNELS}", *map(str, objects)]
    if not _is_on("POINTOPS_SANITIZE"):
        command += ["-Wl,-z,defs"]  # So a kernel that calls PyTorch fails to link.
    return Step(folder / KERNELS, objects, command)


def _layer_object(source: Path, torch: PyTorch, cuda: Cuda | None) -> Step:
    flags = ["-O2", "-std=c++20" if torch.minor >= (2, 12) else "-std=c++17", "-fvisibility=hidden"]
    flags += [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.has_new_abi)}"]
    flags += ["-isystem", sysconfig.get_path("include")]
    if cuda:
        flags += ["-DPOINTOPS_WITH_CUDA", f"-DPOINTOPS_CUDA_VERSION={cuda.version}"]
        flags += [f"-DPOINTOPS_CUDA_TARGETS={'+'.join(cuda.targets)}"]
    command = [*_compiler(torch, *flags), "-c", str(source)]
    return Step(source.with_name(f"{torch.layer}.o"), [source], command)


def _layer(torch: PyTorch, folder: Path) -> Step:
    # By path, since a folder such as conda's would also lend the linker its newer libstdc++.
    theirs = map(torch.library, ["c10", "torch_cpu", "torch_python"])
    inputs = [folder / f"{torch.layer}.o", folder / KERNELS, *theirs]
    command = [*_linker(), *LINK, "-Wl,-rpath,$ORIGIN", *_words("LDFLAGS"), *map(str, inputs)]
    return Step(folder / (torch.layer + EXTENSION_SUFFIXES[0]), inputs, [*command, "-ldl"])
