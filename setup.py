"""Connects setuptools to `builder`, which compiles the code."""

import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

sys.path.insert(0, str(Path(__file__).parent))

from builder import ninja, pytorch


class BuildExt(build_ext):
    """Builds the kernels and the layers, in place of the one extension that is declared."""

    def run(self) -> None:
        package = Path("" if self.inplace else self.build_lib, "pointops")
        # Named as by `python -m builder`, so that each finds the other's objects.
        folder = Path(self.build_temp).with_name("temp")
        self.built = ninja.build(torches or sys.exit(pytorch.MISSING), folder, package)

    def get_outputs(self) -> list[str]:
        return list(self.get_output_mapping() or map(str, getattr(self, "built", [])))

    def get_output_mapping(self) -> dict[str, str]:
        in_place = getattr(self, "built", []) if self.inplace else []
        return {str(Path(self.build_lib, path)): str(path) for path in in_place}


class BuildPy(build_py):
    """Also puts pointops.pth at the top of site-packages, where the runner's children find it."""

    def run(self) -> None:
        super().run()
        # An editable wheel is not made from build_lib.
        top = self.get_finalized_command("install").install_lib if self.editable_mode else None
        self.copy_file("pointops/compat/_redirects/startup/pointops.pth", top or self.build_lib)


torches = pytorch.targets()

setup(
    license="MIT",
    ext_modules=[Extension("pointops._C", sources=[])],
    cmdclass={"build_ext": BuildExt, "build_py": BuildPy},
    # The installer fetches what this names, and then runs this file again.
    setup_requires=[] if torches else [pytorch.REQUIREMENT],
)
