"""Made-up checkouts and installed packages, for the tests of the redirects."""

import importlib
import os
import sys
from contextlib import contextmanager

import pytest

from pointops.compat._redirects import tables, upstream


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    importlib.invalidate_caches()


class Checkout:
    """A folder on `sys.path`. Its files count as edited unless `publish` wrote them."""

    def __init__(self, folder, recorded):
        self.folder, self._recorded = folder, recorded

    def write(self, files):
        write_files(self.folder, files)

    def publish(self, files):
        self.write(files)
        for name, text in files.items():
            module = name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            self._recorded.setdefault(module, []).append(upstream.digest(text.encode()))

    def run(self, program, name="main.py"):
        """Runs `program` as a file, so that the redirects can read its source."""
        self.write({name: program})
        names = {"__name__": "main"}
        exec(compile(program, self.folder / name, "exec"), names)
        return names


@contextmanager
def checkout_in(folder):
    """On leaving, all that `install()` and the checkout's imports did to this process is undone."""
    from torch.utils import cpp_extension

    roots = {row.module.removeprefix("*.").split(".")[0] for row in tables.ROWS} | {"own"}

    def originals():
        return [name for name in sys.modules if name.split(".")[0] in roots]

    recorded = {module: list(digests) for module, digests in upstream._table().items()}
    with pytest.MonkeyPatch.context() as patch:
        for name in originals():
            patch.delitem(sys.modules, name)
        patch.setattr(sys, "meta_path", list(sys.meta_path))
        patch.setattr(os, "environ", dict(os.environ))
        patch.setattr(cpp_extension, "load", cpp_extension.load)
        patch.setattr(upstream, "_table", lambda: recorded)
        patch.syspath_prepend(folder)
        patch.chdir(folder)
        try:
            yield Checkout(folder, recorded)
        finally:
            for name in originals():
                del sys.modules[name]
