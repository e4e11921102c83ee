"""Calls a function once a module has been imported, without importing that module."""

from __future__ import annotations

import sys

from .loaders import Proxy, find_behind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

    from .rows import Hook


class Watcher:
    """An entry for the front of `sys.meta_path`."""

    def __init__(self) -> None:
        self._known: list[Hook] = []
        self._waiting: list[Hook] = []
        self._running: list[str] = []  # The watched modules whose imports have not yet ended.

    def watch(self, hooks: Sequence[Hook]) -> None:
        """Each hook is called once, however often it is given. That may be at once."""
        new = [hook for hook in hooks if hook not in self._known]
        self._known += new
        self._waiting += new
        self._call_those_due()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "pointops" and all(hook.module != name for hook in self._waiting):
            return None
        spec = find_behind(self, name, path)
        if spec is not None and spec.loader is not None:
            _Watched(spec, self)
        return spec

    def _call_those_due(self) -> None:
        # A hook may import pointops. So if it is pointops that imports PyTorch, hooks wait for it.
        while "pointops" not in self._running and (hook := self._next_due()):
            self._waiting.remove(hook)
            hook.call(sys.modules[hook.module])

    def _next_due(self) -> Hook | None:
        imported = (hook for hook in self._waiting if sys.modules.get(hook.module))
        return next((hook for hook in imported if hook.module not in self._running), None)


class _Watched(Proxy):
    def __init__(self, spec: ModuleSpec, watcher: Watcher) -> None:
        super().__init__(spec)
        self._name, self._watcher = spec.name, watcher

    def exec_module(self, module: ModuleType) -> None:
        self._watcher._running.append(self._name)
        try:
            super().exec_module(module)
        finally:
            self._watcher._running.remove(self._name)
        self._watcher._call_those_due()
