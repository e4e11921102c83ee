"""The runner's options, and how they reach child processes."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

# Each `--switch` of the runner's, with its line of help. A `Hook` that names one gives it effect.
SWITCHES = {"accelerate": "gives every BatchNorm1d and BatchNorm2d the fused kernels"}

_VARIABLE = "_POINTOPS_RUN"  # pointops.pth does nothing unless this is set.
_STARTUP = os.path.join(os.path.dirname(__file__), "startup")


class Options:
    """The switches that are on, "verbose" among them, and the packages to leave alone."""

    def __init__(self, switches: Iterable[str] = (), excluded: Iterable[str] = ()) -> None:
        self.switches, self.excluded = set(switches), set(excluded)

    def __or__(self, other: Options) -> Options:
        return Options(self.switches | other.switches, self.excluded | other.excluded)

    def excludes(self, module: str) -> bool:
        return any(f"{module}.".startswith(f"{name}.") for name in self.excluded)

    @classmethod
    def inherited(cls) -> Options:
        switches, _, excluded = os.environ.get(_VARIABLE, "").partition(";")
        return cls(switches.split(), excluded.split())

    def pass_on(self) -> None:
        """Has the Python processes started from now on redirect their imports."""
        options = self | Options.inherited()
        parts = options.switches, options.excluded
        os.environ[_VARIABLE] = ";".join(" ".join(sorted(part)) for part in parts)

        paths = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
        # Python reads no .pth file in a folder of PYTHONPATH.
        sites = set(sys.path) - set(map(os.path.abspath, paths))
        if not any(os.path.isfile(os.path.join(site, "pointops.pth")) for site in sites):
            paths = [_STARTUP, *(path for path in paths if path != _STARTUP)]
            os.environ.update(PYTHONPATH=os.pathsep.join(paths), _POINTOPS_PREFIX=sys.prefix)
