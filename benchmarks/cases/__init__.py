"""The cases to time. A file's name starts with that of its family in `csrc/ops`, if it has one.

Each file whose name has no leading underscore is found without being listed. Its function
`cases(data, device)` yields the name of each case, and a function that makes the `Case`. Only that
function may do any work, since the names are also listed on machines with no GPU.
"""

import importlib
import pkgutil
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.data import Data
from benchmarks.measure import Case

FAMILIES = [file.name for file in pkgutil.iter_modules(__path__) if not file.name.startswith("_")]


class Entry(NamedTuple):
    family: str
    name: str
    make: Callable[[], Case]


def find_cases(data: Data, device: str) -> list[Entry]:
    return [
        Entry(family, name, make)
        for family in FAMILIES
        for name, make in importlib.import_module(f"{__name__}.{family}").cases(data, device)
    ]
