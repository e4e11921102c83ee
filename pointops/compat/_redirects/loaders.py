"""What the import hooks share: finding the module that Python would find, and running it."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def find_behind(finder: Any, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """What the entries of `sys.meta_path` after `finder` find."""
    others = sys.meta_path[sys.meta_path.index(finder) + 1 :]
    specs = (other.find_spec(name, path) for other in others if hasattr(other, "find_spec"))
    return next((spec for spec in specs if spec is not None), None)


class Proxy:
    """Takes the place of a spec's loader until the module runs. Subclasses add to that step."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._original: Any = spec.loader
        spec.loader = self  # type: ignore[assignment]  # importlib.abc is slow to import.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._original
        self._original.exec_module(module)
