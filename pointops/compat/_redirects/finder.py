"""The import hook that serves the tables of redirects."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec

from .loaders import Proxy, find_behind
from .rows import Build, Extension, Flags, Library, Part, Replace, Wrapper
from .stand_in import StandIn, lacking, make_stand_in, refusal
from .tables import keys, packages_above

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType
    from typing import Any

    from .options import Options
    from .rows import Redirect

# How a library says that its binaries are missing, stale or for another CUDA.
_BAD_BINARY = (ImportError, OSError, RuntimeError)


class Finder:
    """An entry for the front of `sys.meta_path`."""

    def __init__(self, rows: Sequence[Redirect], options: Options) -> None:
        self.rows, self.options = rows, options
        self._imports = {row.module: row for row in rows if not isinstance(row, Build)}
        self._packages = {
            package
            for row in self._imports.values()
            if not row.needs_parent
            for package in packages_above(row.module)
            if package.rpartition(".")[0] != "*"
        }

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        parent = sys.modules.get(name.rpartition(".")[0])
        if not self.serves(name) and not isinstance(parent, StandIn):
            return None
        row, original = self._row(name), find_behind(self, name, path)
        if original is None and row is not None and row.unbuilt:
            from .request import Request

            original = Request(name).find_in_checkout(row.unbuilt)
        if original is None:
            return self._supply(name, row, parent)
        if row is None:
            return original
        if original.loader is None or original.origin is None:  # A folder with no __init__.py.
            return self._stand_in_spec(name, row, original.submodule_search_locations)

        from .upstream import is_stub, uses_edits

        if isinstance(row, Extension) and is_stub(original):
            return self._stand_in_spec(name, row)
        if not self._may_amend(row, original):
            if isinstance(row, Wrapper):
                self._report(
                    f"{name} runs as it is: it, or what it builds on, is not the upstream's"
                )
            if isinstance(row, Library) and not uses_edits(original, self.options):
                _Original(original, self, row, _BAD_BINARY, amend=False)
        elif isinstance(row, Replace):
            return self._stand_in_spec(name, row)
        else:
            _Original(original, self, row, () if isinstance(row, Flags) else (Exception,))
        return original

    def serves(self, name: str) -> bool:
        """Whether `name` has a row, or is a package above one."""
        found = [key for key in keys(name) if key in self._imports or key in self._packages]
        names = [name, *(key.removeprefix("*.") for key in found)]
        if not found or any(map(self.options.excludes, names)):
            return False
        row, parent = self._imports.get(found[0]), sys.modules.get(name.rpartition(".")[0])
        if isinstance(row, Part):
            return isinstance(sys.modules.get(name.partition(".")[0]), StandIn)
        return not (row and row.needs_parent and (parent is None or isinstance(parent, StandIn)))

    def apply(self, row: Redirect, module: ModuleType) -> None:
        names = row.load()
        vars(module).update(names)
        if isinstance(module, StandIn):
            vars(module)["__all__"] = [name for name in names if not name.startswith("_")]
            vars(module).update({name: refusal(module, name) for name in row.lacking})
        if names:
            self._report(f"{module.__name__} -> {row.adapter}")

    def apply_to_imported(self) -> None:
        """Amends the originals that were imported before this finder was there."""
        late = []
        for name, module in list(sys.modules.items()):
            row = self._row(name)
            spec = getattr(module, "__spec__", None) if row else None
            if row and spec and self._may_amend(row, spec):
                self.apply(row, module)
                late.append(name)
        if late:
            import warnings

            warnings.warn(
                f"pointops.compat.install() came after the import of {', '.join(late)}: "
                "names already taken from there are still the originals. Call it first.",
                stacklevel=4,
            )

    def _row(self, name: str) -> Redirect | None:
        rows = (self._imports[key] for key in keys(name) if key in self._imports)
        return next(rows, None) if self.serves(name) else None

    def _may_amend(self, row: Redirect, original: ModuleSpec) -> bool:
        from .upstream import is_unedited

        if isinstance(row, Flags) or not (original.origin or "").endswith((".py", ".pyc")):
            return True
        return isinstance(row, Wrapper) and is_unedited(original, self.options)

    def _supply(self, name: str, row: Redirect | None, parent: Any) -> ModuleSpec | None:
        """The spec of a module that does not exist, if the program is better off with one."""
        from .request import Request

        if row is not None and row.names != []:
            return self._stand_in_spec(name, row)
        request = Request(name)
        if self.serves(name):
            return None if request.would_mislead(self.serves) else self._stand_in_spec(name, row)
        if request.is_import:
            # With no `name=`, since `from parent import child` would drop this message.
            raise ModuleNotFoundError(lacking(parent, name.rpartition(".")[2]))
        return None

    def _stand_in_spec(
        self, name: str, row: Redirect | None, folders: list[str] | None = None
    ) -> ModuleSpec:
        """Always a package, so that the finder is asked for missing names, and can explain."""
        loader: Any = _Absent(self, row)
        spec = ModuleSpec(name, loader, origin="pointops", is_package=True)
        spec.submodule_search_locations = list(folders or [])
        return spec

    def _report(self, message: str) -> None:
        if "verbose" in self.options.switches:
            sys.stderr.write(f"pointops: {message}\n")


def active_finder() -> Finder | None:
    return next((entry for entry in sys.meta_path if isinstance(entry, Finder)), None)


class _Absent:
    """Loads a stand-in. With no row, that is an empty package."""

    def __init__(self, finder: Finder, row: Redirect | None) -> None:
        self._finder, self._row = finder, row

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        make_stand_in(module, self._finder.serves)
        if self._row is not None:
            self._finder.apply(self._row, module)


class _Original(Proxy):
    """Runs the original, then sets the row's names. After one of `errors` it is a stand-in."""

    def __init__(
        self,
        spec: ModuleSpec,
        finder: Finder,
        row: Redirect,
        errors: tuple[type[Exception], ...],
        amend: bool = True,
    ) -> None:
        super().__init__(spec)
        self._finder, self._row, self._errors, self._amend = finder, row, errors, amend
        self._failure: Exception | None = None

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        try:
            module: ModuleType | None = self._original.create_module(spec)
        except self._errors as error:  # A stale binary fails here, as it is linked.
            module, self._failure = None, error
        return module

    def exec_module(self, module: ModuleType) -> None:
        if self._failure is None:
            try:
                super().exec_module(module)
            except self._errors as error:
                self._failure = error
        if self._failure is not None:
            make_stand_in(module, self._finder.serves, self._failure)
            if not self._amend:
                import warnings

                cause = f"{type(self._failure).__name__}: {self._failure}"
                message = f"{module.__name__} failed to import ({cause}), so pointops stands in"
                warnings.warn(message, stacklevel=2)
        if self._amend or self._failure is not None:
            self._finder.apply(self._row, module)
