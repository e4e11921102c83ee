"""Redirects imports of the originals to the adapters. `tables/` says which.

Every process under the runner loads this package as it starts, without the rest of pointops. What
loads then imports only `os`, `sys` and `importlib`: that is quick, and leaves a program free to
have a `queue.py` or a `token.py` of its own. No file here says `from . import module`, for which
Python would import all of pointops.
"""

from __future__ import annotations

import importlib
import sys

from .finder import Finder, active_finder
from .hooks import Watcher
from .options import Options
from .tables import HOOKS, ROWS

__all__ = ["Options", "redirect", "redirect_as_inherited"]


def redirect(options: Options) -> None:
    """Redirects this process's imports. A second call adds its options to the first's."""
    finder = active_finder()
    if finder is None:
        finder = Finder(ROWS, options)
        sys.meta_path[:0] = [Watcher(), finder]
        vars(importlib).setdefault("find_loader", _find_loader)
        finder.apply_to_imported()
    else:
        finder.options |= options
    watcher = next(entry for entry in sys.meta_path if isinstance(entry, Watcher))
    watcher.watch([hook for hook in HOOKS if hook.option in (None, *finder.options.switches)])


def redirect_as_inherited() -> None:
    """Redirects with the options that the parent process passed on."""
    options = Options.inherited()
    # Data loaders start workers in every epoch, which would repeat their parent's report.
    if any(word.startswith("from multiprocessing.") for word in sys.orig_argv):
        options.switches.discard("verbose")
    redirect(options)


def _find_loader(name: str, path: list[str] | None = None) -> object:
    """Python 3.12 removed this, and ChamferDistancePytorch looks for its extension with it."""
    if name in sys.modules:
        return sys.modules[name].__loader__
    specs = (finder.find_spec(name, path) for finder in sys.meta_path)
    return next((spec.loader for spec in specs if spec is not None), None)
