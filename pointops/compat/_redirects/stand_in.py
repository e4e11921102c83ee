"""The module that a program gets where the original is absent, or cannot run."""

from __future__ import annotations

import sys
from importlib import import_module

from .tables import VERSIONS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any, NoReturn
else:
    ModuleType = type(sys)


class StandIn(ModuleType):
    """Holds only what pointops serves, and says so when it is asked for more."""

    _serves: Callable[[str], bool]
    _failure: Exception | None  # Why the original, if there is one, did not import.

    def __getattr__(self, name: str) -> Any:
        if self._serves(f"{self.__name__}.{name}"):
            return import_module(f"{self.__name__}.{name}")
        raise AttributeError(lacking(self, name))

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the submodule `ops.knn` must not hide the function `ops.knn`.
        if not (isinstance(value, ModuleType) and callable(vars(self).get(name))):
            super().__setattr__(name, value)


def make_stand_in(
    module: ModuleType, serves: Callable[[str], bool], failure: Exception | None = None
) -> None:
    vars(module).update(_serves=serves, _failure=failure)
    vars(module).setdefault("__path__", [])
    if module.__name__ in VERSIONS:
        vars(module).setdefault("__version__", VERSIONS[module.__name__])
    module.__class__ = StandIn


def lacking(module: StandIn, name: str) -> str:
    message = f"pointops stands in for {module.__name__}, and does not offer {name!r}"
    if offered := vars(module).get("__all__"):
        message += f". It offers {', '.join(offered)}"
    if error := module._failure:
        message += f". The original failed to import ({type(error).__name__}: {error})"
    return message


def refusal(module: StandIn, name: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(lacking(module, name))

    return refuse
