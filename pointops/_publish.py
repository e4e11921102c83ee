"""Makes public things name their public module, so that pickles do not freeze the layout."""

import inspect
import sys
from typing import Any


def publish(name: str) -> None:
    """Sets `__module__` for all that the module `name` exports from private modules.

    It does the same for the submodules in its `__all__`. A package that is imported on demand, as
    the adapters are, ends with `publish(__name__)`.
    """
    module = sys.modules[name]
    for key in getattr(module, "__all__", []):
        value = getattr(module, key)
        if inspect.ismodule(value):
            publish(value.__name__)
        else:
            _rename(value, key, name)


def _rename(value: Any, path: str, module: str) -> None:
    # A pickle looks `__qualname__` up in the module, and would not find an alias there.
    if getattr(value, "__qualname__", None) != path or not _is_private(value):
        return
    value.__module__ = module
    if inspect.isclass(value):
        for key, member in list(vars(value).items()):
            _rename(getattr(member, "__func__", member), f"{path}.{key}", module)


def _is_private(value: Any) -> bool:
    module = getattr(value, "__module__", None) or ""
    return module.startswith("pointops.") and "._" in module
