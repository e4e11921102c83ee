"""Reads from the call stack who is asking for a module that is not installed, and why."""

import ast
import linecache
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import FrameType

_DEEPEST = 4  # How far below the top of its checkout a file is taken to lie.
_MACHINERY = ("importlib.", "_frozen_importlib", "pkgutil.", f"{__package__}.")


class Request:
    """The import of `name`, or the search for it, that is under way."""

    def __init__(self, name: str) -> None:
        self._name = self._target = name
        self.is_import = False  # As against a call of `find_spec`.
        frame: FrameType = sys._getframe()
        while frame.f_back and f"{frame.f_globals.get('__name__')}.".startswith(_MACHINERY):
            # Python imports a package from within its import of the submodule.
            if frame.f_code.co_name == "_find_and_load":
                wanted = frame.f_locals["name"]
                if f"{wanted}.".startswith(f"{name}."):
                    self.is_import, self._target = True, wanted
            frame = frame.f_back
        self._frame = frame

    def would_mislead(self, serves: Callable[[str], bool]) -> bool:
        """Whether the program is only testing for a package, and may need more than is served.

        pointops serves `mmcv.ops`, and little else of mmcv. A program that finds `mmcv` in a test,
        as mmengine does, goes on to use the rest and fails, where it would have run without it.
        """
        if self._target != self._name:
            return not serves(self._target)
        frame = self._frame
        try:
            tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
        except SyntaxError:  # A notebook's cell, say.
            return not self.is_import
        if self.is_import and not _is_guarded(tree, frame.f_lineno):
            return False
        used = set(_members(tree, self._name))
        return not used or not all(serves(f"{self._name}.{member}") for member in used)

    def find_in_checkout(self, folders: Sequence[str]) -> ModuleSpec | None:
        """Looks for the package's sources around the asking file, then in the working folder."""
        asker = Path(self._frame.f_code.co_filename).absolute()
        for place in [*asker.parents[:_DEEPEST], Path.cwd()]:
            for folder in folders:
                if (init := place / folder / "__init__.py").is_file():
                    return spec_from_file_location(self._name, init)
            if (place / ".git").exists():
                break
        return None


def _is_guarded(tree: ast.AST, line: int) -> bool:
    """Whether the line lies in `try: ... except` or in `with suppress(...)`."""
    for node in ast.walk(tree):
        if (isinstance(node, ast.Try) and node.handlers) or (
            isinstance(node, ast.With) and "suppress(" in ast.unparse(node.items[0])
        ):
            first, last = node.body[0].lineno, node.body[-1].end_lineno
            if last is not None and first <= line <= last:
                return True
    return False


def _members(tree: ast.AST, package: str) -> Iterator[str]:
    """Each `x` of `package.x` that the file imports or reads, other than `__version__`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            names = [f"{node.value.id}.{node.attr}"]
        else:
            continue
        for name in names:
            if name.startswith(f"{package}.") and not name.startswith(f"{package}.__"):
                yield name.removeprefix(f"{package}.").partition(".")[0]
