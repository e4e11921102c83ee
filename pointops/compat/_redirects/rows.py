"""The kinds of row in a table of redirects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class Redirect:
    """Serves names of the module `adapter` to those who import `module`.

    Attributes:
        module: As users import it. "*.name" matches `name` inside any package, or in none.
            Packages above it stay the user's own, and are made up if they do not exist.
        adapter: Imported only when `module` is.
        names: By default the adapter's `__all__`. A mapping gives, for each of the original's
            names, the adapter's.
        lacking: Functions that other packages import whether or not they use them. Where the
            original is replaced, these can be imported, and raise when called.
    """

    module: str
    adapter: str
    names: Sequence[str] | Mapping[str, str] | None = None
    lacking: Sequence[str] = ()

    def load(self) -> dict[str, Any]:
        adapter = import_module(self.adapter)
        names = adapter.__all__ if self.names is None else self.names
        if isinstance(names, Mapping):
            return {theirs: getattr(adapter, ours) for theirs, ours in names.items()}
        return {name: getattr(adapter, name) for name in names}


class Replace(Redirect):
    """The original never runs, whether it is absent, unbuilt or installed."""


class Extension(Redirect):
    """Replaces a compiled module, but not a Python file that happens to have its name."""


class Patch(Redirect):
    """The original runs and keeps its other names. If absent or unbuilt, it is replaced."""


class PatchInstalled(Redirect):
    """The original runs and keeps its other names. If absent, it stays so."""
