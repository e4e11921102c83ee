"""Which adapter serves which module. To add one, add a row: rows.py describes the kinds."""

from ..rows import Hook
from .copies import ROWS as COPIES
from .detection import ROWS as DETECTION
from .flow import ROWS as FLOW
from .points import ROWS as POINTS
from .sparse import ROWS as SPARSE
from .transport import ROWS as TRANSPORT

ROWS = [*POINTS, *COPIES, *TRANSPORT, *DETECTION, *SPARSE, *FLOW]

HOOKS = [
    Hook("torch.utils.cpp_extension", "pointops.compat._redirects.builds:serve_builds"),
    Hook("torch", "pointops.nn._accelerate:accelerate_everything", option="accelerate"),
]

# The release that the adapters follow, which is a stand-in's `__version__`.
VERSIONS = {
    "knn_cuda": "0.2",
    "mmcv": "2.2.0",
    "pytorch3d": "0.7.9",
    "torch_cluster": "1.6.3",
    "torch_scatter": "2.1.2",
}


def keys(name: str) -> list[str]:
    """What a table may call the module `name`."""
    parts = name.split(".")
    return [name, *(".".join(["*", *parts[start:]]) for start in range(len(parts)))]


def packages_above(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts))]


def check_excluded(names: set[str]) -> None:
    """Refuses a misspelt name, which would leave the user's package redirected."""
    known = {name for row in ROWS for name in (row.module, *packages_above(row.module))}
    for name in sorted(names):
        if known.isdisjoint(keys(name)):
            tops = sorted({row.module.removeprefix("*.").partition(".")[0] for row in ROWS})
            raise ValueError(f"{name!r} is not among the redirected modules: {', '.join(tops)}")
