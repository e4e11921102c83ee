"""The kinds of row in the tables."""

from __future__ import annotations

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType
    from typing import Any


class Redirect:
    """Serves names of the module `adapter` to those who import `module`.

    Args:
        module: As users import it. "*.name" matches `name` inside any package, or in none.
            Packages above it stay the user's own, and are supplied if they do not exist, except
            for the one just after a "*".
        adapter: Imported only when `module` is.
        names: By default the adapter's `__all__`. A dict gives, for each of the original's names,
            the adapter's.
        lacking: Functions that other packages import whether or not they use them. Where the
            original is replaced, these can be imported, and raise when called.
        needs_parent: Serves the module only inside a package that is really there.
        unbuilt: Folders of a checkout from which a build would install this package. One that is
            found counts as the original, so that edits to it take effect.
    """

    def __init__(
        self,
        module: str,
        adapter: str,
        names: Sequence[str] | dict[str, str] | None = None,
        *,
        lacking: Sequence[str] = (),
        needs_parent: bool = False,
        unbuilt: Sequence[str] = (),
    ) -> None:
        self.module, self.adapter, self.names = module, adapter, names
        self.lacking, self.needs_parent, self.unbuilt = lacking, needs_parent, unbuilt

    def load(self) -> dict[str, Any]:
        adapter = import_module(self.adapter)
        names = adapter.__all__ if self.names is None else self.names
        if isinstance(names, dict):
            return {theirs: getattr(adapter, ours) for theirs, ours in names.items()}
        return {name: getattr(adapter, name) for name in names}


class Extension(Redirect):
    """A compiled module, imported or given by this name to `torch.utils.cpp_extension.load`.

    A built one keeps its other names. A Python file that happens to have its name is left alone.
    """


class Build(Redirect):
    """A compiled module that is only ever made by `torch.utils.cpp_extension.load`.

    `source` is the end of the path of one of its sources, for a name that other extensions share.
    """

    def __init__(
        self,
        module: str,
        adapter: str,
        names: Sequence[str] | dict[str, str] | None = None,
        *,
        source: str = "",
    ) -> None:
        super().__init__(module, adapter, names)
        self.source = source


class Wrapper(Redirect):
    """A Python file, served only if it is absent or provably the upstream's: see upstream.py.

    The upstream's file runs, if it can, and keeps its other names. Any other file is left alone, so
    the compiled module beneath it needs a row too.
    """


class Library(Wrapper):
    """A package whose `__init__.py` loads its binaries. It is also served when that fails."""


class Replace(Library):
    """A library that is served whole, so that the upstream's never runs."""


class Part(Redirect):
    """A module inside a `Replace`. It is served only if that is, so that the two never mix."""


class Flags(Redirect):
    """A Python file that records which compiled modules it found. It runs, and is then amended."""


class Hook:
    """Calls `function`, "module:name", with `module` as soon as that has been imported.

    With an `option`, it does so only under that switch of the runner's.
    """

    def __init__(self, module: str, function: str, *, option: str | None = None) -> None:
        self.module, self.function, self.option = module, function, option

    def call(self, module: ModuleType) -> None:
        home, _, name = self.function.partition(":")
        getattr(import_module(home), name)(module)
