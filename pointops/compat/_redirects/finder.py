"""The import hook that serves the tables of redirects."""

import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from .rows import Extension, Patch, PatchInstalled, Redirect


class Finder:
    """An entry for the front of `sys.meta_path`."""

    # Marks the class, of which a child process can hold two copies: see startup/sitecustomize.py.
    serves_pointops = True

    def __init__(self, rows: Iterable[Redirect]) -> None:
        self.verbose = False
        self._rows = {row.module: row for row in rows}
        self._packages = {
            package
            for row in self._rows.values()
            if not isinstance(row, PatchInstalled)
            for package in _packages_above(row.module)
        }

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        row = self._row(name)
        parent = sys.modules.get(name.rpartition(".")[0])
        if not self.serves(name) and not isinstance(parent, StandIn):
            return None
        original = self._find_original(name, path)
        if row is None:
            if original is not None or self.serves(name):
                return original or _stand_in_spec(name, _Loader(self, None), None)
            # With no `name=`, since `from parent import child` would drop this message.
            raise ModuleNotFoundError(_lacking(parent, name.rpartition(".")[2]))
        if isinstance(row, Extension) and _is_python(original):
            return original
        if isinstance(row, Patch | PatchInstalled) and original and original.loader:
            original.loader = _Loader(self, row, original.loader)
            return original
        if isinstance(row, PatchInstalled):
            return original
        return _stand_in_spec(name, _Loader(self, row), original)

    def serves(self, name: str) -> bool:
        return any(key in self._rows or key in self._packages for key in _keys(name))

    def apply(self, row: Redirect, module: ModuleType) -> None:
        names = row.load()
        vars(module).update(names)
        if isinstance(module, StandIn):
            vars(module)["__all__"] = [name for name in names if not name.startswith("_")]
            vars(module).update({name: partial(_refuse, module, name) for name in row.lacking})
        if self.verbose and names:
            some = "" if isinstance(module, StandIn) else f" ({', '.join(names)})"
            sys.stderr.write(f"pointops: {module.__name__}{some} -> {row.adapter}\n")

    def apply_to_imported(self) -> None:
        """Patches the originals that were imported before this finder was there."""
        late = []
        for name, module in list(sys.modules.items()):
            row = self._row(name)
            spec = getattr(module, "__spec__", None) if row else None
            if row and spec and not (isinstance(row, Extension) and _is_python(spec)):
                self.apply(row, module)
                late.append(name)
        if late:
            warnings.warn(
                f"pointops.compat.install() came after the import of {', '.join(late)}: "
                "names already taken from there are still the originals. Call it first.",
                stacklevel=4,
            )

    def _row(self, name: str) -> Redirect | None:
        return next((self._rows[key] for key in _keys(name) if key in self._rows), None)

    def _find_original(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        others = (other for other in sys.meta_path if other is not self)
        specs = (other.find_spec(name, path) for other in others if hasattr(other, "find_spec"))
        return next((spec for spec in specs if spec is not None), None)


class StandIn(ModuleType):
    """A module that holds only what pointops serves."""

    _failure: str | None = None  # Why the original, if there is one, did not import.
    _finder: Finder

    def __getattr__(self, name: str) -> Any:
        if self._finder.serves(f"{self.__name__}.{name}"):
            return import_module(f"{self.__name__}.{name}")
        raise AttributeError(_lacking(self, name))

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the submodule `ops.knn` must not hide the function `ops.knn`.
        if not (isinstance(value, ModuleType) and callable(vars(self).get(name))):
            super().__setattr__(name, value)


class _Loader(Loader):
    """Runs the original, if given its loader, and then sets the row's names."""

    def __init__(
        self, finder: Finder, row: Redirect | None, original: Loader | None = None
    ) -> None:
        self._finder, self._row, self._original = finder, row, original

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._original.create_module(spec) if self._original else None

    def exec_module(self, module: ModuleType) -> None:
        if self._original is None:
            self._make_stand_in(module, None)
        else:
            assert module.__spec__ is not None
            module.__loader__ = module.__spec__.loader = self._original
            try:
                self._original.exec_module(module)
            except (ImportError, OSError) as error:  # How a missing or stale binary fails.
                if isinstance(self._row, PatchInstalled):
                    raise
                self._make_stand_in(module, f"{type(error).__name__}: {error}")
        if self._row is not None:
            self._finder.apply(self._row, module)

    def _make_stand_in(self, module: ModuleType, failure: str | None) -> None:
        vars(module).update(_finder=self._finder, _failure=failure)
        vars(module).setdefault("__path__", [])
        module.__class__ = StandIn


def _stand_in_spec(name: str, loader: Loader, original: ModuleSpec | None) -> ModuleSpec:
    """Always a package, so that the finder is asked for missing names, and can explain."""
    spec = ModuleSpec(name, loader, origin="pointops", is_package=True)
    if original is not None:  # Other files in the original's folder stay importable.
        spec.submodule_search_locations = list(original.submodule_search_locations or [])
    return spec


def _lacking(module: Any, name: str) -> str:
    message = f"pointops stands in for {module.__name__}, and does not offer {name!r}"
    if offered := vars(module).get("__all__"):
        message += f". It offers {', '.join(offered)}"
    if module._failure:
        message += f". The original failed to import ({module._failure})"
    return message


def _refuse(module: ModuleType, name: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError(_lacking(module, name))


def _is_python(spec: ModuleSpec | None) -> bool:
    if spec is None or not (spec.origin or "").endswith(".py"):
        return False
    # An egg holds a Python stub beside each of its binaries.
    return ".egg" not in str(spec.origin)


def _keys(name: str) -> Iterator[str]:
    """What a table may call the module `name`."""
    yield name
    parts = name.split(".")
    for start in range(len(parts)):
        yield ".".join(["*", *parts[start:]])


def _packages_above(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts))]
