"""Serves the extensions that a program would compile with `torch.utils.cpp_extension.load`."""

import os
import sys
from collections.abc import Callable
from functools import cache, partial, wraps
from types import ModuleType
from typing import Any

from .finder import Finder, active_finder
from .rows import Build, Extension, Redirect


def serve_builds(cpp_extension: ModuleType) -> None:
    build = cpp_extension.load

    @wraps(build)
    def load(name: str, sources: Any, *args: Any, **kwargs: Any) -> Any:
        original = partial(build, name, sources, *args, **kwargs)
        finder = active_finder()
        caller = sys._getframe(1).f_globals.get("__name__", "")
        row = _row(finder, name, sources, caller) if finder else None
        if finder is None or row is None or not kwargs.get("is_python_module", True):
            return original()
        module = ModuleType(name)
        vars(module)["__getattr__"] = partial(_other_name, cache(original))
        finder.apply(row, module)
        return module

    vars(cpp_extension)["load"] = load


def _row(finder: Finder, name: str, sources: Any, caller: str) -> Redirect | None:
    if finder.options.excludes(name) or finder.options.excludes(caller):
        return None
    paths = [sources] if isinstance(sources, str | os.PathLike) else sources
    for row in finder.rows:
        if row.module == name and isinstance(row, Extension | Build):
            ending = row.source if isinstance(row, Build) else ""
            if not ending or any(os.fspath(path).endswith(ending) for path in paths):
                return row
    return None


def _other_name(build: Callable[[], ModuleType], name: str) -> Any:
    """A fork's own kernels are compiled when it first asks for one."""
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(build(), name)
