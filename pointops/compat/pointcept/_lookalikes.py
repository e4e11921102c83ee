"""Pointcept's functions are attributes of `pointops` too, and are easily taken for its own."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


def mistaken_for(op: str) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """When the decorated function refuses its arguments, the error also names `pointops.<op>`."""

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        hint = (
            f". {function.__name__}({', '.join(inspect.signature(function).parameters)}) is there "
            f"for Pointcept's code; other code should call pointops.{op}"
        )

        @wraps(function)
        def explained(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            try:
                return function(*args, **kwargs)
            except (TypeError, ValueError) as error:
                if "Pointcept's code" not in str(error):  # They call each other.
                    error.args = (f"{error}{hint}",)
                raise

        return explained

    return decorate
