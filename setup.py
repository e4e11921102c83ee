"""Builds pointops._C. docs/install.md describes the environment variables that steer it."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_py import build_py

OLDEST_TORCH = (2, 6)

# Turing onward. The PTX of the last serves GPUs that are newer still.
ARCHITECTURES = "7.5;8.0;8.6;9.0+PTX"

ATEN_LAYER = Path("build", "aten_layer.cpp")

SANITIZERS = "-fsanitize=address,undefined,float-cast-overflow"


def find_torch() -> bool:
    """Makes the user's PyTorch importable. A module built against another would not load."""
    if importlib.util.find_spec("torch"):
        return True
    if any(part.startswith("builds-v") for part in Path(sys.prefix).parts):
        sys.exit(
            "uv hides your PyTorch from this build. Run:\n"
            "  uv pip install torch 'setuptools>=77' ninja && uv pip install --no-build-isolation ."
        )
    # pip isolates a build through environment variables, which -E ignores.
    command = [sys.executable, "-E", "-c", "import json, sys; print(json.dumps(sys.path))"]
    sys.path += json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    return importlib.util.find_spec("torch") is not None


if not find_torch():
    # The installer fetches what this names, and then runs this file again.
    setup(setup_requires=["torch>={}.{}".format(*OLDEST_TORCH)])
    sys.exit("pointops needs PyTorch to build: pip install torch")

import torch  # noqa: E402
from torch.utils import cpp_extension  # noqa: E402


def sources(pattern: str) -> list[str]:
    return sorted(str(path) for path in Path("csrc").rglob(pattern))


def cpp_sources() -> list[str]:
    """The files that see tensors compile as one, since PyTorch's headers are most of their cost."""
    kernels = sources("*_cpu.cpp")
    others = [Path(path).relative_to("csrc") for path in sources("*.cpp") if path not in kernels]
    text = "".join(
        f'#include "{path}"  // NOLINT(bugprone-suspicious-include)\n' for path in others
    )
    if not ATEN_LAYER.exists() or ATEN_LAYER.read_text() != text:
        ATEN_LAYER.parent.mkdir(exist_ok=True)
        ATEN_LAYER.write_text(text)
    return [str(ATEN_LAYER), *kernels]


def is_on(name: str) -> bool:
    return os.environ.get(name) == "1"


def obstacle_to_cuda() -> str | None:
    if torch.version.cuda is None:
        return f"PyTorch {torch.__version__} is not a CUDA build"
    home = cpp_extension.CUDA_HOME
    if home is None or not Path(home, "bin", "nvcc").exists():
        return "nvcc was not found (put it on the PATH, or set CUDA_HOME)"
    return None


def toolkit_behind(home: str) -> str:
    """PyTorch guesses the toolkit's folder from where nvcc lies, which may be a wrapper script."""
    if Path(home, "include", "cuda_runtime.h").exists():
        return home
    command = [str(Path(home, "bin", "nvcc")), "--dryrun", "-E", "-x", "cu", os.devnull]
    steps = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    found = re.search(r"_HERE_=(.+)", steps)
    return str(Path(found[1]).parent) if found else home


def matching_nvcc_version(home: str) -> str:
    nvcc = Path(home, "bin", "nvcc")
    answer = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=False)
    release = re.search(r"release ((\d+)\.\d+)", answer.stdout)
    wanted = torch.version.cuda
    if release and release[2] == wanted.split(".")[0]:
        return release[1]
    found = f"is for CUDA {release[1]}" if release else "does not tell its version"
    sys.exit(
        f"{nvcc} {found}, but PyTorch {torch.__version__} was built with CUDA {wanted}.\n"
        "Install that CUDA toolkit, and name its folder:\n"
        f"  CUDA_HOME=/usr/local/cuda-{wanted} pip install .\n"
        "Or build the CPU kernels only:\n"
        "  POINTOPS_CUDA=0 pip install ."
    )


def knows_its_gpus() -> bool:
    chosen = os.environ.get("TORCH_CUDA_ARCH_LIST", "") not in ("", "native")
    return chosen or torch.cuda.is_available()


def choose_cuda_targets() -> list[str]:
    """Settles the GPUs to build for, and returns nvcc's names for them."""
    if not knows_its_gpus():
        os.environ["TORCH_CUDA_ARCH_LIST"] = ARCHITECTURES
    elif os.environ.get("TORCH_CUDA_ARCH_LIST") == "native":
        del os.environ["TORCH_CUDA_ARCH_LIST"]  # The same, and older PyTorch lacks the word.
    return [flag.split("=")[-1] for flag in cpp_extension._get_cuda_arch_flags()]


def builds_cuda() -> bool:
    switch = os.environ.get("POINTOPS_CUDA", "")
    if switch not in ("", "0", "1"):
        sys.exit(f"POINTOPS_CUDA must be 0 or 1, got {switch!r}")
    obstacle = "POINTOPS_CUDA is 0" if switch == "0" else obstacle_to_cuda()
    if not switch and is_on("POINTOPS_NATIVE") and not knows_its_gpus():
        obstacle = obstacle or "there is no GPU (POINTOPS_CUDA=1 builds for one anyway)"
    if obstacle and switch == "1":
        sys.exit(f"POINTOPS_CUDA is 1, but {obstacle}")
    if obstacle:
        print(f"pointops: building the CPU kernels only, because {obstacle}", file=sys.stderr)
    return obstacle is None


def extension() -> Extension:
    cxx = ["-O3", "-g0", "-fvisibility=hidden"]
    # These let more loops be vectorised. They need no OpenMP runtime: the threads are PyTorch's.
    cxx += ["-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math"]
    # Python passes on flags that let integers wrap, which turns strided loops into gathers and
    # hides overflows from UBSan. GCC needs both flags; clang warns that the first is enough.
    cxx += ["-fno-wrapv", "-fstrict-overflow", "-Wno-unused-command-line-argument"]
    nvcc = ["-O3", "-std=c++17"]  # C++20's standard headers would add seconds to every file.
    link = []
    if is_on("POINTOPS_NATIVE") and torch.backends.cpu.get_cpu_capability() != "AVX512":
        cxx += ["-DPOINTOPS_WITHOUT_AVX512"]
    if is_on("POINTOPS_WERROR"):
        theirs = [f"-isystem{path}" for path in cpp_extension.include_paths()]
        cxx += ["-Wall", "-Wextra", "-Werror", *theirs]
        cxx += ["-Wno-ignored-optimization-argument"]  # Python passes on flags that only GCC knows.
        nvcc += ["-Werror=all-warnings"]
    if is_on("POINTOPS_SANITIZE"):
        cxx += ["-O2", "-g1", SANITIZERS, "-fno-sanitize-recover=all"]
        link += [SANITIZERS]
    options = {
        "include_dirs": [str(Path("csrc").resolve())],
        "extra_compile_args": {"cxx": cxx, "nvcc": nvcc},
        "extra_link_args": link,
    }
    if not builds_cuda():
        return cpp_extension.CppExtension("pointops._C", cpp_sources(), **options)
    cxx += [
        f"-DPOINTOPS_CUDA_VERSION={matching_nvcc_version(cpp_extension.CUDA_HOME)}",
        f"-DPOINTOPS_CUDA_TARGETS={'+'.join(choose_cuda_targets())}",
    ]
    cpp_extension.CUDA_HOME = toolkit_behind(cpp_extension.CUDA_HOME)
    # conda's toolkit has its headers and libraries only here.
    targets = sorted(Path(cpp_extension.CUDA_HOME).glob("targets/*"))
    options["include_dirs"] += [str(target / "include") for target in targets]
    return cpp_extension.CUDAExtension(
        "pointops._C",
        cpp_sources() + sources("*.cu"),
        define_macros=[("POINTOPS_WITH_CUDA", None)],
        library_dirs=[str(target / "lib") for target in targets],
        **options,
    )


class BuildPy(build_py):
    """Also puts pointops.pth at the top of site-packages, where the runner's children find it."""

    def run(self) -> None:
        super().run()
        # An editable wheel is not made from build_lib.
        top = self.get_finalized_command("install").install_lib if self.editable_mode else None
        self.copy_file("pointops/compat/_redirects/startup/pointops.pth", top or self.build_lib)


version = tuple(map(int, torch.__version__.split(".")[:2]))
if version < OLDEST_TORCH:
    sys.exit("pointops needs PyTorch {}.{} or newer, found {}.{}".format(*OLDEST_TORCH, *version))

setup(
    license="MIT",
    ext_modules=[extension()],
    cmdclass={"build_ext": cpp_extension.BuildExtension, "build_py": BuildPy},
    install_requires=["torch=={}.{}.*".format(*version), "tqdm"],
    # Ninja decides what is stale: it also sees headers, flags and a changed PyTorch.
    options={"build_ext": {"force": True}},
)
