"""Builds pointops._C. docs/install.md describes the environment variables that steer it."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup

OLDEST_TORCH = (2, 11)

# Turing onward. The PTX of the last serves GPUs that are newer still.
ARCHITECTURES = "7.5;8.0;8.6;9.0+PTX"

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


def sources(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in Path("csrc").rglob(pattern))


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


def choose_cuda_targets() -> list[str]:
    """Settles the GPUs to build for, and returns nvcc's names for them."""
    chosen = os.environ.get("TORCH_CUDA_ARCH_LIST", "") not in ("", "native")
    if not chosen and not torch.cuda.is_available():
        os.environ["TORCH_CUDA_ARCH_LIST"] = ARCHITECTURES
    return [flag.split("=")[-1] for flag in cpp_extension._get_cuda_arch_flags()]


def builds_cuda() -> bool:
    switch = os.environ.get("POINTOPS_CUDA", "")
    if switch not in ("", "0", "1"):
        sys.exit(f"POINTOPS_CUDA must be 0 or 1, got {switch!r}")
    obstacle = "POINTOPS_CUDA is 0" if switch == "0" else obstacle_to_cuda()
    if obstacle and switch == "1":
        sys.exit(f"POINTOPS_CUDA is 1, but {obstacle}")
    if obstacle:
        print(f"pointops: building the CPU kernels only, because {obstacle}", file=sys.stderr)
    return obstacle is None


def extension() -> Extension:
    # Without -fopenmp, ATen's parallel_for runs on one thread. The two math flags change no
    # result; they let loops with square roots and comparisons be vectorised.
    cxx = ["-O3", "-g0", "-fopenmp", "-fno-math-errno", "-fno-trapping-math"]
    nvcc = ["-O3"]
    link = []
    if os.environ.get("POINTOPS_WERROR") == "1":
        theirs = [f"-isystem{path}" for path in cpp_extension.include_paths()]
        cxx += ["-Wall", "-Wextra", "-Werror", *theirs]
        nvcc += ["-Werror=all-warnings"]
    if os.environ.get("POINTOPS_SANITIZE") == "1":
        cxx += ["-O2", "-g1", SANITIZERS, "-fno-sanitize-recover=all"]
        link += [SANITIZERS]
    options = {
        "include_dirs": [str(Path("csrc").resolve())],
        "extra_compile_args": {"cxx": cxx, "nvcc": nvcc},
        "extra_link_args": link,
    }
    if not builds_cuda():
        return cpp_extension.CppExtension("pointops._C", sources("*.cpp"), **options)
    cxx += [
        f"-DPOINTOPS_CUDA_VERSION={matching_nvcc_version(cpp_extension.CUDA_HOME)}",
        f"-DPOINTOPS_CUDA_TARGETS={'+'.join(choose_cuda_targets())}",
    ]
    cpp_extension.CUDA_HOME = toolkit_behind(cpp_extension.CUDA_HOME)
    return cpp_extension.CUDAExtension(
        "pointops._C",
        sources("*.cpp", "*.cu"),
        define_macros=[("POINTOPS_WITH_CUDA", None)],
        **options,
    )


version = tuple(map(int, torch.__version__.split(".")[:2]))
if version < OLDEST_TORCH:
    sys.exit("pointops needs PyTorch {}.{} or newer, found {}.{}".format(*OLDEST_TORCH, *version))

setup(
    ext_modules=[extension()],
    cmdclass={"build_ext": cpp_extension.BuildExtension},
    install_requires=["torch=={}.{}.*".format(*version), "tqdm"],
    # Ninja decides what is stale: it also sees headers, flags and a changed PyTorch.
    options={"build_ext": {"force": True}},
)
